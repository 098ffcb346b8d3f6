"""Which example comes next, and what it is shown."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from habitd.daemon.agent.job import Example
from habitd.daemon.agent.prompt import Prompter
from habitd.store.experience import Memory
from habitd.trainer.packing import Path


@dataclass(frozen=True)
class Drill:
    """A task with the memories that serving would show it."""

    task: Memory
    shown: tuple[Memory, ...]

    def paths(self, prompter: Prompter) -> list[Path]:
        """Each memory in the prompt is a verified answer too, and is trained where it stands.

        So one prompt's tokens teach the first answer with no memory, the second with one, and
        so on up to the task's own. No answer is in its own prompt.
        """
        chain = (*self.shown, self.task)
        return [
            Path(prompter.prompt(memory.input, chain[:place]), prompter.completion(memory))
            for place, memory in enumerate(chain)
        ]


class Curriculum:
    def __init__(self, examples: Sequence[Example], prompter: Prompter, rng: random.Random) -> None:
        self._examples, self._prompter, self._rng = examples, prompter, rng
        self._seen: Counter[int] = Counter()

    @property
    def passes(self) -> float:
        return self._seen.total() / len(self._examples)

    @property
    def covered(self) -> int:
        return len(self._seen)

    def next(self) -> Drill:
        """The example that has been trained least, as a task or as a memory."""
        pool = self._rng.sample(self._examples, min(len(self._examples), 256))
        example = min(pool, key=lambda example: self._seen[example.memory.seq])
        near = [self._examples[place].memory for place in example.neighbours]
        shown = self._prompter.pick(example.memory.input, near)
        self._seen.update(memory.seq for memory in (*shown, example.memory))
        return Drill(example.memory, tuple(shown))
