"""Finds rules that explain a verified answer, and weighs them on the other verified answers.

N is the axis of examples, and C that of conditions.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from habitd.daemon.fields import fields_of
from habitd.daemon.outputs.base import Invalid, OutputFormat
from habitd.daemon.outputs.tool_calls import has_several
from habitd.daemon.rules import effects
from habitd.daemon.rules.conditions import Checker
from habitd.daemon.rules.quantities import Quantity, in_digits, in_unit, measure, quantities
from habitd.daemon.rules.terms import FUNCTION_WORDS, has_term
from habitd.store.experience import Memory
from habitd.store.outputs import Output
from habitd.store.rules import Argument, Choose, Condition, Number, Rule, Words
from habitd.store.secrets import placeholder_in
from habitd.store.wording import words

RELIABLE = 0.95  # how often a true rule is taken to agree with feedback
CONDITION_COST, LEAST_EVIDENCE = 4.0, 1.5  # nats; each condition is the best of many
FEWEST, LEAST_PRECISION = 3, 0.85  # other examples that obey a rule, and their share where it holds
MOST_WORDS, MOST_UNITS, LONGEST_WORD = 150, 4, 40  # that conditions are made of

Mask = NDArray[np.bool_]
Counts = NDArray[np.float64]


@dataclass(frozen=True)
class Finding:
    rule: Rule
    evidence: float


def evidence(obeying: Counts, holding: Counts, usual: float, conditions: int) -> Counts:
    """The log-odds that a rule, and not its effect's usual share, explains where it holds.

    Minus infinity if too few examples obey it.
    """
    nats = obeying * math.log(RELIABLE / usual) - CONDITION_COST * conditions
    nats += (holding - obeying) * math.log((1 - RELIABLE) / (1 - usual))
    sound = (obeying >= FEWEST) & (obeying >= LEAST_PRECISION * holding) & (nats >= LEAST_EVIDENCE)
    return np.where(sound & (usual < LEAST_PRECISION), nats, -math.inf)


def missed_effects(
    task: Memory, wrong: Output | None, format: OutputFormat
) -> Iterator[Choose | Argument]:
    """What would mend the wrong answer: the right choice, or a value that the input lacks."""
    if has_several(task.answer) or has_several(wrong):
        return
    if format.has_classes and not (wrong and format.choice(wrong) == format.choice(task.answer)):
        with suppress(ValueError):  # a name that no rule can hold
            yield Choose(name=format.choice(task.answer))
    elif wrong:
        (tool, right), given = effects.arguments_of(task.answer), effects.arguments_of(wrong)[1]
        for name, value in right.items():
            plain = isinstance(value, str | int | float)
            if plain and given.get(name) != value and not has_term(task.input, str(value)):
                with suppress(ValueError):
                    yield Argument(name=name, value=value, tool=tool or None)


class Inducer:
    """Its methods block. `examples` must not be held out."""

    def __init__(self, examples: Sequence[Memory], format: OutputFormat, checker: Checker) -> None:
        self._examples, self._format, self._checker = examples, format, checker
        self._having: dict[tuple[str | None, str], Mask] = {}
        self._numbers: dict[str | None, list[list[Quantity]]] = {}

    def findings(self, task: Memory, effect: Choose | Argument) -> list[Finding]:
        """Three views: the best supported rule, the most exact one, and the best simple one."""
        try:
            effects.check(effect, self._format)
        except Invalid:
            return []
        if not (pairs := [*self._met(task.input)]):
            return []
        leading, pairs = len(pairs), [*pairs, *self._exceptions(task.input)]
        judging_N, obeying_N = self._sides(task, effect)
        holds_CN = np.array([mask & judging_N for _, mask in pairs], np.float64)
        # The diagonal has each condition alone.
        holding_CC = holds_CN[:leading] @ holds_CN.T
        obeying_CC = (holds_CN[:leading] * obeying_N) @ holds_CN.T
        alone_CC, usual = np.eye(leading, len(pairs), dtype=bool), _share(obeying_N, judging_N)
        nats_CC = np.where(alone_CC, *(evidence(obeying_CC, holding_CC, usual, n) for n in (1, 2)))
        exact_CC = np.where(obeying_CC == holding_CC, nats_CC, -math.inf)
        found = []
        for view_CC in (nats_CC, exact_CC, np.where(alone_CC, nats_CC, -math.inf)):
            view_CC = view_CC if view_CC.max() > -math.inf else nats_CC
            if view_CC.max() > -math.inf:
                places = dict.fromkeys(_best(view_CC))
                rule = Rule(when=tuple(pairs[place][0] for place in places), then=effect)
                found.append(self.weigh(task, rule))
        return [*filter(None, found)]

    def weigh(self, task: Memory, rule: Rule) -> Finding | None:
        """None unless the rule holds for the task, agrees with it, and is borne out by others."""
        effect, holds = rule.then, self._checker.holds
        if not (isinstance(effect, Choose | Argument) and rule.when and holds(rule, task.input)):
            return None
        if not effects.shows(effect, task.answer, self._format) or placeholder_in(str(rule)):
            return None
        judging_N, obeying_N = self._sides(task, effect)
        holds_N = judging_N & np.array([holds(rule, one.input) for one in self._examples], bool)
        obeying, holding = (np.array(float(mask.sum())) for mask in (holds_N & obeying_N, holds_N))
        nats = float(evidence(obeying, holding, _share(obeying_N, judging_N), len(rule.when)))
        return Finding(rule, nats) if nats > -math.inf else None

    def _sides(self, task: Memory, effect: Choose | Argument) -> tuple[Mask, Mask]:
        """The other examples that the effect could apply to, and those that have it."""
        tool = effect.tool if isinstance(effect, Argument) else None
        judging = [
            one.draw != task.draw and tool in (None, effects.arguments_of(one.answer)[0])
            for one in self._examples
        ]
        obeying = [effects.shows(effect, one.answer, self._format) for one in self._examples]
        return np.array(judging, bool), np.array(obeying, bool) & np.array(judging, bool)

    def _met(self, input: str) -> Iterator[tuple[Condition, Mask]]:
        """The conditions that the input meets, each with the examples that meet it too."""
        terms = [(field, word) for field, text in _parts(input) for word in _terms(text)]
        shared = (term for term in terms if self._commonness[term] >= FEWEST)
        for field, word in [*shared][:MOST_WORDS]:
            yield Words(any=(word,), field=field), self._has(field, word)
        numbers = {
            (field, _unit(one)): one.value
            for field, text in _parts(input)
            for one in _quantities(text, field)
        }
        for (field, unit), value in [*numbers.items()][:MOST_UNITS]:
            yield from self._limits(field, unit, value)

    def _exceptions(self, input: str) -> Iterator[tuple[Condition, Mask]]:
        """Common words that the input lacks."""
        for (field, word), count in self._commonness.most_common(MOST_WORDS):
            if count > 1 and not has_term(_part(input, field), word):
                yield Words(any=(word,), field=field, negated=True), ~self._has(field, word)

    def _limits(
        self, field: str | None, unit: str | None, own: float
    ) -> Iterator[tuple[Condition, Mask]]:
        """A limit in each gap between the examples' numbers, with `own` on its inside."""
        if field not in self._numbers:
            texts = (_part(one.input, field) for one in self._examples)
            self._numbers[field] = [_quantities(text, field) for text in texts]
        values = [[value for _, value in in_unit(one, unit)] for one in self._numbers[field]]
        most_N = np.array([max(one, default=-math.inf) for one in values])
        least_N = np.array([min(one, default=math.inf) for one in values])
        for low, high in pairwise(sorted({own, *most_N[np.isfinite(most_N)].tolist()})):
            limit = round_between(low, high)
            if own >= high:
                yield Number(op=">", value=limit, unit=unit, field=field), most_N > limit
            else:
                yield Number(op="<=", value=limit, unit=unit, field=field), least_N <= limit

    def _has(self, field: str | None, word: str) -> Mask:
        if (field, word) not in self._having:
            having = [has_term(_part(one.input, field), word) for one in self._examples]
            self._having[field, word] = np.array(having, bool)
        return self._having[field, word]

    @cached_property
    def _commonness(self) -> Counter[tuple[str | None, str]]:
        """In how many examples each word is, by field."""
        counts = Counter[tuple[str | None, str]]()
        for one in self._examples:
            counts.update(
                (field, word) for field, text in _parts(one.input) for word in _terms(text)
            )
        return counts


def round_between(low: float, high: float) -> float:
    """The roundest number from `low` up to, but not including, `high`; of those, the middlemost."""
    for digits in range(-math.ceil(math.log10(max(abs(low), abs(high)))), 10):
        for near in (round((low + high) / 2, digits), round(low, digits)):
            if low <= near < high:
                return near
    return low


def _best(nats_CC: Counts) -> tuple[int, int]:
    """The row and the column of the highest. Of limits that tie, it takes the middle one."""
    row = int(nats_CC.max(axis=1).argmax())
    ties = np.flatnonzero(nats_CC[row] == nats_CC.max())
    return row, int(ties[len(ties) // 2])


def _share(obeying_N: Mask, judging_N: Mask) -> float:
    return float((obeying_N.sum() + 1) / (judging_N.sum() + 2))


def _parts(input: str) -> Sequence[tuple[str | None, str]]:
    """Each field with its text, or else the whole input."""
    return [*fields_of(input).items()] if fields_of(input) else [(None, input)]


def _part(input: str, field: str | None) -> str:
    return fields_of(input).get(field, "") if field else input


def _terms(text: str) -> list[str]:
    said = (word for word in words(text) if len(word) <= LONGEST_WORD and not word.isdigit())
    return [*dict.fromkeys(word for word in said if word not in FUNCTION_WORDS)]


def _quantities(text: str, field: str | None) -> list[Quantity]:
    found = quantities(in_digits(text), ids=bool(field))
    return [one for one in found if math.isfinite(one.value)]


def _unit(quantity: Quantity) -> str | None:
    """A number's measure or what it counts. Any other word after it is none."""
    unit = quantity.unit
    counted = unit.casefold() not in FUNCTION_WORDS and len(unit) <= LONGEST_WORD
    return unit if unit and (measure(unit) or counted) else None
