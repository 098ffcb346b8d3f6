"""Reads a comment by its correction, where its sentences have no usual shape.

The effect is what the correction changed and the comment names. The condition is a limit that the
corrected input passes, or else the words that the comment shares with that input.
"""

import re
from collections.abc import Iterator
from itertools import groupby

from habitd.daemon.fields import fields_of
from habitd.daemon.rules import effects
from habitd.daemon.rules.reading import arguments, clauses
from habitd.daemon.rules.reading.case import Case
from habitd.daemon.rules.reading.sentences import ALWAYS, IF, IMPERATIVE, QUOTE, UNLESS, Sentence
from habitd.daemon.rules.terms import FUNCTION_WORDS, has_term, stem, stems
from habitd.daemon.text import as_text, unslug
from habitd.store.rules import Argument, Choose, Condition, Effect, Exclude, Include, Words
from habitd.store.wording import fold

_LIST = r"(?:,| or| and| oder| und) "


def effects_of(whole: Sentence, case: Case) -> list[Effect]:
    assert case.expected
    if effects.is_prose(case.format):
        return [*_wording(whole, case)]
    said, format = whole.spelt(whole.masked), case.format
    changed = format.has_classes and (
        not case.wrong or format.choice(case.wrong) != format.choice(case.expected)
    )
    if changed:
        name = format.choice(case.expected)
        named = arguments.own_words(name) & {*stems(said)} or has_term(said, name)
        return [Choose(name=name)] if named else []
    wrong = effects.arguments_of(case.wrong)[1] if case.wrong else {}
    return [
        Argument(name=name, value=value)
        for name, value in effects.arguments_of(case.expected)[1].items()
        if value != wrong.get(name) and not arguments.has_value(case.input, value)
        if arguments.has_value(said, value)
        or (isinstance(value, bool) and has_term(said, unslug(name)))
    ]


def conditions_of(whole: Sentence, asked: list[Effect], case: Case) -> clauses.Alternatives:
    if re.search(UNLESS, whole.masked, re.I):
        return []
    if effects.is_prose(case.format):
        return [] if re.search(IF, whole.masked, re.I) else [[]]
    if limited := clauses.limit_alone(whole, case):
        return limited
    taken = " ".join(
        as_text(part)
        for one in asked
        for part in one.model_dump(include={"name", "value"}).values()
    )
    found: list[Condition] = [*shared_words(whole.spelt(whole.masked), case, unslug(taken))]
    return [found] if found else []


def shared_words(said: str, case: Case, but: str = "") -> Iterator[Words]:
    """Each run of words that the input has too, with the words that are listed beside it."""
    fields, taken = fields_of(case.input), {*stems(but), *stems(" ".join(case.fields))}

    def place(token: re.Match[str]) -> str | None:
        word = token[0]
        if (
            fold(word) in FUNCTION_WORDS
            or stem(fold(word)) in taken
            or not word[1:]
            or word.isdigit()
        ):
            return None
        short = (
            name
            for name, value in fields.items()
            if len(value.split()) < 4 and has_term(value, word)
        )
        return next(short, "" if has_term(case.input, word) else None)

    seen = set[str]()
    for field, run in groupby(re.finditer(r"\w+", said), place):
        tokens = [*run]
        start, end = tokens[0].start(), tokens[-1].end()
        if field is None or fold(phrase := said[start:end]) in seen:
            continue
        seen.add(fold(phrase))
        if not has_term(case.input, phrase):
            yield from (Words(any=(one[0],), field=field or None) for one in tokens)
            continue
        beside = re.search(rf"(\w+){_LIST}$", said[:start]), re.match(rf"{_LIST}(\w+)", said[end:])
        listed = [one[1] for one in beside if one and not one[0].strip(one[1]).startswith(",")]
        listed = [
            one
            for one in listed
            if fold(one) not in FUNCTION_WORDS and stem(fold(one)) not in taken
        ]
        yield Words(any=(phrase, *listed), field=field or None)


def _wording(whole: Sentence, case: Case) -> Iterator[Effect]:
    """Quoted words that the correction took out or put in, if the comment speaks of all answers."""
    before, after = str(case.wrong or ""), str(case.expected)
    if not re.search(f"{ALWAYS}|{IMPERATIVE}|anymore", whole.masked, re.I):
        return
    for text in whole.quoted("".join(re.findall(QUOTE, whole.masked))):
        if has_term(before, text) and not has_term(after, text):
            yield Exclude(text=text)
        elif has_term(after, text) and not has_term(before, text):
            bare = fold(after).rstrip(".! ")
            starts, ends = bare.startswith(fold(text)), bare.endswith(fold(text).rstrip(".!"))
            yield Include(text=text, place="start" if starts else "end" if ends else "anywhere")
