"""One cycle of the slow loop: train, gate, and swap if the gate says so."""

import asyncio
import random
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import structlog
from pydantic import JsonValue

from habitd.daemon.agent.job import Example, Job, Progress, Recipe
from habitd.daemon.agent.practice.environment import Setting
from habitd.daemon.agent.practice.sandbox import Sandbox
from habitd.daemon.brake import Brake
from habitd.daemon.config import Config
from habitd.daemon.policy import models
from habitd.daemon.practice.setting import setting_for
from habitd.daemon.review.loop import Reviewer
from habitd.daemon.roster import Agent
from habitd.daemon.runtime import Runtime
from habitd.daemon.slow import examples, gate
from habitd.daemon.slow.calibration import calibrate
from habitd.daemon.slow.quests import Quests
from habitd.daemon.slow.trials import Trials
from habitd.store.errors import HabitError
from habitd.store.events import CycleRan, Event, Trained
from habitd.store.experience import Blind
from habitd.store.folder import Folder
from habitd.store.log import Log

logger = structlog.get_logger()

Report = Callable[[Progress], None]
Trainer = Callable[[Job, Path, Report, Brake], Awaitable[dict[str, JsonValue]]]


class TooLittle(Exception):
    """There is not enough experience for a cycle."""


@dataclass(frozen=True)
class Verdict:
    reason: str
    promoted: bool = False
    provisional: bool = False
    adapter: str | None = None
    held_out: int = 0
    tested: int = 0
    fixed: int = 0
    broke: int = 0
    training: dict[str, JsonValue] = field(default_factory=dict)
    practice: dict[str, JsonValue] = field(default_factory=dict)


@dataclass(frozen=True)
class Cycle:
    config: Config
    folder: Folder
    runtime: Runtime
    log: Log
    reviewer: Reviewer
    trainer: Trainer

    async def run(self, agent: Agent, minutes: float | None, report: Report) -> Verdict:
        await self.reviewer.try_to_catch_up()
        ran = CycleRan(agent=agent.name, saw=self.log.head.seq)
        try:
            share = (await agent.bank.current()).held_out_share
            job = await self.job(agent, minutes, share)
            candidate = await self._train(agent, job, ran.saw, share, report)
        except TooLittle as why:
            await self.log.append(ran)
            return Verdict(str(why))
        except Exception as error:
            await self.log.append(ran.model_copy(update={"error": str(error) or repr(error)}))
            raise
        await self.log.append(ran, candidate)
        return await self.judge(agent, candidate, report)

    async def judge(self, agent: Agent, candidate: Trained, report: Report) -> Verdict:
        def stage(name: str) -> Callable[[float], None]:
            report(Progress(stage=name))
            return lambda done: report(Progress(stage=name, done=done))

        saw = self.log.head.seq
        trials = Trials(agent, await agent.bank.current(), self.runtime.background)
        async with self._quests(agent) as quests:
            judged = await gate.judge(agent, [trials, *quests], candidate.adapter, stage("gating"))
        incumbent = agent.shelf.serving(without=candidate.adapter)
        winner = candidate.adapter if judged.promoted else incumbent.adapter
        facts: list[Event] = [judged]
        settled = winner and winner == incumbent.adapter and incumbent.shortcuts
        possible = agent.prompter.spec.shortcuts and not agent.prompter.repertoire.calls
        if possible and len(trials.tasks) >= gate.ENOUGH and not settled:
            try:
                facts.append(await calibrate(trials, winner, saw, stage("calibrating")))
            except HabitError as error:  # the verdict stands without shortcuts
                logger.warning("no shortcuts were calibrated", agent=agent.name, cause=str(error))
        await self.swap(agent, winner and agent.shelf.gguf(winner), *facts)
        return Verdict(**judged.model_dump(exclude={"kind", "agent"}), training=candidate.report)

    async def swap(self, agent: Agent, adapter: str | None, *facts: Event) -> None:
        """Logging the facts is the swap: the next task reads its adapter from the log."""
        with suppress(HabitError):  # preparing only saves that task some time
            await self.runtime.policy.prepare(agent.prompter.probe(adapter))
        await self.log.append(*facts)

    async def job(self, agent: Agent, minutes: float | None, share: float) -> Job:
        seed = self.config.train.seed + len(agent.shelf.all())
        serving = agent.shelf.serving().adapter
        parent = next((one.trained for one in agent.shelf.all() if one.id == serving), None)
        drills, quizzes = await examples.gather(agent, share, parent, random.Random(seed))
        if not drills:
            raise TooLittle(
                "nothing to train on: no verified answer lies outside the held-out share"
            )
        if not await self._testable(agent):
            raise TooLittle(
                "too few verified answers: none is held out yet (about one in seven is), so no "
                "adapter could be tested. Memory already uses them all"
            )
        passes = parent.report.get("passes") if parent else None
        converged = isinstance(passes, int | float) and passes >= self.config.train.passes
        if converged and not any(example.fresh for example in drills):
            raise TooLittle(
                f"nothing new to train on: {serving} has learnt every verified answer "
                f"{passes:g} times over"
            )
        recipe = self.config.train.model_dump(include=set(Recipe.model_fields))
        return Job(
            agent=agent.name,
            spec=agent.prompter.spec,
            recipe=Recipe(**recipe | {"seed": seed, "minutes": minutes or recipe["minutes"]}),
            base=await asyncio.to_thread(models.weights, self.config.model.base),
            gguf=self.runtime.gguf,
            parent=agent.shelf.home(parent.adapter) if parent else None,
            examples=drills,
            quizzes=quizzes,
            tools=tuple(agent.kit.tools),
            threads=self.config.model.cores,
            setting=self._setting(agent, drills),
            mentor=self.config.mentor,
        )

    async def _testable(self, agent: Agent) -> bool:
        if (await agent.bank.current()).held_out():
            return True
        async with self._quests(agent) as quests:
            return any(paper.tasks for paper in quests)

    def _setting(self, agent: Agent, drills: Sequence[Example]) -> Setting | None:
        with suppress(HabitError):  # the config has changed since they were invented
            if any(example.memory.invention for example in drills):
                return setting_for(agent, self.config)
        return None

    @asynccontextmanager
    async def _quests(self, agent: Agent) -> AsyncIterator[list[Quests]]:
        """If the sandbox is down, the owner's tasks decide alone."""
        blind, papers = Blind((await agent.bank.current()).held_out_share), []
        async with AsyncExitStack() as stack:
            try:
                if agent.prompter.spec.practising.environment:
                    opening = Sandbox.open(setting_for(agent, self.config), self.folder.sandboxes)
                    sandbox = await stack.enter_async_context(opening)
                    papers = [Quests(agent, sandbox, self.runtime.background, blind)]
            except HabitError as error:
                logger.warning("no quests can be tested", agent=agent.name, cause=str(error))
            yield papers

    async def _train(
        self, agent: Agent, job: Job, saw: int, share: float, report: Report
    ) -> Trained:
        adapter = f"v{len(agent.shelf.all()) + 1}"
        shutil.rmtree(self.folder.jobs, ignore_errors=True)  # left by a crash
        self.folder.jobs.mkdir()
        try:
            figures = await self.trainer(job, self.folder.jobs, report, self.runtime.brake)
            sha256 = await asyncio.to_thread(agent.shelf.install, adapter, self.folder.jobs)
        finally:
            shutil.rmtree(self.folder.jobs, ignore_errors=True)  # it holds the owner's text
        seen = [memory for one in job.examples for memory in (one.memory, *one.shown)]
        used = {memory.id for memory in seen} | {id for quiz in job.quizzes for id in quiz.about}
        used |= {note.id for example in job.examples for note in example.notes}
        return Trained(
            agent=agent.name,
            adapter=adapter,
            sha256=sha256,
            base=agent.shelf.base,
            parent=job.parent.name if job.parent else None,
            tasks=tuple(sorted({memory.task for memory in seen})),
            notes=tuple(id for id in agent.bank.catalogue.notes if id in used),
            saw=saw,
            held_out_below=share,
            report=figures,
        )
