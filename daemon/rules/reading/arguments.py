"""Finds the arguments' values and defaults that a sentence asks for, and the tool they go with."""

import re
from collections.abc import Collection, Iterator, Mapping

from pydantic import JsonValue

from habitd.daemon.rules.effects import arguments_of, parameters
from habitd.daemon.rules.quantities import in_digits, measure, quantities
from habitd.daemon.rules.reading.case import Case
from habitd.daemon.rules.reading.sentences import (
    ALWAYS,
    FOR,
    IF,
    IMPERATIVE,
    QUOTE,
    UNLESS,
    Sentence,
    any_of,
    split,
)
from habitd.daemon.rules.terms import has_term, stems
from habitd.daemon.text import unslug
from habitd.store.rules import Argument, Choose, Effect
from habitd.store.wording import COMMON

_SAID = any_of(
    "says? said given? gives named? names specif(?:y|ies|ied) mention(?:s|ed)? stated? told tell",
    "picks? asks? asked sag(?:e|t)? gesagt genannt nenn(?:e|t) angebe angegeben \\w*angaben?",
    "(?:da)?steht else anderes",
)
_NONE = any_of("no nobody no_one not don'?t doesn'?t isn'?t without kein\\w* nichts? ohne niemand")
_DEFAULT = (
    any_of(r"defaults? standardm\w+ standard(?=_ist) voreinstellung normally usually")
    + rf"|(?:{_NONE}|{UNLESS})[^,]*{_SAID}|{IF} there(?:'s| is) no|missing|\bfehlt\b"
    r"|^(?:with no|without|no|ohne) \w+"
)
_MEANS = any_of(
    "(?:i|we)_mean means? stands_for is_short_for meine_ich meinen_wir bedeutet heißt steht_für"
)
_CALLED = (
    r"(?:mit )?(.+?) (?:is what (?:we|i) call|is our (?:name|word) for|ist(?=.* gemeint)) (.+)"
)
_IS = any_of(
    "is are gets? should must needs? go(?:es)? always ist sind bekomm(?:t|en) immer soll\\w*"
)


def find(gist: str, sentence: Sentence, case: Case) -> tuple[list[Effect], str] | None:
    """The effects, and the clause with their condition."""
    default, alias = re.search(_DEFAULT, gist, re.I), re.search(f"{_MEANS}|=", gist, re.I)
    clause, said = split(gist)
    if default:
        start = gist.find(clause)
        within = default.start() < start + len(clause) and default.end() > start
        clause, said = "" if within else clause, gist
    elif named := re.fullmatch(_CALLED, gist, re.I):
        alias, clause, said = named, f"the word {named[1]}", named[2]
    elif alias and not clause:
        clause, said = f"the word {gist[: alias.start()]}", gist[alias.end() :]
        clause = re.sub(rf"(?<=^the word )(?:by|with|mit|{IF}(?: i say)?) ", "", clause, flags=re.I)
    elif not clause:
        clause, said = _subject(gist)
    said = sentence.spelt(said)
    values = dict(_values(said, case))
    if default:
        return [
            Argument(name=name, value=value, default=True, tool=tool)
            for name, value in values.items()
            for tool in _tools_meant(name, said, case)
        ], clause
    if not (clause or re.search(ALWAYS, sentence.masked, re.I)) or _is_a_name(clause, values):
        return None  # as in "it should be express", or "the quantity is 5"
    effects: list[Effect] = [Argument(name=name, value=value) for name, value in values.items()]
    if tool := _tool_asked_for(said, values, case, alias=bool(alias) or not split(gist)[0]):
        given = arguments_of(case.expected)[1] if case.expected else {}
        fixed = {
            name: one for name, one in given.items() if not has_value(case.input, one)
        } | values
        return [
            Choose(name=tool),
            *(Argument(name=n, value=v, tool=tool) for n, v in fixed.items()),
        ], clause
    return (effects, clause) if effects else None


def _is_a_name(clause: str, names: Collection[str]) -> bool:
    return any(
        {*stems(clause)} - {*stems("the it der die das")} <= {*stems(name)}
        for name in names
        if clause
    )


def _subject(gist: str) -> tuple[str, str]:
    """As in "anything for the server is urgent", or "use the train for Paris"."""
    if re.match(IMPERATIVE, gist, re.I):
        marks = [*re.finditer(any_of("for bei für") + "|" + r"\bon (?=\w+s\b)", gist, re.I)]
        return (gist[marks[-1].end() :], gist[: marks[-1].start()]) if marks else ("", gist)
    if verb := re.search(rf"(?:we )?{_IS}|[-=]+>|:", gist, re.I):
        return re.sub(rf"^{FOR} ", "", gist[: verb.start()], flags=re.I), gist[verb.end() :]
    quoted = re.match(QUOTE, gist)
    return (quoted[0], gist[1:]) if quoted else ("", "")


def _values(said: str, case: Case) -> Iterator[tuple[str, JsonValue]]:
    """The corrected answer's values that the words repeat; without one, those that they name."""
    if case.expected:
        wrong = arguments_of(case.wrong)[1] if case.wrong else {}
        given = arguments_of(case.expected)[1].items()
        repeated = [(name, value) for name, value in given if has_value(said, value)]
        # A value of the input itself is only asked for if the words have no other.
        yield from (
            [pair for pair in repeated if not has_value(case.input, pair[1])]
            or [
                (name, value)
                for name, value in given
                if has_term(said, unslug(name))
                and (value != wrong.get(name) or has_value(said, value))
            ]
            or repeated
        )
        return
    for name, schemas in _schemas(case).items():
        options = [one for schema in schemas for one in _listed(schema.get("enum"))]
        numeric = any(schema.get("type") in ("integer", "number") for schema in schemas)
        named, size = has_term(said, unslug(name)), measure(name)
        numbers = [
            q.value
            for q in quantities(in_digits(said))
            if named or (size and measure(q.unit) == size)
        ]
        spelt = re.search(
            rf"\b{re.escape(unslug(name))}\b\W*(?:(?:to|is|auf|ist) )?([\w@.-]+)\W*$", said, re.I
        )
        if found := [one for one in options if has_value(said, one)]:
            yield name, found[-1]
        elif numeric and numbers:
            yield name, int(numbers[-1]) if numbers[-1].is_integer() else numbers[-1]
        elif spelt and not (options or numeric):
            yield name, spelt[1]


def _schemas(case: Case) -> dict[str, list[Mapping[str, JsonValue]]]:
    found: dict[str, list[Mapping[str, JsonValue]]] = {}
    for declared in parameters(case.format).values():
        for name, schema in declared.items():
            found.setdefault(name, []).append(schema if isinstance(schema, dict) else {})
    return found


def _listed(value: JsonValue) -> list[JsonValue]:
    return value if isinstance(value, list) else []


def has_value(text: str, value: JsonValue) -> bool:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return any(one.value == value for one in quantities(in_digits(text), ids=True))
    return isinstance(value, str) and bool(value) and has_term(text, value, compounds=False)


def own_words(tool: str, *others: str) -> set[str]:
    """The stems of a tool's name that say something, and are in none of the other names."""
    common = {stem for name in (*others, *COMMON) for stem in stems(unslug(name))}
    return {stem for stem in stems(unslug(tool)) if len(stem) > 2} - common


def _tools_meant(argument: str, said: str, case: Case) -> list[str | None]:
    """Those with the argument that the words speak of, or else None for all."""
    tools = [tool for tool, declared in parameters(case.format).items() if argument in declared]
    meant = [tool for tool in tools if own_words(tool, argument) & {*stems(said)}]
    return [*meant] if 0 < len(meant) < len(tools) else [None]


def _tool_asked_for(
    said: str, values: Mapping[str, JsonValue], case: Case, *, alias: bool
) -> str | None:
    """The tool, if the words describe a call, and not just one argument of any call."""
    if not (case.expected and (tool := arguments_of(case.expected)[0])):
        named = [one for one in parameters(case.format) if one and has_term(said, unslug(one))]
        return named[0] if len(named) == 1 and not alias else None
    mistaken = not case.wrong or arguments_of(case.wrong)[0] != tool
    described = bool(own_words(tool, *values) & {*stems(said)})
    # An input that gives none of the call's values is a phrase for the whole call.
    whole = not any(has_value(case.input, one) for one in arguments_of(case.expected)[1].values())
    if values:
        return tool if (described and mistaken) or (whole and not alias) else None
    return tool if said and (mistaken or described) else None
