"""An owner's rule: conditions on a task's input, and an effect on its answer. It is only data."""

import datetime
import json
from collections.abc import Hashable, Iterable
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import Field, JsonValue, StringConstraints, model_validator

from habitd.store.definitions import Definition
from habitd.store.records import Record
from habitd.store.wording import plain

Comparison: TypeAlias = Literal["<", "<=", "=", ">=", ">"]
Phrase: TypeAlias = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=300)
]
MONEY = "money"  # as a unit: any currency

_SIZES = {"<": "under", "<=": "at most", "=": "exactly", ">=": "at least", ">": "over"}
_TIMES = {"<": "before", "<=": "no later than", "=": "on", ">=": "no earlier than", ">": "after"}


def _quoted(value: JsonValue) -> str:
    return json.dumps(value, ensure_ascii=False)


class _Condition(Record):
    field: Phrase | None = None  # of the input; by default, all of its text
    negated: bool = False

    def _has(self, what: str) -> str:
        where = f"the field {_quoted(self.field)}" if self.field else "the input"
        return f"{where} {'does not have' if self.negated else 'has'} {what}"


class Words(_Condition):
    kind: Literal["words"] = "words"
    any: Annotated[tuple[Phrase, ...], Field(min_length=1)]

    def __str__(self) -> str:
        return self._has(" or ".join(map(_quoted, self.any)))


class Number(_Condition):
    kind: Literal["number"] = "number"
    op: Comparison
    value: Annotated[float, Field(allow_inf_nan=False)]
    unit: Phrase | None = None  # MONEY, a currency, a measure such as "kg", or what is counted

    def __str__(self) -> str:
        what, unit = ("an amount", "") if self.unit == MONEY else ("a number", self.unit or "")
        return self._has(f"{what} {_SIZES[self.op]} {self.value:.15g} {unit}".strip())


class Date(_Condition):
    kind: Literal["date"] = "date"
    op: Comparison
    value: datetime.date | Annotated[int, Field(ge=-36_500, le=36_500)]  # or days from today

    def __str__(self) -> str:
        day = str(self.value)
        if isinstance(self.value, int):
            day = f"today {self.value:+} days" if self.value else "today"
        return self._has(f"a date {_TIMES[self.op]} {day}")


class Meaning(_Condition):
    kind: Literal["meaning"] = "meaning"
    statement: Phrase
    or_words: tuple[Phrase, ...] = ()  # with any of these, no model is asked

    def __str__(self) -> str:
        words = "".join(f" or {_quoted(one)}" for one in self.or_words)
        return self._has(f"the meaning {_quoted(self.statement)}{words}")


class Choose(Record):
    kind: Literal["choose"] = "choose"
    name: Phrase  # a label or a tool
    instead_of: Phrase | None = None  # only where the answer would be this one

    @property
    def slot(self) -> Hashable:
        return self.kind

    def __str__(self) -> str:
        other = f" in place of {_quoted(self.instead_of)}" if self.instead_of else ""
        return f"choose {_quoted(self.name)}{other}"


class Argument(Record):
    """Of a call, or a key of a JSON object."""

    kind: Literal["argument"] = "argument"
    name: Phrase
    value: JsonValue = None
    default: bool = False  # only if the input gives none
    tool: Phrase | None = None  # by default, each that takes the argument

    @property
    def slot(self) -> Hashable:
        return self.kind, self.name, self.default, self.tool

    def __str__(self) -> str:
        of = f" of {_quoted(self.tool)}" if self.tool else ""
        unless = " unless the input gives one" if self.default else ""
        return f"set {_quoted(self.name)}{of} to {_quoted(self.value)}{unless}"


class Include(Record):
    kind: Literal["include"] = "include"
    text: Phrase
    place: Literal["start", "end", "anywhere"] = "anywhere"

    @property
    def slot(self) -> Hashable:
        return ("words", plain(self.text)) if self.place == "anywhere" else self.place

    def __str__(self) -> str:
        verb = "write" if self.place == "anywhere" else f"{self.place} with"
        return f"{verb} {_quoted(self.text)}"


class Exclude(Record):
    kind: Literal["exclude"] = "exclude"
    text: Phrase
    instead: Phrase | None = None

    @property
    def slot(self) -> Hashable:
        return "words", plain(self.text)

    def __str__(self) -> str:
        if self.instead:
            return f"write {_quoted(self.instead)} in place of {_quoted(self.text)}"
        return f"never write {_quoted(self.text)}"


class Define(Record):
    kind: Literal["define"] = "define"
    definition: Definition

    @property
    def slot(self) -> Hashable:
        return self.kind, frozenset(map(plain, self.definition.terms))

    def __str__(self) -> str:
        return f"use the definition: {self.definition}"


Condition: TypeAlias = Annotated[Words | Number | Date | Meaning, Field(discriminator="kind")]
Effect: TypeAlias = Annotated[
    Choose | Argument | Include | Exclude | Define, Field(discriminator="kind")
]


class Rule(Record):
    when: Annotated[tuple[Condition, ...], Field(max_length=8)] = ()  # all must hold
    then: Effect

    @model_validator(mode="after")
    def _leaves_a_choice(self) -> Self:
        if isinstance(self.then, Choose) and not self.when:
            raise ValueError("a rule that chooses a label or a tool needs a condition")
        return self

    def __str__(self) -> str:
        when = f"If {' and '.join(map(str, self.when))}" if self.when else "Always"
        return f"{when}: {self.then}"

    @property
    def choice(self) -> str | None:
        """The label or tool that it names."""
        match self.then:
            case Choose(name=name) | Argument(tool=str(name)):
                return name
        return None

    def renamed(self, old: str, new: str) -> Self:
        keys = ("name", "instead_of") if isinstance(self.then, Choose) else ("tool",)
        changes = {key: new for key in keys if getattr(self.then, key, None) == old}
        return self.model_copy(update={"then": self.then.model_copy(update=changes)})

    def replaces(self, older: "Rule") -> bool:
        """Whether it gives the same case another effect, or the same effect another limit."""
        if self.then.slot != older.then.slot:
            return False
        moved = self.then == older.then and _cases(self, limits=False) == _cases(
            older, limits=False
        )
        return moved or _cases(self, limits=True) == _cases(older, limits=True)


def _cases(rule: Rule, *, limits: bool) -> set[str]:
    def case(one: Condition) -> str:
        if not limits and isinstance(one, Number | Date) and one.op != "=":
            return repr((one.op[0], one.model_dump(exclude={"op", "value"})))
        return plain(str(one))

    return {*map(case, rule.when)}


def described(rules: Iterable[Rule]) -> str:
    return "; ".join(map(str, rules))
