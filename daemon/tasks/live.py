"""One live task, from what was recalled for it to the event of its answer."""

import random
from collections.abc import Awaitable
from dataclasses import asdict, replace

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.confidence import confidence
from habitd.daemon.agent.conversation import fitting, for_caller, go_on
from habitd.daemon.agent.generate import Actor, Outcome
from habitd.daemon.agent.router import answer, look_up
from habitd.daemon.memory.recall import Recall
from habitd.daemon.models.base import Policy
from habitd.daemon.tools.executor import ToolExecutor
from habitd.store.events import Answered, Step, Stepped
from habitd.store.experience import Task
from habitd.store.log import Log
from habitd.store.reader import Reader
from habitd.store.wording import COMMON, words

TOPICS, FACTS = 500, 3  # observations that are looked at, and that are shown


async def attempt(
    agent: Agent, task: Task, recall: Recall, policy: Policy, log: Log, reader: Reader
) -> Answered:
    def journal(number: int, step: Step) -> Awaitable[None]:
        return log.append(Stepped(agent=task.agent, id=task.id, number=number, step=step))

    serving, framing, facts = agent.adapters.serving(), task.framing, _observed(reader, task)
    baseline = next(iter(look_up(agent.format, recall).picked), None)
    prompter, shortcuts = for_caller(agent.prompter, framing), serving.shortcuts
    if framing:
        recall = fitting(prompter.format, recall, framing)
    if facts or _taught_in_another_context(reader, task, recall):  # so it is only an example
        recall = replace(recall, lesson=replace(recall.lesson, memory=None))
    earlier = framing.earlier if framing else ()
    if earlier or facts or prompter.system != agent.prompter.system:
        shortcuts = None  # they were measured without all that
        prompter = prompter.situated(task.input, earlier, [*facts.values()])
    actor = Actor(prompter, policy, serving.gguf)
    if framing and framing.steps:
        return record(agent, task, await go_on(actor, task.input, framing))

    seconds, rng = prompter.spec.max_seconds, random.Random(task.seq)  # the same after a restart
    bench = ToolExecutor(
        agent.toolbox, journal, task.steps, may_act=not task.unattended, seconds=seconds
    )
    outcome = await answer(actor, recall, bench, shortcuts, rng)
    gauged = confidence(agent.adapters.gauge(serving.adapter), prompter.format, recall, outcome)
    lineage = {"adapter": serving.adapter, "baseline": baseline, "observed": tuple(facts)}
    return record(agent, task, replace(outcome, confidence=gauged), **lineage)


def record(agent: Agent, task: Task, outcome: Outcome, **lineage: object) -> Answered:
    facts = asdict(outcome) | {"confidence": round(outcome.confidence, 4)} | lineage
    unsure = round(outcome.confidence, 4) < agent.prompter.spec.unsure_below
    return Answered(agent=task.agent, id=task.id, base=agent.adapters.base, unsure=unsure, **facts)


def _taught_in_another_context(reader: Reader, task: Task, recall: Recall) -> bool:
    """An input that answers a question or corrects an answer means something else elsewhere."""
    memory, here = recall.lesson.memory, task.framing.earlier[-1:] if task.framing else ()
    for taught in reader.tasks_at([memory.seq] if memory else []):
        if (framing := taught.framing) and framing.earlier[-1:] not in ((), here):
            asked = framing.earlier[-1][1].rstrip().endswith("?")
            return asked or bool(framing.rejected) or COMMON.issuperset(words(task.input))
    return False


def _observed(reader: Reader, task: Task) -> dict[int, str]:
    """The latest word of each topic that has most words in common with the task."""
    if not (latest := reader.observations(task.agent, TOPICS)):
        return {}
    asked = set(words(task.input)) - COMMON
    shared = {seq: len(asked.intersection(words(text))) for seq, text in latest}
    best = sorted((one for one in latest if shared[one[0]]), key=lambda one: -shared[one[0]])
    return dict(best[:FACTS])
