"""Self-attributing: was each move good or bad? None means that nobody could say."""

import asyncio
from collections.abc import Callable
from typing import TypeAlias

from habitd.daemon.agent.history import said
from habitd.daemon.agent.practice.advisors import Advisor
from habitd.daemon.agent.practice.play import Playthrough
from habitd.daemon.agent.practice.sandbox import Trace
from habitd.daemon.agent.questions import question

Label: TypeAlias = bool | None

_BRIEF = "Say whether the step brought the task closer to being done: good, bad or unsure."
_VERDICTS: dict[str | None, bool] = {"good": True, "bad": False}


async def labels(
    task: str, played: Playthrough, reference: Trace, judge: Advisor, heard: Callable[[Label], None]
) -> list[Label]:
    """From checks and tool errors. The judge is asked only where those are silent."""

    async def label(place: int) -> Label:
        if (found := checked(played, place, reference)) is not None:
            return found
        step = played.trace.steps[place]
        asked = question(
            Task=task,
            Solution="; ".join(map(said, reference.steps)),
            Before="; ".join(map(said, played.trace.steps[:place])) or "nothing",
            Step=said(step),
            Result=step.result or "",
            Outcome="solved" if played.solves(reference) else "not solved",
        )
        verdict = _VERDICTS.get(await judge.ask(_BRIEF, asked, ("good", "bad", "unsure")))
        heard(verdict)
        return verdict

    return await asyncio.gather(*map(label, range(len(played.moves))))


def checked(played: Playthrough, place: int, reference: Trace) -> Label:
    trace, move = played.trace, played.moves[place]
    if move.error or (place < len(trace.steps) and trace.steps[place].failed):
        return False
    if not move.call:  # an answer
        return played.solves(reference) and place == len(played.moves) - 1
    before, after = trace.states[place : place + 2]
    if reference.goal & (before - after):
        return False
    if after in trace.states[: place + 1]:  # it went round in a circle, or only looked
        return False if after != before or move.call in trace.calls[:place] else None
    return True if after in reference.states or reference.goal & (after - before) else None
