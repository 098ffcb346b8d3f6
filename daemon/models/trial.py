"""The task of the tiny cycle in `doctor --gpu`, and what its trainer reports."""

from collections.abc import Sequence

from habitd.daemon.models.base import Generation, Prompt, Request, TokenRequest
from habitd.daemon.models.local import encode
from habitd.daemon.models.template import ChatTemplate
from habitd.store.errors import HabitError
from habitd.store.records import Record

TRAINER_STEPS = ("kernel", "convert", "train", "sample")
LESSONS = {"apple": "north", "hammer": "south", "salmon": "west", "violin": "east"}


class StepResult(Record):
    """One line of the trainer's output. The first that is not `ok` is the last."""

    ok: bool
    found: str


def requests(template: ChatTemplate, adapter: str | None = None) -> list[TokenRequest]:
    """One for each lesson. The grammar admits any word, so a right answer is no accident."""
    asked = (
        Request(
            agent="doctor", prompt=prompt, start="/[a-z]+/", rules="", max_tokens=8, adapter=adapter
        )
        for prompt in (Prompt("", (), word) for word in LESSONS)
    )
    return [encode(template, request) for request in asked]


def grade(template: ChatTemplate, generations: Sequence[Generation]) -> None:
    """Raises HabitError unless each is its lesson's answer."""
    for (word, right), generation in zip(LESSONS.items(), generations, strict=True):
        if (said := template.read(generation.tokens)) != right:
            raise HabitError(f"it was taught {right!r} for {word!r}, and says {said!r}")
