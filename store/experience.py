"""Tasks, and what their feedback teaches."""

import hashlib
import json
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

from habitd.store.events import Answer, Answered, Framing, Graded, Invention, Reply, Step
from habitd.store.wording import fold

HELD_OUT_SHARE = 0.15
HELD_OUT_MOST = 300


@dataclass(frozen=True)
class Task:
    seq: int
    agent: str
    id: str
    input: str
    key: str
    subject: str | None
    state: str
    reply: Reply | None
    unattended: bool
    steps: tuple[Step, ...]
    invention: Invention | None
    episode: Answered | None
    feedback: Graded | None
    comment: str | None
    reward: float | None
    reward_seq: int | None
    expected: Answer
    expected_seq: int | None
    graded_seq: int | None
    changed_seq: int
    framing: Framing | None = None


@dataclass(frozen=True)
class Memory:
    """A trajectory: an input with its verified answer. A learnt tool can make one to measure."""

    seq: int  # of the task that it comes from, or of that tool
    task: str
    input: str
    answer: Answer
    since: int = 0  # the event that verified it
    steps: tuple[Step, ...] = ()
    corrected: bool = False  # those steps led to another answer
    origin: str | None = None  # if a tool made it, the input that the tool was learnt from
    invention: Invention | None = None  # if the agent set itself the task

    @property
    def id(self) -> str:
        return f"m{self.seq}"

    @cached_property
    def draw(self) -> float:
        return draw(self.origin or self.input)

    @property
    def calls(self) -> tuple[Step, ...]:
        """The steps that are worth repeating: no action, if the answer had to be corrected."""
        sound = (step for step in self.steps if not step.trial and not step.failed)
        return tuple(step for step in sound if not (step.acts and self.corrected))

    @property
    def fingerprint(self) -> int:
        """Equal for equal answers."""
        return int(hashlib.sha256(json.dumps(self.answer).encode()).hexdigest()[:15], 16)


@dataclass(frozen=True)
class Lesson:
    """All that is known about one input."""

    memory: Memory | None = None
    rejected: tuple[Answer, ...] = ()


def lesson(tasks: Iterable[Task]) -> Lesson:
    """Replay the verdicts on tasks with the same input, oldest first, so that the latest wins."""
    memory: Memory | None = None
    rejected: list[Answer] = []
    verdicts = (verdict for task in tasks for verdict in _verdicts(task))
    for right, said in sorted(verdicts, key=lambda verdict: verdict[1].since):
        rejected = [answer for answer in rejected if answer != said.answer]
        if right:
            memory = said
        else:
            rejected.append(said.answer)
            if memory and memory.answer == said.answer:
                memory = None
    return Lesson(memory, tuple(rejected))


def _verdicts(task: Task) -> Iterator[tuple[bool, Memory]]:
    if any(step.withheld for step in task.steps):
        return  # or the agent would learn to say "done" without doing it
    # A reward judges what was served; for an imported example, the answer that it came with.
    served = task.episode.output if task.episode else None
    if task.state == "done" and not task.episode:
        served = task.expected
    memory = partial(Memory, task.seq, task.id, task.input, invention=task.invention)
    if task.reward_seq and task.reward is not None and task.reward != 0.5 and served is not None:
        yield task.reward > 0.5, memory(served, task.reward_seq, task.steps)
    if task.expected_seq:
        corrected = bool(task.steps) and served != task.expected
        yield True, memory(task.expected, task.expected_seq, task.steps, corrected)


def input_key(text: str) -> str:
    """Equal for inputs that differ only in spacing or Unicode form."""
    plain = " ".join(unicodedata.normalize("NFC", text).split())
    return hashlib.sha256(plain.encode()).hexdigest()[:32]


def draw(text: str) -> float:
    """A fixed number in [0, 1) that inputs share if they differ only in case or punctuation."""
    words = "".join(c for c in fold(text) if not unicodedata.category(c).startswith("P"))
    return int(input_key(words)[:12], 16) / 16**12


@dataclass(frozen=True)
class Blind:
    """Which inputs a recall must not see, nor anything that derives from them."""

    below: float = 0.0  # those that are held out
    own: float | None = None  # the draw of the task at hand

    def hides(self, draw: float) -> bool:
        return draw < self.below or draw == self.own


SEEING = Blind()


def held_out_share(graded_inputs: int) -> float:
    """Inputs whose draw is below this never train anything.

    It only falls as the count grows, so an input that has trained is never held out later.
    """
    return min(HELD_OUT_SHARE, HELD_OUT_MOST / max(graded_inputs, 1))
