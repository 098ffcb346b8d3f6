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
from habitd.trainer.packing import Path
from habitd.trainer.prompts import TokenPrompter


def drill(example: Example, prompter: TokenPrompter) -> list[Path]:
    """Each memory in the prompt is a verified answer too, and is trained where it stands.

    So one prompt's tokens teach the first answer with no memory, the second with one, and so on up
    to the task's own. No answer is in its own prompt.
    """
    paths: list[Path] = []
    for place, memory in enumerate(example.shown):
        paths += _episode(prompter, memory, example.shown[:place], (), retries=False)
    return paths + _episode(prompter, example.memory, example.shown, example.notes, retries=True)


def _episode(
    prompter: TokenPrompter,
    memory: Memory,
    shown: Sequence[Memory],
    notes: Sequence[Note],
    *,
    retries: bool,
) -> list[Path]:
    """Each call that led to the verified answer; then that, both at once and after errors."""
    calls, answer = memory.calls, prompter.completion(memory)
    moves = [
        (calls[:n], prompter.template.completion(step_text(step))) for n, step in enumerate(calls)
    ]
    moves = [*([] if memory.corrected else moves), (calls, answer)]
    # A right query that found no rows was a failed trial too, and would give the answer away.
    errors = [
        step for step in memory.steps if step.failed and Text(step_text(step)) != memory.answer
    ]
    if retries and errors:
        moves.append((tuple(s for s in memory.steps if s in errors or s in calls), answer))
    try:
        return [Path(prompter.encode(memory.input, shown, notes, past), to) for past, to in moves]
    except TooLarge:
        return []


class Curriculum:
    """What the parent adapter has not seen, and a share of older examples, lest it forget."""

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
