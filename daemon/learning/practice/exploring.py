"""Explores a sandbox, favouring untried calls, and drafts tasks from what happens."""

import itertools
import math
import random
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field

from habitd.daemon.learning.practice.calls import CallSampler
from habitd.daemon.learning.practice.drafts import Draft, jaccard
from habitd.daemon.tools.environment import WON, Option
from habitd.daemon.tools.sandbox import Sandbox, Trace
from habitd.store.events import Invention
from habitd.store.records import Call, Step
from habitd.store.wording import words

RUNS, STEPS = 8, 30  # at one quest
WEIGHED = 256  # options for each step; a wide database has thousands
RELEVANCE_LOGITS = 6  # for a call whose wording is all in the quest
CARRYING = 20  # times the weight, for a made-up call that uses what an earlier one found
UNRELATED = 0.15  # the share that is kept of the runs of made-up calls with no such link
SURVEY = 3  # calls for each tool, which gather values before any task is drafted
FAILURE = 0.2  # what a made-up call that fails counts as, of a try at its kind
REMEDIES = 40  # calls that are tried against a refusal
SAME_ERROR = 0.5  # of their words in common


def curiosity(tried: float, relevance: float) -> float:
    """The weight of a call, by how often it was made and how much of it the quest mentions."""
    return math.exp(RELEVANCE_LOGITS * relevance) / (1 + tried) ** 3


def relevance(option: Option, text: str) -> float:
    """The share of the option's words that the text has."""
    said, mentioned = words(option.wording), set(words(text))
    return sum(word in mentioned for word in said) / max(len(said), 1)


@dataclass
class Explorer:
    """Explores by counts, with no model: a step takes milliseconds, and a model's takes seconds."""

    sandbox: Sandbox
    sampler: CallSampler
    usable: Callable[[Call], bool]
    longest: int  # solution that the agent has the steps for
    difficulty: int
    rng: random.Random
    _tried: defaultdict[object, float] = field(default_factory=lambda: defaultdict(float))
    _needs: dict[str, list[Call]] = field(default_factory=dict)  # what must precede a call

    async def quests(self, worlds: Sequence[str]) -> AsyncIterator[Draft | None]:
        """Drafts each world's own task, if a run happens to solve it."""
        for world in worlds:
            quest, found = self.sandbox.profile.worlds[world] or "", None
            for _ in range(RUNS):
                await self.sandbox.reset(world)
                run = await self._run(STEPS, quest)
                if WON in self.sandbox.trace.goal:
                    calls = [option.call for option in await self._shortest(world, run)]
                    if len(calls) <= self.longest:
                        found = Draft(quest, calls, Invention(world=world, way="quest"))
                        break
            yield found

    async def survey(self, worlds: Sequence[str]) -> None:
        """Makes single calls, for the values in their results."""
        calls = SURVEY * len(self.sandbox.profile.tools)
        for world in itertools.islice(itertools.cycle(worlds), calls):
            await self.sandbox.reset(world)
            await self._run(1)

    async def free_tasks(self, worlds: Sequence[str]) -> AsyncIterator[Draft | None]:
        """Drafts tasks for ever: each asks, in its calls' words, for what a short run did."""
        for world in itertools.cycle(worlds):
            await self.sandbox.reset(world)
            made_up = self.sandbox.seen.options is None
            run = await self._run(self.rng.randint(1, min(self.difficulty, self.longest)))
            if made_up:
                yield await self._from_schemas(world, run)
                continue
            needed = await self._shortest(world, run) if self.sandbox.trace.goal else []
            if needed and all(option.wording for option in needed):
                wording = ", then ".join(option.wording for option in needed)
                calls = [option.call for option in needed]
                yield Draft(wording, calls, Invention(world=world, way="explored"))
            else:
                yield None

    async def _from_schemas(self, world: str, run: list[Option]) -> Draft | None:
        """Drafts a task for made-up calls. What a refused one needs first is not asked for."""
        trace, before = self.sandbox.trace, list[Call]()
        if run and trace.steps[0].failed and self.sampler.is_closed(run[0].call):
            run, before = run[:1], await self._prerequisites(world, trace.steps[0])
        elif trace.goal:
            run = await self._shortest(world, run)
        trace = await self.sandbox.replay(world, [*before, *(option.call for option in run)])
        steps = trace.steps
        linked = (self.sampler.carried(step.call, steps[:n]) for n, step in enumerate(steps))
        if not trace.sound or (run[1:] and not any(linked) and self.rng.random() > UNRELATED):
            return None
        request = self.sampler.request(trace, len(before))
        return Draft(request, trace.calls, Invention(world=world, way="explored"))

    async def _prerequisites(self, world: str, refused: Step) -> list[Call]:
        """The calls after which one that was refused works, as its errors point to them.

        All have closed arguments. Else a mistaken value would be "remedied" by creating it.
        """
        wanted, error = refused.call, refused.result or ""
        known = self._needs.get(key := wanted.model_dump_json(), [])
        if known and (await self.sandbox.replay(world, [*known, wanted])).sound:
            return known
        found: list[Call] = []
        for _ in range(REMEDIES):
            others = [one for one in self.sampler.options() if one.call.tool != wanted.tool]
            closed = [one for one in others if self.sampler.is_closed(one.call)]
            if not closed:
                break
            [tried] = self.rng.choices(closed, [curiosity(0, relevance(o, error)) for o in closed])
            calls = [*(call for call in found if call.tool != tried.call.tool), tried.call]
            trace = await self.sandbox.replay(world, [*calls, wanted])
            if not len(calls) < len(trace.steps) <= self.longest:
                continue
            if trace.sound:
                for spared in [*calls]:
                    rest = [call for call in calls if call != spared]
                    if (await self.sandbox.replay(world, [*rest, wanted])).sound:
                        calls = rest
                self._needs[key] = calls
                return calls
            if jaccard(error, self.sandbox.seen.text) < SAME_ERROR:
                found, error = calls, self.sandbox.seen.text
        return []

    async def _run(self, steps: int, quest: str = "") -> list[Option]:
        """Makes up to so many calls, from where the sandbox stands."""
        sandbox, run = self.sandbox, list[Option]()

        def key(option: Option) -> object:
            """What is counted as tried: the call or its kind, and in a quest also the state."""
            call = option.call
            what = self.sampler.kind(call) if listed is None else call.model_dump_json()
            return what, quest and sandbox.trace.states[-1]

        def weight(option: Option) -> float:
            carries = listed is None and self.sampler.carried(option.call, sandbox.trace.steps)
            interest = curiosity(self._tried[key(option)], relevance(option, quest))
            return interest * (CARRYING if carries else 1)

        while len(run) < steps and not sandbox.seen.done:
            listed = sandbox.seen.options
            options = self.sampler.options(sandbox.trace.steps) if listed is None else listed
            if not (options := [option for option in options if self.usable(option.call)]):
                break
            options = self.rng.sample(options, min(len(options), WEIGHED))
            [option] = self.rng.choices(options, [*map(weight, options)])
            counted, step = key(option), await sandbox.step(option.call)
            self._tried[counted] += FAILURE if listed is None and step.failed else 1
            self.sampler.values.observe(step)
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
