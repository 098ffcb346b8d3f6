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
from habitd.daemon.rules.conditions import Checker
from habitd.daemon.rules.reading import arguments, choices, clauses, correction, wording
from habitd.daemon.rules.reading.case import Case
from habitd.daemon.rules.reading.sentences import Sentence
from habitd.daemon.rules.terms import has_term
from habitd.store.rules import (
    Choose,
    Condition,
    Define,
    Effect,
    Exclude,
    Include,
    Meaning,
    Rule,
    Words,
    described,
)
from habitd.store.secrets import placeholder_in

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
    sentences, case = Sentence.all_of(comment), case.of_one_call()
    found = {one: _rules(one, case) if one.is_general else [] for one in sentences}
    rules = [_anchored(rule, case) for own in found.values() for rule in own]
    rest = [one.spelt(one.masked, '"') + "." for one in sentences if one.gist and not found[one]]
    if case.expected and not (rules and _agree(rules, case)):
        rules, rest = _by_correction([one for one in sentences if one.is_general], case), []
    if not 0 < len(rules) <= MOST_RULES or placeholder_in(described(rules)):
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
    with suppress(Invalid, ValidationError):  # such as a label with no condition
        if found := _effects(sentence, case):
            return _combined(found[0], clauses.read(found[1], sentence, case), case)
    return []


def _by_correction(sentences: list[Sentence], case: Case) -> list[Rule]:
    with suppress(Invalid, ValidationError):
        if sentences:
            whole = Sentence(". ".join(one.gist for one in sentences), sentences[0].quotes)
            asked = correction.effects_of(whole, case)
            rules = _combined(asked, correction.conditions_of(whole, asked, case), case)
            return rules if _agree(rules, case) else []
    return []


def _combined(asked: list[Effect], alternatives: clauses.Alternatives, case: Case) -> list[Rule]:
    asked = [_in_place_of_the_wrong(one, case) for one in asked]
    for effect in asked:
        effects.check(effect, case.format)
    return [Rule(when=(*when,), then=effect) for when in alternatives for effect in asked]


def _anchored(rule: Rule, case: Case) -> Rule:
    """A subject such as "wifi problems" is also found by its words that the input has: "wifi"."""

    def anchored(one: Condition) -> Condition:
        if not isinstance(one, Meaning) or one.negated:
            return one
        shared = [words for term in one.or_words for words in correction.shared_words(term, case)]
        own = shared[0].any if len(shared) == 1 else ()
        return one.model_copy(update={"or_words": (*dict.fromkeys((*one.or_words, *own)),)})

    return rule.model_copy(update={"when": (*map(anchored, rule.when),)})


def _agree(rules: list[Rule], case: Case) -> bool:
    """Whether the rules fit the correction, if every meaning is taken to hold for its input.

    None may undo it, and if any would bring it about, one of those must hold.
    """
    assert case.expected
    checker, expected = Checker(None, lambda: case.today), case.expected

    def holds(rule: Rule) -> bool:
        plain = tuple(one for one in rule.when if not isinstance(one, Meaning))
        return checker.holds(rule.model_copy(update={"when": plain}), case.input)

    def undoes(effect: Effect) -> bool:
        if isinstance(effect, Include | Exclude):
            had, has = (has_term(str(one or ""), effect.text) for one in (case.wrong, expected))
            return had != has and has == isinstance(effect, Exclude)
        return effects.applied([effect], case.input, expected, case.format) != expected

    meant = [rule for rule in rules if effects.shows(rule.then, expected, case.format)]
    if any(holds(rule) and undoes(rule.then) for rule in rules):
        return False
    return not meant or any(map(holds, meant))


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
