"""A task before a replay has confirmed it, and whether it repeats another."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from habitd.daemon.agent.forms import Form
from habitd.store.events import Answer, Call, Invention, Step
from habitd.store.experience import Memory, draw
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


class Kept:
    """AgentEvolver drops any task with mostly the words of another. But "largest" for "smallest" in
    a long question is a new task, so here their solutions must be of one kind too.
    """

    def __init__(self, form: Form, memories: Sequence[Memory], graded: Sequence[str]) -> None:
        self._form, self._draws = form, set(map(draw, graded))
        self._by_kind = defaultdict[str, list[str]](list)
        for memory in memories:
            self.add(memory.input, memory.answer, memory.calls)

    def add(self, input: str, answer: Answer, steps: Sequence[Step]) -> None:
        self._draws.add(draw(input))
        self._by_kind[self._kind(answer, steps)].append(input)

    def has(self, input: str) -> bool:
        """In any letter case and punctuation."""
        return draw(input) in self._draws

    def repeats(self, input: str, answer: Answer, steps: Sequence[Step]) -> bool:
        alike = self._by_kind[self._kind(answer, steps)]
        return self.has(input) or any(jaccard(input, one) >= TOO_ALIKE for one in alike)

    def _kind(self, answer: Answer, steps: Sequence[Step]) -> str:
        calls: Answer = [step.call.model_dump() for step in steps]
        return self._form.identity(calls or self._form.outline(answer)).casefold()
