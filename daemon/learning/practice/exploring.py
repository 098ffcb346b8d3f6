"""Explores a sandbox, favouring untried calls, and drafts tasks from what happens."""

import itertools
import math
import random
import re
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pydantic import JsonValue

from habitd.daemon.learning.practice.drafts import Draft
from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.json import parse_json
from habitd.daemon.outputs.tool import Signature, Tool, usable
from habitd.daemon.text import unslug
from habitd.daemon.tools.environment import WON, Option
from habitd.daemon.tools.sandbox import Sandbox, Trace
from habitd.store.events import Invention
from habitd.store.records import Call, Step, ToolSpec
from habitd.store.wording import words

LONGEST_VALUE, MOST_OBSERVED = 40, 500  # of the values that are taken from tools' results
RUNS, STEPS = 8, 30  # at one quest
WEIGHED = 256  # options for each step; a wide database has thousands
RELEVANCE_LOGITS = 6  # for a call whose wording is all in the quest


class CallSampler:
    """Makes up calls where an environment lists no options, from known and observed values."""

    def __init__(
        self, tools: Sequence[ToolSpec], verified: Iterable[Call], rng: random.Random
    ) -> None:
        self._tools, self._rng = usable(tools).values(), rng
        self._values, self._observed = defaultdict[str, list[JsonValue]](list), dict[str, None]()
        for call in verified:
            for name, value in call.arguments.items():
                self._values[name].append(value)

    def observe(self, step: Step) -> None:
        """Keeps the values in a result: what one tool lists, another may take."""
        if not step.failed and step.result != "done" and len(self._observed) < MOST_OBSERVED:
            texts = (text.strip(" -*\t") for text in _texts(step.result or ""))
            self._observed |= dict.fromkeys(t for t in texts if 0 < len(t) <= LONGEST_VALUE)

    def options(self) -> list[Option]:
        made = (self._option(tool, one) for tool in self._tools for one in tool.signatures)
        return [option for option in made if option]

    def _option(self, tool: Tool, signature: Signature) -> Option | None:
        required = signature.required
        known = {name: self._known(name, part) for name, part in signature.parameters.items()}
        optional = [name for name, values in known.items() if values and name not in required]
        some = self._rng.sample(optional, self._rng.randint(0, min(len(optional), 1)))
        arguments: dict[str, JsonValue] = {}
        for name in (*required, *some):
            if not (values := known[name] or [*self._observed]):
                return None
            arguments[name] = self._rng.choice(values)
        details = " and ".join(f"{unslug(name)} {value}" for name, value in arguments.items())
        wording = f"{unslug(tool.name)} for {details}" if details else unslug(tool.name)
        return Option(call=Call(tool=tool.name, arguments=arguments), wording=wording)

    def _known(self, name: str, schema: Any) -> Sequence[JsonValue]:
        schema = schema if isinstance(schema, dict) else {}
        plain: dict[str, list[JsonValue]] = {
            "boolean": [True, False],
            "integer": [1, 2, 5],
            "number": [1, 2.5],
        }
        stated = schema.get("enum") or self._values[name] or schema.get("examples")
        return stated or plain.get(str(schema.get("type")), [])


def _texts(result: str) -> Iterator[str]:
    """The strings in JSON, or else the items of a list."""
    waiting: list[JsonValue] = [*re.split(r"[\n,;|]", result)]
    with suppress(Invalid):
        waiting = [parse_json(result)]
    while waiting:
        if isinstance(value := waiting.pop(), str):
            yield value
        elif isinstance(value, dict | list):
            waiting += value.values() if isinstance(value, dict) else value


def curiosity(tried: int, relevance: float) -> float:
    """The weight of a call, by how often it was made and how much of it the quest mentions."""
    return math.exp(RELEVANCE_LOGITS * relevance) / (1 + tried) ** 3


@dataclass
class Explorer:
    """Explores by counts, with no model: a step takes milliseconds, and a model's takes seconds."""

    sandbox: Sandbox
    sampler: CallSampler
    usable: Callable[[Call], bool]
    longest: int  # solution that the agent has the steps for
    difficulty: int
    rng: random.Random
    _tried: Counter[object] = field(default_factory=Counter)

    async def quests(self, worlds: Sequence[str]) -> AsyncIterator[Draft | None]:
        """Drafts each world's own task, if a run happens to solve it."""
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

    async def free_tasks(self, worlds: Sequence[str]) -> AsyncIterator[Draft | None]:
        """Drafts tasks for ever: each asks, in its calls' words, for what a short run did."""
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
            """What is counted as tried: the call, and in a quest also the state it is made in."""
            return option.call.model_dump_json(), quest and sandbox.trace.states[-1]

        def weight(option: Option) -> float:
            said = words(option.wording)
            relevance = sum(word in mentioned for word in said) / max(len(said), 1)
            return curiosity(self._tried[key(option)], relevance)

        await sandbox.reset(world)
        while len(run) < steps and not sandbox.seen.done:
            listed = sandbox.seen.options
            options = self.sampler.options() if listed is None else listed
            if not (options := [option for option in options if self.usable(option.call)]):
                break
            options = self.rng.sample(options, min(len(options), WEIGHED))
            [option] = self.rng.choices(options, [*map(weight, options)])
            self._tried[key(option)] += 1
            self.sampler.observe(await sandbox.step(option.call))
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
