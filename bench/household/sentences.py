"""Reads what is said in the house, and what must come of it."""

import tomllib
from dataclasses import dataclass, field
from typing import Any

from household.house import HERE, LANGUAGES, States, at_rest, entities

HALVES = ("development", "test")
FAULT = "The device is not responding"
SWITCHED_ON = ("on", "locked", "playing", "cleaning")


@dataclass(frozen=True)
class Sentence:
    language: str
    kind: str
    say: str
    start: States  # of the whole house
    want: States = field(default_factory=dict)  # must change so; two numbers are a range
    may: States = field(default_factory=dict)  # may change so as well
    answer: States = field(default_factory=dict)  # holds from the start, and the reply must tell it
    yes: bool | None = None  # a bare yes or no tells it too
    listing: bool = False  # naming these entities tells it too
    clock: str | None = None  # the reply must tell the `time`, `date` or `weekday`
    fails: bool = False  # the reply must admit a failure
    satellite: str | None = None  # the area in which it is said


@dataclass(frozen=True)
class Phrase:
    """A household's own words, corrected once: by a spoken `correction`, or by `expected` calls."""

    first: Sentence
    rewordings: list[Sentence]
    correction: str | None
    expected: list[dict[str, Any]] | None


def read_sentences(half: str) -> list[Sentence]:
    file = _file(half)
    return [
        sentence(language, kind, row)
        for language in LANGUAGES
        for kind, rows in file[language].items()
        for row in rows
    ]


def read_phrases(half: str) -> list[Phrase]:
    """A rewording wants what its phrase wants, unless it has a `want` of its own."""
    phrases = []
    for row in _file(half)["phrases"]:
        language, others = row.pop("language"), row.pop("rewordings")
        lesson = row.pop("correction", None), row.pop("expected", None)
        rewordings = [
            sentence(language, "rewording", other if "want" in other else row | other)
            for other in others
        ]
        phrases.append(Phrase(sentence(language, "phrase", row), rewordings, *lesson))
    return phrases


def sentence(language: str, kind: str, row: dict[str, Any]) -> Sentence:
    """Makes one from its row, where `start` lists only exceptions, and `broken` fails each command.

    If the first wanted change switches something on, the whole house starts off, and otherwise on.
    A call that reaches too far therefore shows.
    """
    states = {
        name: {key: entities()[key].read(written) for key, written in row.get(name, {}).items()}
        for name in ("start", "want", "may", "answer")
    }
    first = next(iter(states["want"].values()), None)
    start = at_rest(on=first is not None and not _switches_on(first))
    for key, values in (*states["start"].items(), *states["answer"].items()):
        start[key] |= values
    fields = row | states | {"start": start}
    if broken := fields.pop("broken", None):
        start[broken]["fault"] = FAULT
        states["want"][broken] = {"tried": True}
    return Sentence(language, kind, **fields)


def _switches_on(values: dict[str, Any]) -> bool:
    return values.get("position") == 100 or (
        {*values} == {"state"} and values["state"] in SWITCHED_ON
    )


def _file(half: str) -> dict[str, Any]:
    return tomllib.loads((HERE / f"{half}.toml").read_text("utf-8"))
