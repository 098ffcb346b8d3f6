"""The tips and skills that a mentor writes on recent episodes. Each is a guess until it helps."""

import asyncio
from collections.abc import Sequence

from habitd.daemon.agent.advisors import Advisor, a_line
from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.judge import question
from habitd.daemon.agent.prompt import step_text
from habitd.daemon.learning.reflection.writing import note_on, verified
from habitd.store.events import Noted
from habitd.store.experience import Memory, Task
from habitd.store.outputs import Output
from habitd.store.records import Step

LESSONS = 3  # at a time, since a note is of no use before replays have measured it

_BRIEFS = {
    "tip": "A small model got a task wrong. Write one short sentence of advice for tasks like it, "
    "which does not give away this one's answer.",
    "skill": "A small model solved a task with these calls. Write the procedure for tasks like it "
    "in one short sentence, without this one's values.",
}


async def lessons(agent: Agent, mentor: Advisor, episodes: Sequence[Task]) -> list[Noted]:
    """A tip for a corrected answer, and a skill for a right one with calls. None is held out."""
    share, cases = (
        (await agent.memory.current()).held_out_share,
        list[tuple[str, Memory, str | None]](),
    )
    for task in episodes:
        if not (task.episode and (memory := verified(agent, task))) or memory.draw < share:
            continue
        if await agent.grade(task.input, task.episode.output, memory.answer) < 1:
            cases.append(("tip", memory, transcript(agent, task.steps, task.episode.output)))
        elif memory.calls:
            cases.append(("skill", memory, None))

    async def write(level: str, memory: Memory, wrong: str | None) -> Noted | None:
        text = a_line(await mentor.ask(_BRIEFS[level], case(agent, memory, wrong)))
        return note_on(agent, memory, level=level, text=text, advice=text) if text else None

    return [*filter(None, await asyncio.gather(*(write(*one) for one in cases[:LESSONS])))]


def case(agent: Agent, task: Memory, wrong: str | None) -> str:
    """What a mentor is told of a task: the agent's instructions, the input and the answers."""
    answers = {"Wrong": wrong} if wrong else {}
    answers["Right"] = transcript(agent, task.calls, task.answer)
    return f"{agent.prompter.system}\n{question(Task=task.input, **answers)}"


def transcript(agent: Agent, steps: Sequence[Step], answer: Output | None) -> str:
    answered = "no answer" if answer is None else agent.format.write(answer)
    return " then ".join((*map(step_text, steps), answered))
