"""What was taught, and is not used since the config changed."""

import asyncio
import shlex
from collections import Counter
from collections.abc import Collection

import structlog

from habitd.daemon.agent.agent import Agent, AgentRegistry
from habitd.daemon.outputs.tool_names import tools_in
from habitd.daemon.text import shorten
from habitd.store.folder import Folder
from habitd.store.outputs import Output, Text
from habitd.store.reader import Reader
from habitd.store.seeds import Seeds, of_agent

logger = structlog.get_logger()

LISTED = 5  # labels of one agent
LONGEST_LABEL = 100  # characters; a longer answer is prose


class Unused:
    def __init__(self, folder: Folder, reader: Reader, agents: AgentRegistry) -> None:
        self.problems: list[str] = []  # as of the last count
        self._folder, self._reader, self._agents = folder, reader, agents
        self._undeclared = [name for name in reader.agents() if name not in agents]

    async def count(self) -> None:
        problems = [*filter(None, map(self._of_undeclared, self._undeclared))]
        for agent in self._agents.values():
            problems += _of_answers(agent, (await agent.memory.unused()).values())
        self.problems = problems

    async def warn(self) -> None:
        """Counts, and writes to the program's log. That gets no labels, which may be answers."""
        await self.count()
        for problem in filter(None, map(self._of_undeclared, self._undeclared)):
            logger.warning(problem)
        for name, agent in self._agents.items():
            if unused := await agent.memory.unused():
                logger.warning(
                    f"{len(unused)} examples of {name} are unused, as their answers do not fit its"
                    f" config: `habitd rename label {name} OLD NEW` carries a renamed label over,"
                    " and `habitd status` says more"
                )

    async def seeds(self, name: str) -> Seeds:
        """The tasks with unused answers; of an agent that the config lacks, everything."""
        if name in self._undeclared:
            return await asyncio.to_thread(of_agent, self._folder, name)
        unused, reader = await self._agents[name].memory.unused(), self._reader
        # An input's earlier answers go too, or they would count again.
        keys = {task.key for task in reader.tasks_at([*unused])}
        return [(name, task.seq) for key in keys for task in reader.graded_alike(name, key)]

    def _of_undeclared(self, name: str) -> str | None:
        examples, notes = self._reader.taught(name)
        if not (examples or notes):
            return None
        untaught = [one for one in self._agents if not any(self._reader.taught(one))]
        new = untaught[0] if len(untaught) == 1 else "NEW"
        return (
            f"{examples} examples and {notes} notes of {name} are unused, as the config has no such"
            f" agent: `habitd rename agent {name} {new}` carries them over, and"
            f" `habitd forget --unused --agent {name}` erases them"
        )


def _of_answers(agent: Agent, answers: Collection[Output]) -> list[str]:
    name, output = agent.name, agent.spec.output
    declared = agent.format.descriptions()
    labels = (_label(output, one, declared) for one in answers)
    listed = Counter(one for one in labels if one and one not in declared).most_common(LISTED)
    problems = [
        f"{count} examples of {name} are unused, as it no longer declares {shorten(label)}:"
        f" `habitd rename label {name} {shlex.quote(label)} NEW` carries them over, and"
        f" `habitd forget --unused --agent {name}` erases all that is unused"
        for label, count in listed
    ]
    if others := len(answers) - sum(count for _, count in listed):
        problems.append(
            f"{others} {'more ' if listed else ''}examples of {name} are unused, as their answers"
            f' do not fit its config (output = "{output}"): change that back, import them again'
            f" with answers that fit, or erase them with"
            f" `habitd forget --unused --agent {name}`"
        )
    return problems


def _label(output: str, answer: Output, declared: Collection[str]) -> str | None:
    if output == "label" and isinstance(answer, Text) and len(answer.text) <= LONGEST_LABEL:
        return answer.text
    gone = (tool for tool in tools_in(answer) if output == "tool_call" and tool not in declared)
    return next(gone, None)
