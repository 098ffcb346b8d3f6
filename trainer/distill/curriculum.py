"""Which example comes next, and the answers and calls that it teaches."""

import random
from collections import Counter
from collections.abc import Sequence

from habitd.daemon.agent.prompt import step_text
from habitd.daemon.config.job import Example
from habitd.store.errors import TooLarge
from habitd.store.experience import Memory
from habitd.store.notes import Note
from habitd.store.outputs import Text
from habitd.trainer.model.packing import TokenPath
from habitd.trainer.model.tokens import TokenPrompter


def sft_examples(example: Example, prompter: TokenPrompter) -> list[TokenPath]:
    """The supervised paths of an example, and of each memory that its prompt shows.

    One prompt's tokens thus teach the first answer with no memory, the second with one, and so on
    up to the task's own. No answer is in its own prompt.
    """
    paths: list[TokenPath] = []
    for index, memory in enumerate(example.shown):
        paths += _episode(prompter, memory, example.shown[:index], (), retries=False)
    return paths + _episode(prompter, example.memory, example.shown, example.notes, retries=True)


def _episode(
    prompter: TokenPrompter,
    memory: Memory,
    shown: Sequence[Memory],
    notes: Sequence[Note],
    *,
    retries: bool,
) -> list[TokenPath]:
    """A path for each call that led to the answer, and for the answer, also after failed calls."""
    calls, answer = memory.calls, prompter.completion(memory)
    turns = [
        (calls[:n], prompter.template.completion(step_text(step))) for n, step in enumerate(calls)
    ]
    turns = [*([] if memory.corrected else turns), (calls, answer)]
    # A right query that found no rows was a failed step too, and would give the answer away.
    errors = [
        step for step in memory.steps if step.failed and Text(step_text(step)) != memory.answer
    ]
    if retries and errors:
        turns.append((tuple(s for s in memory.steps if s in errors or s in calls), answer))
    try:
        return [
            TokenPath(prompter.encode(memory.input, shown, notes, past), to) for past, to in turns
        ]
    except TooLarge:
        return []


class Curriculum:
    """Draws what the parent adapter has not seen, and some older examples against forgetting."""

    def __init__(self, examples: Sequence[Example], rehearsal: float, rng: random.Random) -> None:
        self.fresh = [example for example in examples if example.fresh] or list(examples)
        self._old = [e for e in examples if not e.fresh] if len(self.fresh) < len(examples) else []
        self._rehearsal, self._rng = rehearsal, rng
        self._seen: Counter[str] = Counter()
        self._drawn = self.rehearsed = 0

    @property
    def passes(self) -> float:
        return sum(self._seen[example.memory.task] for example in self.fresh) / len(self.fresh)

    @property
    def covered(self) -> int:
        return len(self._seen)

    def next(self) -> Example:
        """The example that has been trained least, as a task or as a memory."""
        self._drawn += 1
        rehearse = bool(self._old) and self.rehearsed + 1 <= self._rehearsal * self._drawn
        self.rehearsed += rehearse
        among = self._old if rehearse else self.fresh
        pool = self._rng.sample(among, min(len(among), 256))
        example = min(pool, key=lambda example: self._seen[example.memory.task])
        self._seen.update(memory.task for memory in (*example.shown, example.memory))
        return example
