"""Where drafts come from, in the order in which they are drawn on."""

import asyncio
import random
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

from habitd.daemon.agent.advisors import Advisor
from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.rollout import calls_of, most_calls
from habitd.daemon.environments.sqlite.analogies import analogies, in_style_of
from habitd.daemon.environments.sqlite.nesting import nested
from habitd.daemon.environments.sqlite.survey import Table, survey
from habitd.daemon.learning.practice.advice import mentored, suggest_values
from habitd.daemon.learning.practice.calls import CallSampler
from habitd.daemon.learning.practice.drafts import Draft, varied, with_other_values
from habitd.daemon.learning.practice.exploring import Explorer
from habitd.daemon.outputs.sql import QUERY
from habitd.daemon.tools.sandbox import Sandbox
from habitd.store.errors import HabitError
from habitd.store.experience import Memory
from habitd.store.records import Call, ToolSpec

MOST_MEMORIES = 2000
MENTOR_SHARE = 0.4  # of the tasks and of the time

Source: TypeAlias = Callable[[], AsyncIterator[Draft | None]]
"""Yields drafts, and None for each try that gave none."""


async def trainable(agent: Agent, rng: random.Random) -> list[Memory]:
    """A sample of the memories that are not held out."""
    index = await agent.memory.current()
    pages = index.trainable(index.held_out_share, MOST_MEMORIES, rng)
    return [one for page in pages for one in page]


class Sources:
    def __init__(
        self,
        agent: Agent,
        sandbox: Sandbox,
        own_tools: Sequence[ToolSpec],
        memories: Sequence[Memory],
        advisor: Advisor,
        rng: random.Random,
    ) -> None:
        self._agent, self._sandbox, self._rng, self._spec = agent, sandbox, rng, agent.spec
        self._advisor = advisor
        self._verified = [memory for memory in memories if not memory.invention]
        self._tables: list[Table] = []
        names = {tool.name for tool in own_tools}
        if self._spec.output == "sql":
            names.add(QUERY)
        if not (tools := [tool for tool in sandbox.profile.tools if tool.name in names]):
            offered = ", ".join(tool.name for tool in sandbox.profile.tools)
            raise HabitError(f"{agent.name} has none of the tools of {sandbox.name}: {offered}")
        self.worlds = sorted(sandbox.profile.worlds.keys() - sandbox.held_out.keys())
        if not self.worlds:
            raise HabitError(f"every world of {sandbox.name} is held out: add some more")
        rng.shuffle(self.worlds)
        made = (call for memory in self._verified for call in calls_of(self._spec, memory))
        self._difficulty = self._spec.practising.difficulty
        self._explorer = Explorer(
            sandbox,
            CallSampler(tools, made, rng),
            lambda call: call.tool in names,
            most_calls(self._spec),
            self._difficulty,
            rng,
        )

    def plan(self, mentor: Advisor | None) -> list[tuple[Source, float]]:
        """The sources in order, each with the share of tasks and time to be used by its end."""

        def guided() -> AsyncIterator[Draft | None]:
            assert mentor
            calls = min(self._difficulty, most_calls(self._spec))
            return mentored(mentor, self._sandbox, self.worlds, calls, self._spec.practising.style)

        if self._spec.output == "sql" and self._agent.actions.database:
            own = [(self._analogies, 0.4), (self._free_tasks, 0.7), (self._nested, 1.0)]
            own += [(self._values, 1.0)]  # last, since learnt tools vary values as it is
        else:
            own = [(self._quests, 0.6), (self._values, 0.8), (self._free_tasks, 1.0)]
        if not mentor:
            return own
        rest = [(source, MENTOR_SHARE + (1 - MENTOR_SHARE) * share) for source, share in own]
        return [(guided, MENTOR_SHARE), *rest]

    async def _quests(self) -> AsyncIterator[Draft | None]:
        quests, about = self._sandbox.profile.worlds, self._agent.memory.trajectories.about
        unsolved = [w for w in self.worlds if (quest := quests[w]) and not about(quest).memory]
        async for draft in self._explorer.quests(unsolved if self._spec.practising.quests else ()):
            yield draft

    async def _free_tasks(self) -> AsyncIterator[Draft | None]:
        precedents = [str(memory.answer) for memory in self._verified[:100]]
        await self._sandbox.reset(self.worlds[0])
        if self._sandbox.seen.options is None:
            await self._explorer.survey(self.worlds)
            await suggest_values(self._advisor, self._explorer.sampler)
        async for draft in self._explorer.free_tasks(self.worlds):
            if draft and self._spec.output == "sql":
                query = in_style_of(precedents, str(draft.calls[0].arguments.get("sql")))
                draft = replace(draft, calls=_query_calls(query))
            yield draft

    async def _values(self) -> AsyncIterator[Draft]:
        drafts = with_other_values(self._agent.prompter, self._verified, self.worlds, self._rng)
        for draft in await asyncio.to_thread(list, drafts):
            yield draft

    async def _analogies(self) -> AsyncIterator[Draft]:
        tables = await self._survey()
        for source in self._verified:
            for question, query in analogies(source.input, str(source.answer), tables):
                yield varied(question, _query_calls(query), self.worlds[0], source)

    async def _nested(self) -> AsyncIterator[Draft | None]:
        """Nests one task in another, also those that were just invented."""
        tables, parts = await self._survey(), await trainable(self._agent, self._rng)
        deepest = self._difficulty + 1  # as an extreme takes a SELECT of its own
        for made in nested(parts, tables, deepest, self._rng) if self._difficulty > 1 else ():
            yield made and varied(made[0], _query_calls(made[1]), self.worlds[0], *made[2])

    async def _survey(self) -> list[Table]:
        database = self._agent.actions.database
        if database and not self._tables:
            self._tables = await asyncio.to_thread(survey, database)
        return self._tables


def _query_calls(query: str) -> list[Call]:
    return [Call(tool=QUERY, arguments={"sql": query})]
