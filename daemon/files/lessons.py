"""Each live, verified answer of an agent, with the wrong ones that it replaced."""

import asyncio
from typing import Any

from habitd.daemon.agent.forms.tool_call import ToolCallForm
from habitd.daemon.roster import Agent
from habitd.store.experience import lesson
from habitd.store.reader import Reader

PAGE = 200


def describe(agent: Agent) -> dict[str, Any]:
    form, spec = agent.form, agent.prompter.spec
    tools = form.tools if isinstance(form, ToolCallForm) else []
    return {
        "system": spec.instructions if tools else agent.prompter.system,
        "output": spec.output,
        "tools": [tool.model_dump(exclude={"safe"}) for tool in tools],
    }


async def verified(agent: Agent, reader: Reader) -> list[dict[str, Any]]:
    """Oldest first. None that was invented, or that rests on a tool's result."""
    await agent.bank.current()
    found, before = list[dict[str, Any]](), None
    while tasks := reader.graded_before(agent.name, before, PAGE):
        before = tasks[-1].graded_seq
        for task in tasks:
            memory = lesson(alike := reader.graded_alike(agent.name, task.key)).memory
            if not memory or memory.seq != task.seq or memory.invention or memory.calls:
                continue
            if agent.bank.lessons.state(memory) == "live":
                served = [one.episode.output for one in alike if one.episode and one.episode.output]
                wrong = [
                    answer
                    for answer in {agent.form.identity(one): one for one in served}.values()
                    if not await asyncio.to_thread(agent.form.same, answer, memory.answer)
                ]
                taught = {"input": task.input, "expected": memory.answer, "subject": task.subject}
                found.append(taught | {"rejected": wrong})
        await asyncio.sleep(0)
    return found[::-1]
