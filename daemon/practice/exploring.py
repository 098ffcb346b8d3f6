"""Runs through a sandbox with a taste for what is untried, and the tasks that they show."""

import itertools
import math
import random
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field

from habitd.daemon.agent.practice.environment import WON, Option
from habitd.daemon.agent.practice.sandbox import Sandbox, Trace
from habitd.daemon.practice.drafts import Draft
from habitd.daemon.practice.improvising import Improviser
from habitd.store.events import Call, Invention
from habitd.store.wording import words

RUNS, STEPS = 8, 30  # at one quest
WEIGHED = 256  # options for each step; a wide database has thousands
PULL = 6  # logits for a call whose wording is all in the quest


def curiosity(tried: int, relevance: float) -> float:
    """The weight of a call, by how often it was made and how much of it the quest mentions."""
    return math.exp(PULL * relevance) / (1 + tried) ** 3


@dataclass
class Explorer:
    """It counts, and asks no model: a step costs milliseconds, where the model's costs seconds."""

    sandbox: Sandbox
    improviser: Improviser
    usable: Callable[[Call], bool]
    longest: int  # solution that the agent has the steps for
    difficulty: int
    rng: random.Random
    _tried: Counter[object] = field(default_factory=Counter)

    async def quests(self, worlds: Sequence[str]) -> AsyncIterator[Draft | None]:
        """The worlds' own tasks, as far as it stumbles on their solutions."""
        for world in worlds:
            quest, found = self.sandbox.profile.worlds[world] or "", None
            for _ in range(RUNS):
                run = await self._run(world, STEPS, quest)
                if WON in self.sandbox.trace.goal:
                    calls = [option.call for option in await self._shortest(world, run)]
                    if len(calls) <= self.longest:
                        found = Draft(quest, calls, Invention(world=world, way="quest"))
                        break
            yield found

    async def errands(self, worlds: Sequence[str]) -> AsyncIterator[Draft | None]:
        """Without end: whatever a short run brought about, asked for in its calls' words."""
        for world in itertools.cycle(worlds):
            run = await self._run(world, self.rng.randint(1, min(self.difficulty, self.longest)))
            needed = await self._shortest(world, run) if self.sandbox.trace.goal else []
            if needed and all(option.wording for option in needed):
                wording = ", then ".join(option.wording for option in needed)
                calls = [option.call for option in needed]
                yield Draft(wording, calls, Invention(world=world, way="explored"))
            else:
                yield None

    async def _run(self, world: str, steps: int, quest: str = "") -> list[Option]:
        sandbox, run, mentioned = self.sandbox, list[Option](), set(words(quest))

        def key(option: Option) -> object:
            """A quest needs a call in the right place. For an errand, the call itself is news."""
            return option.call.model_dump_json(), quest and sandbox.trace.states[-1]

        def weight(option: Option) -> float:
            said = words(option.wording)
            relevance = sum(word in mentioned for word in said) / max(len(said), 1)
            return curiosity(self._tried[key(option)], relevance)

        await sandbox.reset(world)
        while len(run) < steps and not sandbox.seen.done:
            listed = sandbox.seen.options
            options = self.improviser.options() if listed is None else listed
            if not (options := [option for option in options if self.usable(option.call)]):
                break
            options = self.rng.sample(options, min(len(options), WEIGHED))
            [option] = self.rng.choices(options, [*map(weight, options)])
            self._tried[key(option)] += 1
            self.improviser.hear(await sandbox.step(option.call))
            run.append(option)
        return run

    async def _shortest(self, world: str, run: list[Option]) -> list[Option]:
        """The run that was just made, less each step or pair of steps that its goal can spare."""
        trace = self.sandbox.trace
        run = [run[place] for place in without_loops(trace)]
        for size in (1, 2):
            while len(run) > size:
                for spared in itertools.combinations(reversed(range(len(run))), size):
                    rest = [option for place, option in enumerate(run) if place not in spared]
                    replayed = await self.sandbox.replay(world, [option.call for option in rest])
                    if replayed.sound and trace.is_matched_by(replayed.states[-1]):
                        run = rest[: len(replayed.steps)]
                        break
                else:
                    break
        return run


def without_loops(trace: Trace) -> list[int]:
    """The places of the steps that are left when each return to earlier facts is cut out."""
    last = {facts: place for place, facts in enumerate(trace.states)}
    kept, place = [], last[trace.states[0]]
    while place < len(trace.steps):
        kept.append(place)
        place = last[trace.states[place + 1]]
    return kept
