"""One live task: from the log, through the router, to the event of its answer."""

import random
from collections import Counter
from collections.abc import Awaitable
from dataclasses import dataclass, replace

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.conversation import for_caller, is_for_the_house, usable_by_caller
from habitd.daemon.agent.house_route import HouseRoute
from habitd.daemon.agent.router import Deployment, answer
from habitd.daemon.agent.routes import AfterToolResults, Outcome, Query
from habitd.daemon.home.decision import Decision
from habitd.daemon.memory.recall import Recall, most_similar_answer
from habitd.daemon.models.base import Policy, StopReason, Usage
from habitd.daemon.tasks.lessons import earlier_turns, lesson_for
from habitd.daemon.tasks.scope import Decline, stays_out_of_scope
from habitd.daemon.tools.executor import ToolExecutor
from habitd.store.events import Answered, ChatContext, Stepped
from habitd.store.experience import Task
from habitd.store.log import Log
from habitd.store.phrasing import is_follow_up
from habitd.store.reader import Reader
from habitd.store.records import Step
from habitd.store.wording import COMMON, words

TOPICS, FACTS = 500, 3  # observations that are looked at, and that are shown
MOST_CONFIDENCE = 0.9  # of an answer beside a lesson from another chat


@dataclass(frozen=True)
class LiveTask:
    """A task with its recalled memories, ready for the router."""

    agent: Agent
    task: Task
    query: Query
    deployment: Deployment
    observed: tuple[int, ...]  # the observations in its prompt
    baseline: str | None  # the memory that a plain look-up would answer from
    in_doubt: bool = False  # its input was taught in another chat, and may mean something else here
    facts: tuple[str, ...] = ()  # the text of those observations

    @classmethod
    async def prepare(cls, agent: Agent, task: Task, log: Log, reader: Reader) -> "LiveTask":
        def journal(number: int, step: Step) -> Awaitable[None]:
            return log.append(Stepped(agent=task.agent, id=task.id, number=number, step=step))

        chat = task.framing
        if is_for_the_house(agent.spec, chat):
            query, deployment = await for_the_house(agent, task.input, chat, reader)
            return cls(agent, task, query, deployment, (), None)
        if chat and chat.steps:
            deployment, recall = after_tool_results(chat), await rules_alone(agent, task.input)
        else:
            deployment = await agent.in_service(task.input)
            recall = await agent.recall(task.input, deployment)
        nearest, facts = most_similar_answer(recall), _observations(reader, task)

        prompter, earlier = for_caller(agent.prompter, chat), earlier_turns(task)
        alike, in_doubt = reader.graded_alike(task.agent, task.key), False
        if any(map(earlier_turns, alike)) and not (chat and chat.steps):
            taught, in_doubt = lesson_for(task, alike, agent.memory.trajectories)
            recall = replace(recall, lesson=taught)
        if in_doubt:  # the model decides, with the lesson as an example
            deployment = replace(deployment, routes=deployment.routes[-1:])
        if chat:
            recall = usable_by_caller(prompter.format, recall, chat, agent.memory)
        if chat and recall.out_of_scope:
            if not await stays_out_of_scope(agent, recall, chat, prompter.format):
                recall = replace(recall, out_of_scope=False)
            elif agent.spec.output == "tool_call" and not chat.must_call:
                deployment = replace(deployment, routes=(Decline(),))
        if facts:  # so the verified answer is only an example
            recall = replace(recall, lesson=replace(recall.lesson, memory=None))
        if earlier or facts or prompter.system != agent.prompter.system:
            deployment = deployment.without_shortcuts()  # they were fitted without all that
            prompter = prompter.with_context(task.input, earlier, [*facts.values()])

        live, seconds = not task.unattended, agent.spec.max_seconds
        query = Query(
            prompter=prompter,
            recall=recall,
            executor=ToolExecutor(
                agent.toolbox, journal, task.steps, may_act=live, seconds=seconds
            ),
            rng=random.Random(task.seq),  # the same after a restart
        )
        baseline = nearest[0].id if nearest else None
        return cls(
            agent, task, query, deployment, tuple(facts), baseline, in_doubt, (*facts.values(),)
        )

    async def answer(self, policy: Policy) -> Answered:
        outcome = await answer(self.query, self.deployment, policy)
        if self.in_doubt:
            outcome = replace(outcome, confidence=min(outcome.confidence, MOST_CONFIDENCE))
        event = answered(self.agent, self.task, outcome)
        if self.query.recall.out_of_scope:
            event = event.model_copy(update={"unsure": True, "out_of_scope": True})
        lineage: dict[str, object] = {"baseline": self.baseline, "observed": self.observed}
        if outcome.route in ("brief", "full"):
            recall = self.query.recall
            examples = filter(None, (recall.lesson.memory, *recall.neighbours))
            shown = [memory for memory in examples if memory.id in outcome.picked]
            lineage["left_out"] = self.query.prompter.left_out(recall.input, shown)
        chat, adapter, encoder = self.task.framing, self.deployment.adapter, self.deployment.encoder
        if encoder and outcome.route == "encoder" and (unread := encoder.left_out(self.task.input)):
            lineage["left_out"] = {"input": tuple(unread)}
        lineage |= {"encoder": encoder and encoder.id}
        follow_up = bool(chat and chat.earlier) and is_follow_up(self.task.input)
        return event.model_copy(update=lineage | {"adapter": adapter, "follow_up": follow_up})


async def after_calls(
    agent: Agent, input: str, chat: ChatContext, reader: Reader
) -> tuple[Query, Deployment]:
    """The query and the deployment for a further round of a task, with its calls' results."""
    if is_for_the_house(agent.spec, chat):
        return await for_the_house(agent, input, chat, reader)
    prompter = for_caller(agent.prompter, chat).with_context(input, chat.earlier, ())
    query = agent.dry_run(await rules_alone(agent, input))
    return replace(query, prompter=prompter), after_tool_results(chat)


async def for_the_house(
    agent: Agent, input: str, chat: ChatContext | None, reader: Reader
) -> tuple[Query, Deployment]:
    """The query of any round of a task, and a deployment whose one route is the house's."""
    assert agent.spec.house
    deployment = await agent.in_service(input)
    recall = await agent.recall(input, deployment, templates=False)
    route = await HouseRoute.of(agent.name, agent.spec.house, recall, chat, reader)
    return agent.dry_run(recall), replace(deployment, routes=(route,), confidence=None)


def decision_of(deployment: Deployment) -> Decision | None:
    """What the house's route has made of a task, if that is the deployment's."""
    route = deployment.routes[0]
    return route.decision if isinstance(route, HouseRoute) else None


def after_tool_results(chat: ChatContext) -> Deployment:
    """The base model alone, since memory and the adapter know only first answers."""
    return Deployment(routes=(AfterToolResults(chat.steps),))


async def rules_alone(agent: Agent, input: str) -> Recall:
    await agent.memory.current()
    return await agent.memory.rules.with_rules(Recall.of_nothing(input))


def answered(agent: Agent, task: Task, outcome: Outcome) -> Answered:
    return Answered(
        agent=task.agent,
        id=task.id,
        base=agent.adapters.base,
        output=outcome.output,
        confidence=outcome.confidence,
        unsure=outcome.confidence < agent.spec.unsure_below,
        route=outcome.route,
        offered=outcome.offered,
        picked=outcome.picked,
        chances=outcome.chances,
        error=outcome.error,
        partial=outcome.partial,
        **vars(outcome.usage),
    )


def outcome_of(event: Answered) -> Outcome:
    """The reverse of `answered`, as far as a caller needs it."""
    failure = StopReason.FAILED if event.partial is None else StopReason.LENGTH
    return Outcome(
        stop=failure if event.error else StopReason.DONE,
        output=event.output,
        error=event.error,
        partial=event.partial,
        usage=Usage(event.prompt_tokens, event.output_tokens),
        confidence=event.confidence,
    )


def _observations(reader: Reader, task: Task) -> dict[int, str]:
    """The latest messages of the topics that share most words with the task, by event."""
    if not (latest := dict(reader.observations(task.agent, TOPICS))):
        return {}
    asked = set(words(task.input)) - COMMON
    shared = Counter({seq: len(asked.intersection(words(text))) for seq, text in latest.items()})
    return {seq: latest[seq] for seq, count in shared.most_common(FACTS) if count}
