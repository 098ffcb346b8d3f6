"""Values for a tool's arguments: from its schema, verified calls, results and a model's ideas."""

import random
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from pydantic import JsonValue

from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.json import parse_json
from habitd.daemon.text import unslug
from habitd.store.records import Call, Step
from habitd.store.wording import COMMON, words

LONGEST_VALUE, MOST_KEYS, MOST_VALUES = 40, 200, 50  # of what is taken from results; for each key
NUMBERS = (1, 2, 3, 5, 8, 10, 12, 15, 20, 25, 30, 40, 50, 75, 100, 120, 150, 500, 2000)
CARRIED = 0.8  # the chance of taking a value that an earlier step of the run has just given

_TYPES = {"string": (str,), "integer": (int,), "number": (int, float)}
_RANGE = re.compile(r"\b(?:between|from) (-?\d{1,9})\b[^.\d]*?\b(?:and|to) (-?\d{1,9})\b")


class Found(NamedTuple):
    """A value in a result, with the key that it stands under."""

    key: str
    value: str | int | float
    listed: bool  # as one of several


@dataclass(frozen=True)
class Argument:
    name: str
    schema: dict[str, Any]

    @classmethod
    def of(cls, name: str, schema: Any) -> "Argument":
        return cls(name, schema if isinstance(schema, dict) else {})

    @property
    def description(self) -> str:
        return str(self.schema.get("description", ""))

    @property
    def type(self) -> str:
        return str(self.schema.get("type", "string"))

    @property
    def item(self) -> "Argument | None":
        """What each of its values is, if it is a list."""
        items = Argument.of(self.name, self.schema.get("items")).schema
        listed = Argument(self.name, {"description": self.description} | items)
        return listed if self.type == "array" else None

    @cached_property
    def choices(self) -> Sequence[JsonValue]:
        """Its few possible values, or for a bounded number both ends and the middle."""
        if self.schema.get("enum") or self.type == "boolean":
            return self.schema.get("enum") or [True, False]
        said = _RANGE.search(self.description)
        low, high = map(int, said.groups()) if said else (None, None)
        low, high = self.schema.get("minimum", low), self.schema.get("maximum", high)
        if self.type not in ("integer", "number") or low is None or high is None:
            return []
        return [low, (low + high) // 2 if self.type == "integer" else (low + high) / 2, high]

    @cached_property
    def examples(self) -> Sequence[JsonValue]:
        """Those of the schema, or what the description gives as (this/that) or e.g. 'this'."""
        either = re.search(r"\((\w+(?:/\w+)+)\)", self.description)
        quoted = re.findall(r"""['"]([^'"]+)['"]""", self.description.partition("e.g.")[2])
        said: Sequence[JsonValue] = either[1].split("/") if either else quoted
        return self.schema.get("examples") or (said if self.type == "string" else [])

    def takes(self, value: object) -> bool:
        return type(value) in _TYPES.get(self.type, ())

    def mentions(self, key: str) -> tuple[bool, ...]:
        """For each word of a result's key, whether the name or the description has it."""
        return _shared(key, f"{unslug(self.name)} {self.description}")

    def given_by(self, step: Step) -> list[Found]:
        """The step's single results that are meant for this argument, less those it was given."""
        return [
            found
            for found in found_in(step)
            if not found.listed
            and self.takes(found.value)
            and all(self.mentions(found.key) or [False])
            and found.value not in step.call.arguments.values()
        ]


@lru_cache(maxsize=8192)
def _shared(key: str, text: str) -> tuple[bool, ...]:
    own = {word.removesuffix("s") for word in words(text)}
    return tuple(w.removesuffix("s") in own for w in words(unslug(key)) if w not in COMMON)


def found_in(step: Step) -> Iterator[Found]:
    """The strings and numbers in a result that is JSON, or else the items of a list."""
    if step.failed or step.result in (None, "done"):
        return
    result: JsonValue = [*re.split(r"[\n,;|]", step.result or "")]
    with suppress(Invalid):
        result = parse_json(step.result or "")
    waiting: list[tuple[str, JsonValue, bool]] = [(step.call.tool, result, False)]
    while waiting:
        key, value, listed = waiting.pop()
        if isinstance(value, dict):
            waiting += ((inner, one, listed) for inner, one in value.items())
        elif isinstance(value, list):
            waiting += ((key, one, True) for one in value)
        elif isinstance(value, str):
            if 0 < len(value := value.strip(" -*\t")) <= LONGEST_VALUE:
                yield Found(key, value, listed)
        elif value is not None and not isinstance(value, bool):
            yield Found(key, value, listed)


class Values:
    def __init__(self, verified: Iterable[Call], rng: random.Random) -> None:
        self._rng, self._verified = rng, defaultdict[str, list[JsonValue]](list)
        self._observed: dict[str, dict[str | int | float, None]] = {}
        self._suggested: dict[tuple[str, str], Sequence[JsonValue]] = {}
        for call in verified:
            for name, value in call.arguments.items():
                self._verified[name].append(value)

    def observe(self, step: Step) -> None:
        """Keeps the values in a result: what one tool lists, another may take."""
        for key, value, _ in found_in(step):
            computed = isinstance(value, float) and value != round(value, 2)  # nobody asks for it
            if not computed and (key in self._observed or len(self._observed) < MOST_KEYS):
                kept = self._observed.setdefault(key, {})
                kept |= {value: None} if len(kept) < MOST_VALUES else {}

    def suggest(self, argument: Argument, values: Sequence[str]) -> None:
        self._suggested[argument.name, argument.description] = values

    def lacks(self, argument: Argument) -> bool:
        """Whether it is a text for which nothing is stated, seen or suggested."""
        asked = (argument.name, argument.description) in self._suggested
        known = asked or self.stated(argument) or self._related(argument)
        return argument.type == "string" and not known

    def stated(self, argument: Argument) -> Sequence[JsonValue]:
        verified = self._verified[argument.name]
        return argument.schema.get("enum") or verified or argument.examples or argument.choices

    def draw(self, argument: Argument, earlier: Sequence[Step] = ()) -> JsonValue:
        """A likely value after the run's `earlier` steps, or None if there is none."""
        rng = self._rng
        if stated := self.stated(argument):
            return rng.choice(stated)
        if item := argument.item:
            if item.choices and rng.random() < 0.5:
                return [*item.choices]
            drawn = [self.draw(item) for _ in range(rng.randint(1, 3))]
            return [v for n, v in enumerate(drawn) if v is not None and v not in drawn[:n]] or None
        given = [found.value for step in earlier for found in argument.given_by(step)]
        if given and rng.random() < CARRIED:
            return given[-1]
        related = self._related(argument)
        if argument.type in ("integer", "number"):
            return rng.choice(related if related and rng.random() < 0.5 else NUMBERS)
        anything = [v for seen in self._observed.values() for v in seen if argument.takes(v)]
        pool = related or self._suggested.get((argument.name, argument.description)) or anything
        return rng.choice(pool) if pool else None

    def _related(self, argument: Argument) -> Sequence[JsonValue]:
        """What was seen under a key that the argument mentions; for a number, in its name."""
        named = argument if argument.type == "string" else Argument(argument.name, {})
        seen = (values for key, values in self._observed.items() if any(named.mentions(key)))
        return [value for values in seen for value in values if argument.takes(value)]
