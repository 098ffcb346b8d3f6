"""Whether a rule's conditions hold for an input."""

import datetime
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from habitd.daemon.fields import fields_of, name_key
from habitd.daemon.models.entailment import Entailment
from habitd.daemon.rules.dates import dates
from habitd.daemon.rules.quantities import Quantity, in_digits, in_unit, measure, quantities
from habitd.daemon.rules.terms import has_term
from habitd.store.errors import HabitError
from habitd.store.rules import Condition, Date, Meaning, Number, Rule, Words
from habitd.store.wording import length

ENTAILED = 0.5  # the probability from which a meaning holds
COMPARE: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    ">=": operator.ge,
    ">": operator.gt,
}


@dataclass(frozen=True)
class Checker:
    """Its methods block, and raise HabitError if a meaning cannot be judged."""

    entailment: Entailment | None
    today: Callable[[], datetime.date] = datetime.date.today

    def holds(self, rule: Rule, input: str) -> bool:
        cheapest_first = sorted(rule.when, key=lambda one: isinstance(one, Meaning))
        return all(self._is_met(one, input) != one.negated for one in cheapest_first)

    def day(self, condition: Date) -> datetime.date:
        value = condition.value
        return self.today() + datetime.timedelta(value) if isinstance(value, int) else value

    def _is_met(self, condition: Condition, input: str) -> bool:
        """But for `negated`. An input that lacks the field does not meet it."""
        field = condition.field
        if not (text := fields_of(input).get(name_key(field), "") if field else input):
            return False
        match condition:
            case Words():
                return any(has_term(text, term) for term in condition.any)
            case Number():
                compare = COMPARE[condition.op]
                return any(compare(one, condition.value) for one in _values(condition, text))
            case Date():
                compare, day = COMPARE[condition.op], self.day(condition)
                return any(compare(one.date, day) for one in _dates(text, self.today()))
            case Meaning():
                if any(has_term(text, term) for term in condition.or_words):
                    return True
                if not self.entailment:
                    raise HabitError("a meaning needs a model, and `model.entailment` names none")
                return self.entailment.probability(_prose(text), condition.statement) >= ENTAILED


def _prose(text: str) -> str:
    """Of an input with fields, those that are sentences: the others mislead the model."""
    return "\n".join(one for one in fields_of(text).values() if length(one) > 2) or text


def _values(condition: Number, text: str) -> list[float]:
    """A field's one number is in the rule's unit, unless it has a unit of its own."""
    found = _quantities(text, ids=bool(condition.field))
    if condition.field and len(found) == 1 and not (condition.unit and measure(found[0].unit)):
        return [found[0].value]
    return [value for _, value in in_unit(found, condition.unit)]


_dates = lru_cache(maxsize=256)(dates)


@lru_cache(maxsize=256)
def _quantities(text: str, *, ids: bool) -> list[Quantity]:
    return quantities(in_digits(text), ids=ids)
