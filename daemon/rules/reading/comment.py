"""Reads a comment as rules. What it cannot read stays a tip."""

import re
from contextlib import suppress
from dataclasses import dataclass

from pydantic import TypeAdapter, ValidationError

from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.definitions import define
from habitd.daemon.outputs.label import LabelFormat
from habitd.daemon.outputs.sql import SqlFormat
from habitd.daemon.rules import effects
from habitd.daemon.rules.reading import arguments, choices, clauses, wording
from habitd.daemon.rules.reading.case import Case
from habitd.daemon.rules.reading.sentences import Sentence
from habitd.store.rules import Choose, Define, Effect, Meaning, Rule, Words

LONGEST = 1000  # characters of a comment that is read
MOST_RULES = 16  # of one note

RULES = TypeAdapter(tuple[Rule, ...])


@dataclass(frozen=True)
class Reading:
    rules: tuple[Rule, ...] = ()
    rest: str | None = None  # the sentences that gave no rule, if others did


def read(comment: str, case: Case) -> Reading:
    if len(comment) > LONGEST:
        return Reading()
    if isinstance(case.format, SqlFormat):
        return Reading(_definitions(comment, case.format, case))
    rules, rest = list[Rule](), list[str]()
    for sentence in Sentence.all_of(comment):
        found: list[Rule] = []
        with suppress(Invalid, ValidationError):  # such as a label with no condition
            found = _rules(sentence, case)
        rules += found
        rest += [] if found or not sentence.gist else [sentence.spelt(sentence.masked, '"') + "."]
    if not 0 < len(rules) <= MOST_RULES:
        return Reading()
    return Reading((*rules,), " ".join(rest) or None)


def from_json(text: str, case: Case) -> tuple[Rule, ...]:
    """Reads a rule, or a list of them, as `memory show --json` writes it. Raises Invalid."""
    try:
        rules = RULES.validate_json(text if text.lstrip().startswith("[") else f"[{text}]")
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"][1:]))
        raise Invalid(f"it is no rule: {place + ': ' if place else ''}{fault['msg']}") from None
    if not 0 < len(rules) <= MOST_RULES:
        raise Invalid(f"a note holds 1 to {MOST_RULES} rules")
    for rule in rules:
        effects.check(rule.then, case.format)
        if not case.judges_meaning and any(isinstance(one, Meaning) for one in rule.when):
            raise Invalid("a meaning needs a model, and `model.entailment` names none")
    return rules


def is_json(text: str) -> bool:
    return bool(re.match(r'\s*\[?\s*\{\s*"(?:when|then)"', text))


def _rules(sentence: Sentence, case: Case) -> list[Rule]:
    if not (found := _effects(sentence, case)):
        return []
    asked, clause = [_in_place_of_the_wrong(one, case) for one in found[0]], found[1]
    for effect in asked:
        effects.check(effect, case.format)
    alternatives = clauses.read(clause, sentence, case)
    return [Rule(when=(*when,), then=effect) for when in alternatives for effect in asked]


def _in_place_of_the_wrong(effect: Effect, case: Case) -> Effect:
    """A wrong call with the right values was well understood, so only its like are redirected."""
    if not (isinstance(effect, Choose) and case.wrong and case.expected):
        return effect
    (tool, given), (right, wanted) = map(effects.arguments_of, (case.wrong, case.expected))
    shared = any(wanted.get(name) == value for name, value in given.items())
    return effect.model_copy(update={"instead_of": tool}) if shared and tool != right else effect


def _effects(sentence: Sentence, case: Case) -> tuple[list[Effect], str] | None:
    """What the sentence asks for, and the clause that says when."""
    format, gist = case.format, sentence.gist
    if effects.is_prose(format):
        return wording.find(gist, sentence, case)
    expected = format.choice(case.expected) if case.expected and format.has_classes else None
    names = {*format.descriptions(), *case.labels, *filter(None, [expected])}
    if isinstance(format, LabelFormat):
        chosen = choices.find(gist, sentence, names, expected)
        return ([Choose(name=chosen[0])], chosen[1]) if chosen else None
    # A tool such as `order` or `call` is also a plain word, so only its exact name is taken for it.
    spelt = sentence.spelt(gist)
    exact = [name for name in names if re.search(r"[_.]|\B[A-Z]", name) and name in spelt]
    chosen, valued = choices.find(gist, sentence, exact, None), arguments.find(gist, sentence, case)
    if chosen and not (valued and Choose(name=chosen[0]) in valued[0] and valued[0][1:]):
        return [Choose(name=chosen[0])], chosen[1]
    return valued


def _definitions(comment: str, format: SqlFormat, case: Case) -> tuple[Rule, ...]:
    wrong, right = (str(one) if one else None for one in (case.wrong, case.expected))
    return tuple(
        Rule(when=(Words(any=one.terms),), then=Define(definition=one))
        for one in define(comment, case.input, wrong, right, format)
    )
