"""One agent in front of upstream: who answers a task, and what is learnt from that."""

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, replace

import structlog
from cachetools import LRUCache

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.conversation import for_caller
from habitd.daemon.agent.prompt import Prompter
from habitd.daemon.agent.router import Deployment
from habitd.daemon.agent.routes import FullPrompt, Query
from habitd.daemon.agent.students import REPEATED, WITHOUT_THE_MODEL
from habitd.daemon.config.endpoint import Upstream
from habitd.daemon.evaluation.risk import RiskMonitor
from habitd.daemon.models.base import BATCH, Policy, Usage
from habitd.daemon.models.openai import ReplyCollector
from habitd.daemon.models.remote import TokenEstimator
from habitd.daemon.models.runtime import Runtime
from habitd.daemon.models.upstream import UpstreamModel
from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.json import parse_json
from habitd.daemon.tasks.cascade.ledger import NO_AGENT, Ledger, digest
from habitd.daemon.tasks.intake import Intake
from habitd.daemon.tasks.live import LiveTask, decision_of
from habitd.store.errors import HabitError, Unavailable
from habitd.store.events import Answered, Audited, ChatContext, Compared, Way
from habitd.store.log import Log
from habitd.store.outputs import Output, Text
from habitd.store.reader import Reader

logger = structlog.get_logger()

MOST_SETUPS = 64  # whose monitors are kept in memory
MOST_AUDITS = 64  # under way at once
FEWEST_TO_SHADOW = 30  # examples, before the language model is tried in the background
MOST_LISTED = 500  # labels so far, that upstream is told


@dataclass(frozen=True)
class Plan:
    """What the agent would answer by itself, and whether it may."""

    live: LiveTask
    start: float  # by the monotonic clock
    by_model: bool = False  # no quicker route has a proposal
    proposal: Answered | None = None
    local: bool = False
    audit: bool = False
    weight: float = 1.0  # of the comparison with upstream's answer


class Cascade:
    def __init__(
        self,
        agent: Agent,
        spec: Upstream,
        model: UpstreamModel,
        ledger: Ledger,
        runtime: Runtime,
        log: Log,
        reader: Reader,
        intake: Intake,
    ) -> None:
        self.agent, self.spec, self.model, self.ledger = agent, spec, model, ledger
        self._runtime, self._log, self._reader, self._intake = runtime, log, reader, intake
        roomy = agent.spec.model_copy(
            update=spec.model_dump(include={"max_prompt_tokens", "max_output_tokens"})
        )
        self._prompter = Prompter(
            agent.name,
            roomy,
            TokenEstimator(long_menus=True),
            agent.toolbox.tools,
            shows_data=False,
        )
        self._monitors = LRUCache[str, RiskMonitor](MOST_SETUPS)
        self._background: set[asyncio.Task[None]] = set()
        self._audits = asyncio.Semaphore(BATCH)
        self.problem: str | None = None
        self._shadowing, self._rng = False, random.Random()

    async def plan(self, live: LiveTask) -> Plan:
        """The language model runs here only once it has proved itself; until then it shadows."""
        plan = Plan(live, time.monotonic())
        # A second answer would run tools again, and a house's answers go out of date.
        if self.agent.spec.max_steps > 1 or decision_of(live.deployment):
            return plan
        proposal = await self._propose(live)
        if proposal and proposal.route in ("remembered", "rule") and proposal.confidence > REPEATED:
            return replace(plan, proposal=proposal, local=True)  # the owner's word
        if live.query.recall.out_of_scope or live.observed:
            return plan
        if not proposal:
            plan = replace(plan, by_model=True)
            if self._monitor(plan).threshold is None:
                return plan
            proposal = await self._propose(live, self._runtime.policy)
        if not proposal:
            return plan
        plan = replace(plan, proposal=proposal)
        monitor, score = self._monitor(plan), proposal.confidence
        local = monitor.admits(score)
        audit = local and self._rng.random() < monitor.audit_chance
        return replace(plan, local=local, audit=audit, weight=monitor.weight(score))

    async def answer(self, live: LiveTask) -> Answered:
        """A task's answer. A chat request comes here only if it has failed upstream already."""
        start, chat = time.monotonic(), live.task.framing
        if (decision := decision_of(live.deployment)) and (
            decision.is_understood or (chat and chat.steps)
        ):
            self.record("local", start, chat)
            return await live.answer(self._runtime.policy)
        if chat and self.agent.spec.max_steps == 1:
            why = self.ledger.exhausted(self.spec) or self.model.problem
            return await self._fall_back(live, start, why or "upstream failed")
        plan = await self.plan(live)
        if plan.local:

            async def second_opinion() -> Output | None:
                return (await self._ask(live, "audit")).output

            return self.serve(plan, second_opinion)
        try:
            answer = await self._ask(live, "upstream")
        except Unavailable as outage:
            return await self._fall_back(live, start, str(outage))
        self.compare(plan, answer.output)
        return answer

    def serve(self, plan: Plan, ask_upstream: Callable[[], Awaitable[Output | None]]) -> Answered:
        """Returns the local answer. If it is to be audited, upstream is asked in the background."""
        if plan.audit and len(self._background) < MOST_AUDITS:
            self._spawn(self._audit(plan, ask_upstream, self.revision()))
        assert plan.proposal
        self.record("local", plan.start, plan.live.task.framing)
        return plan.proposal

    def compare(self, plan: Plan, output: Output | None) -> None:
        """Counts upstream's answer as evidence on the local one. None differs from any."""
        if plan.proposal:
            self._spawn(self._compare(plan, output))
        elif plan.by_model and not self._shadowing and self._worth_shadowing(plan):
            self._shadowing = True
            self._spawn(self._shadow(plan, output))

    def record(
        self, way: Way, start: float, chat: ChatContext | None, usage: Usage = Usage()
    ) -> None:
        self.ledger.record(self.spec, self.agent.name, way, start, prompt_digest(chat), usage)

    async def consult(self, brief: str, question: str) -> str:
        """Upstream's reply to a question of habitd's own, within the budget. Raises HabitError."""
        start, reply = time.monotonic(), ReplyCollector()
        messages = [{"role": "system", "content": brief}, {"role": "user", "content": question}]
        self.ledger.admit(self.spec)
        chunks = self.model.forward({"model": self.spec.model, "messages": messages})
        reply.add(b"".join([chunk async for chunk in chunks]), "message")
        self.ledger.record(self.spec, NO_AGENT, "upstream", start, "", reply.usage or Usage())
        return reply.text

    def revision(self) -> int | None:
        """A number that each erasure and rename changes. None while an erasure is committed."""
        name = self.agent.name
        return None if self._intake.is_erasing(name) else self._reader.revisions(name)

    async def settled(self) -> None:
        """Waits for the audits and comparisons that are under way."""
        while self._background:
            await asyncio.wait(self._background)

    async def stop(self) -> None:
        for task in self._background:
            task.cancel()
        await self.settled()

    async def _propose(self, live: LiveTask, model: Policy | None = None) -> Answered | None:
        """The agent's own answer: by the routes that need no language model, unless given one."""
        deployment = replace(live.deployment, confidence=None)
        if not model:
            threshold = 0 if deployment.encoder and deployment.encoder.fits_form else math.inf
            deployment = replace(deployment, routes=WITHOUT_THE_MODEL, encoder_threshold=threshold)
        with suppress(Unavailable):
            answered = await replace(live, deployment=deployment).answer(
                model or self._runtime.policy
            )
            return answered if answered.output else None
        return None

    async def _ask(self, live: LiveTask, way: Way) -> Answered:
        """Upstream's answer, with the owner's examples and notes in view."""
        start, query = time.monotonic(), self._query(live)
        if way == "audit":  # so that it takes no slot of a live task
            query.prompter.name += " audit"
        deployment = Deployment(routes=(FullPrompt(model_selects=False),))
        self.ledger.admit(self.spec)
        try:
            answer = await replace(live, query=query, deployment=deployment).answer(self.model)
        except Unavailable:
            self.ledger.refund()
            raise
        self.record(
            way, start, live.task.framing, Usage(answer.prompt_tokens, answer.output_tokens)
        )
        known = {"confidence": min(answer.confidence, REPEATED), "unsure": not answer.output}
        return answer.model_copy(update=known | {"route": "upstream"})

    def _query(self, live: LiveTask) -> Query:
        recall, chat = live.query.recall, live.task.framing
        self._prompter.refresh()
        prompter = for_caller(self._prompter, chat)
        if prompter.format.learns_choices:  # it may name a new label, or the first
            labels = ", ".join(sorted(recall.known)[:MOST_LISTED])
            hint = f" Use one of these if it fits: {labels}" if labels else ""
            prompter = prompter.adapted(prompter.format, f"Answer with a short label alone.{hint}")
        prompter = prompter.with_context(recall.input, chat.earlier if chat else (), live.facts)
        owners = recall.without([one.id for one in recall.neighbours if one.upstream])
        owners = owners.without_found_rules()
        if (known := recall.lesson.memory) and known.upstream:
            owners = replace(owners, lesson=replace(recall.lesson, memory=None))
        owners = replace(owners, known=recall.known or ("?",), out_of_scope=False)
        return replace(live.query, prompter=prompter, recall=owners, rng=None)

    async def _fall_back(self, live: LiveTask, start: float, why: str) -> Answered:
        task = live.task
        if self.spec.on_failure == "refuse":
            self.record("refused", start, task.framing)
            failed = {"output": None, "confidence": 0, "unsure": True, "error": why}
            return Answered(agent=task.agent, id=task.id, route="upstream", **failed)
        answer = await live.answer(self._runtime.policy)
        self.record("fallback", start, task.framing)
        return answer.model_copy(update={"fallback": True})

    def _worth_shadowing(self, plan: Plan) -> bool:
        enough = len(plan.live.query.recall.neighbours) >= FEWEST_TO_SHADOW
        has_others = self.agent.format.has_classes or plan.live.deployment.encoder
        return enough and not has_others and self._monitor(plan).threshold is None

    async def _shadow(self, plan: Plan, output: Output | None) -> None:
        """The recall was made before upstream answered, so the model cannot copy that answer."""
        try:
            if proposal := await self._propose(plan.live, self._runtime.background):
                await self._compare(replace(plan, proposal=proposal), output)
        finally:
            self._shadowing = False

    async def _audit(
        self, plan: Plan, ask_upstream: Callable[[], Awaitable[Output | None]], revision: int | None
    ) -> None:
        try:
            async with self._audits:
                output, self.problem = await ask_upstream(), None
        except HabitError as error:
            cause = str(error).partition(": ")[0]  # what follows may quote the request
            self.problem = f"the last audit of {self.agent.name} failed: {cause}"
            return
        await self._compare(plan, output)
        await self._log.append()
        task = self._reader.task(self.agent.name, plan.live.task.id)
        # After an erasure or a rename, the answer may quote what is gone.
        if output and task and task.episode and self.revision() == revision is not None:
            await self._log.append(Audited(agent=task.agent, id=task.id, output=output))

    async def _compare(self, plan: Plan, output: Output | None) -> None:
        assert plan.proposal and plan.proposal.output
        ours = plan.proposal.output
        agreement = float(output is not None and _as_json(ours) == _as_json(output))
        if output and not agreement:
            with suppress(
                HabitError
            ):  # with no verdict they differ, or only agreements would count
                agreement = await self.agent.grade(plan.live.task.input, ours, output)
        facts = {"score": plan.proposal.confidence, "loss": 1 - agreement, "weight": plan.weight}
        self._monitor(plan).add(**facts, audit=plan.audit)
        self._log.append(
            Compared(agent=self.agent.name, setup=self._setup(plan), audit=plan.audit, **facts)
        )

    def _setup(self, plan: Plan) -> str:
        """All that evidence holds for. A change of any of it begins a new test."""
        spec, chat = self.agent.spec, plan.live.task.framing
        route = plan.proposal.route if plan.proposal and not plan.by_model else "model"
        job = spec.instructions, spec.graded_by, self.agent.format.menu(), prompt_digest(chat)
        return digest(self.ledger.name, route, *job)

    def _monitor(self, plan: Plan) -> RiskMonitor:
        if not (monitor := self._monitors.get(setup := self._setup(plan))):
            monitor = RiskMonitor(self.spec.max_error, self.spec.confidence, self.spec.audit_share)
            for comparison in self._reader.traffic.comparisons(self.agent.name, setup):
                monitor.add(*comparison)
            self._monitors[setup] = monitor
        return monitor

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        def ended(task: asyncio.Task[None]) -> None:
            self._background.discard(task)
            if not task.cancelled() and not isinstance(
                error := task.exception(), HabitError | None
            ):
                logger.error("a comparison failed", agent=self.agent.name, exc_info=error)

        self._background.add(task := asyncio.create_task(work))
        task.add_done_callback(ended)


def prompt_digest(chat: ChatContext | None) -> str:
    """Of a chat request's system prompt, tools and schema. Empty for any other task."""
    return chat.digest or "" if chat else ""


def _as_json(output: Output) -> Output:
    """Text that spells a JSON object, as that object: its spaces and order do not count."""
    with suppress(Invalid):
        if isinstance(output, Text) and output.text.startswith("{"):
            return Output.of(parse_json(output.text))
    return output
