"""A task before a replay has confirmed it, and whether it repeats another."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pydantic import JsonValue

from habitd.daemon.agent.prompt import Prompter
from habitd.daemon.agent.rollout import calls_of
from habitd.daemon.memory.notes import parameter_kind
from habitd.daemon.memory.templates import LONGEST_VALUE, expand, generalise, reworded
from habitd.daemon.outputs.base import OutputFormat
from habitd.store.events import Invention
from habitd.store.experience import Memory, split_hash
from habitd.store.outputs import Json, Output
from habitd.store.records import Call, Step
from habitd.store.wording import words

TOO_ALIKE = 0.8


@dataclass(frozen=True)
class Draft:
    input: str
    calls: Sequence[Call]
    invention: Invention


def varied(input: str, calls: Sequence[Call], world: str, *sources: Memory) -> Draft:
    rests_on = {source.task: source.fingerprint for source in sources}
    return Draft(input, calls, Invention(world=world, way="varied", sources=rests_on))


def jaccard(one: str, other: str) -> float:
    ours, theirs = set(words(one)), set(words(other))
    return len(ours & theirs) / max(len(ours | theirs), 1)


class KnownTasks:
    """Tells whether a task repeats a known one.

    AgentEvolver drops any task with mostly the words of another. But "largest" for "smallest" in
    a long question is a new task, so here their solutions must be of one kind too.
    """

    def __init__(
        self, format: OutputFormat, memories: Sequence[Memory], graded: Sequence[str]
    ) -> None:
        self._format, self._hashes = format, set(map(split_hash, graded))
        self._by_kind = defaultdict[str, list[str]](list)
        for memory in memories:
            self.add(memory.input, memory.answer, memory.calls)

    def add(self, input: str, answer: Output, steps: Sequence[Step]) -> None:
        self._hashes.add(split_hash(input))
        self._by_kind[self._kind(answer, steps)].append(input)

    def has(self, input: str) -> bool:
        """Whether the input is known, in any letter case and punctuation."""
        return split_hash(input) in self._hashes

    def repeats(self, input: str, answer: Output, steps: Sequence[Step]) -> bool:
        alike = self._by_kind[self._kind(answer, steps)]
        return self.has(input) or any(jaccard(input, one) >= TOO_ALIKE for one in alike)

    def _kind(self, answer: Output, steps: Sequence[Step]) -> str:
        calls: JsonValue = [step.call.model_dump() for step in steps]
        return (Json(calls) if calls else self._format.outline(answer)).identity.casefold()


def with_other_values(
    prompter: Prompter, verified: Sequence[Memory], worlds: Sequence[str], rng: random.Random
) -> Iterator[Draft]:
    """Varies each verified task once, with values that its columns or arguments have elsewhere."""
    actions, seen = prompter.actions, defaultdict[str, set[str]](set)
    general = [(one, template) for one in verified if (template := generalise(actions, one))]
    for _, template in general:
        for name, value in template.parameters.items():
            seen[parameter_kind(name)].add(value)
    for kind, values in seen.items():
        stored = actions.database.values(kind) if actions.database else ()
        values.update(value for value in stored if len(value.split()) <= LONGEST_VALUE)

    for source, template in general:
        new = {name: rng.choice(sorted(seen[parameter_kind(name)])) for name in template.parameters}
        swaps = {old: new[name] for name, old in template.parameters.items()}
        answered = replace(source, answer=actions.format.with_details(source.answer, swaps))
        calls = expand(actions, template, new) or calls_of(prompter.spec, answered)
        yield varied(reworded(source.input, swaps), calls, rng.choice(worlds), source)
