"""Episodes in a sandbox: running one, reading off its solution, and labelling its steps.

The answer of an SQL or tool-call agent is itself its calls. Any other calls, and then reports.
"""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from habitd.daemon.agent.advisors import Advisor
from habitd.daemon.agent.generate import Actor, ModelTurn, next_turn
from habitd.daemon.agent.judge import question
from habitd.daemon.agent.prompt import PromptContext, step_text
from habitd.daemon.config.agent import AgentSpec
from habitd.daemon.outputs.sql import QUERY
from habitd.daemon.outputs.tool_calls import calls_in
from habitd.daemon.text import abridged
from habitd.daemon.tools.environment import WON
from habitd.daemon.tools.sandbox import Sandbox, Trace
from habitd.store.experience import Memory
from habitd.store.outputs import Calls, Output, Text
from habitd.store.records import Call, Step

DONE = "Done."
REPORTED = 200  # characters of the last result
QUOTED = 600  # characters of the task, and of a list of steps, that a judge is shown

Label: TypeAlias = bool | None

_BRIEF = "Say whether the step brought the task closer to being done: good, bad or unsure."
_VERDICTS: dict[str | None, bool] = {"good": True, "bad": False}


def most_calls(spec: AgentSpec) -> int:
    return spec.max_steps - 1 if spec.output == "text" and not spec.house else 1


def as_calls(spec: AgentSpec, answer: Output | None) -> list[Call]:
    if spec.output == "sql" and isinstance(answer, Text):
        return [Call(tool=QUERY, arguments={"sql": answer.text})]
    if answer and (spec.output == "tool_call" or (spec.house and isinstance(answer, Calls))):
        return [*calls_in(answer)]
    return []


def calls_of(spec: AgentSpec, memory: Memory) -> list[Call]:
    return as_calls(spec, memory.answer) or [step.call for step in memory.calls]


def solution(spec: AgentSpec, trace: Trace, *, reports: bool) -> tuple[Output, tuple[Step, ...]]:
    """The answer that a trace stands for, and the steps before that answer."""
    last = trace.steps[-1]
    if spec.output == "sql":
        return Output.of(last.call.arguments.get("sql")), ()
    if spec.answers_with_calls:
        return Calls((last.call,)), ()
    report = abridged(last.result or "", REPORTED) if reports and WON not in trace.goal else ""
    return Text(report.strip() or DONE), trace.steps


@dataclass(frozen=True)
class Episode:
    """Turn n made step n. The last turn made none if it was a report, or not valid."""

    turns: tuple[ModelTurn, ...]
    trace: Trace

    def solves(self, reference: Trace) -> bool:
        return not self.turns[-1].error and reference.is_matched_by(self.trace.states[-1])


async def play(actor: Actor, context: PromptContext, sandbox: Sandbox, world: str) -> Episode:
    """Runs an episode. Unlike in a live task, a call may recur: "go east" may be needed twice."""
    spec, runs_queries = actor.prompter.spec, actor.prompter.actions.runs_queries
    # A learnt tool is experience, and an episode must make sense once that is stripped.
    context = replace(context, notes=[note for note in context.notes if not note.noted.routine])
    turns: list[ModelTurn] = []
    await sandbox.reset(world)
    while len(turns) < spec.max_steps and not sandbox.seen.done:
        last = len(turns) == spec.max_steps - 1
        turns.append(turn := await next_turn(actor, context, sandbox.trace.steps, last=last))
        if not (calls := [turn.call] if turn.call else as_calls(spec, turn.output)):
            break
        for call in calls:
            step = await sandbox.step(call, trial=runs_queries and not turn.call)
        if not turn.call and not (step.failed and step.trial):
            break
    return Episode(tuple(turns), sandbox.trace)


async def label_steps(
    task: str,
    episode: Episode,
    reference: Trace,
    judge: Advisor,
    on_verdict: Callable[[Label], None],
) -> list[Label]:
    """Labels each turn good, bad or unknown. The judge is asked only where no check decides."""

    async def label(place: int) -> Label:
        if (found := checked(episode, place, reference)) is not None:
            return found
        steps = episode.trace.steps[: place + 1]
        verdict = await judged(judge, task, steps, reference.steps, episode.solves(reference))
        on_verdict(verdict)
        return verdict

    return await asyncio.gather(*map(label, range(len(episode.turns))))


async def judged(
    judge: Advisor, task: str, steps: Sequence[Step], solution: Sequence[Step], solved: bool
) -> Label:
    """The judge's label for the last of the steps, in a rollout that was `solved` or not."""
    asked = question(
        QUOTED,
        Task=task,
        Solution="; ".join(map(step_text, solution)) or "not known",
        Before="; ".join(map(step_text, steps[:-1])) or "nothing",
        Step=step_text(steps[-1]),
        Result=abridged(steps[-1].result or "", REPORTED),
        Outcome="solved" if solved else "not solved",
    )
    return _VERDICTS.get(await judge.ask(_BRIEF, asked, ("good", "bad", "unsure")))


def checked(episode: Episode, place: int, reference: Trace) -> Label:
    """A turn's label from errors and the environment's facts, or None if they do not decide."""
    trace, turn = episode.trace, episode.turns[place]
    if turn.error or (place < len(trace.steps) and trace.steps[place].failed):
        return False
    if not turn.call:  # an answer
        return episode.solves(reference) and place == len(episode.turns) - 1
    before, after = trace.states[place : place + 2]
    if reference.goal & (before - after):
        return False
    if after in trace.states[: place + 1]:  # it went round in a circle, or only looked
        return False if after != before or turn.call in trace.calls[:place] else None
    return True if after in reference.states or reference.goal & (after - before) else None
