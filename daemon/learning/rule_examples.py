"""Training examples that teach an adapter the rules: inputs on both sides of each condition."""

import datetime
import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from pydantic import JsonValue

from habitd.daemon.agent.agent import Agent
from habitd.daemon.config.job import Example
from habitd.daemon.fields import fields_of, name_key, text_of
from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.tool_calls import has_several
from habitd.daemon.rules import effects
from habitd.daemon.rules.conditions import COMPARE, Checker
from habitd.daemon.rules.dates import dates
from habitd.daemon.rules.quantities import in_unit, quantities
from habitd.store.experience import Memory
from habitd.store.notes import Held, Note
from habitd.store.outputs import Calls, Output
from habitd.store.records import Call
from habitd.store.rules import (
    MONEY,
    Argument,
    Condition,
    Date,
    Define,
    Meaning,
    Number,
    Rule,
    Words,
)

PAIRS = 12  # of inputs for each rule
MOST_TRIED = 48  # examples that they are made from


def obeying(
    agent: Agent, example: Memory, held: Sequence[Held], others: Sequence[Memory] = ()
) -> Memory | None:
    """The example under the rules that are newer. None if only a model could give its answer."""
    asked = [one.rule.then for one in held if one.note.rank > example.since]
    answer = effects.applied(asked, example.input, example.answer, agent.format, others)
    return replace(example, answer=answer) if answer else None


def invented(
    agent: Agent, note: Note, notes: Sequence[Note], examples: Sequence[Memory], rng: random.Random
) -> Iterator[Example]:
    """Examples whose inputs are edited to meet a condition, or just to miss it. Blocks.

    `examples` are verified, and obey the rules already. A rule without a condition needs no more
    than those, and a definition has no input to be edited into. `notes` are all that have rules.
    """
    book, checker = agent.memory.rules, agent.memory.checker
    sources = [one for one in examples if not one.calls and not has_several(one.answer)]
    for place, rule in enumerate(note.noted.rules):
        if not rule.when or isinstance(rule.then, Define):
            continue
        made = 0
        for source in rng.sample(sources, min(len(sources), MOST_TRIED)):
            if made == PAIRS or book.holding_of([note], source.input):
                continue
            met, missed = (
                _edited(rule, source.input, note, checker, rng, holds=h) for h in (True, False)
            )
            held = book.holding_of(notes, met)
            answer = _answer(agent, _renumbered(source, met), held, examples)
            if Held(note, rule) not in held or not answer or answer == source.answer:
                continue
            made += 1
            pair = [(met, answer)]
            if not book.holding_of(notes, missed):
                pair.append((missed, _renumbered(source, missed).answer))
            for side, (input, output) in enumerate(pair):
                memory = Memory(note.seq, f"{note.id}-{place}-{made}-{side}", input, output)
                yield Example(memory=memory, rules=(note.id,), source=source.task)


def _renumbered(source: Memory, edited: str) -> Memory:
    """The example with the edited input. An argument that quoted the edited number follows it."""
    old, new = ([one.value for one in quantities(text)] for text in (source.input, edited))
    moved = dict(zip(old, new, strict=True)) if len(old) == len(new) else {}

    def follow(value: JsonValue) -> JsonValue:
        if isinstance(value, dict):
            return {name: follow(part) for name, part in value.items()}
        if isinstance(value, int | float) and not isinstance(value, bool) and value in moved:
            return int(moved[value]) if moved[value].is_integer() else moved[value]
        return value

    return replace(source, input=edited, answer=Output.of(follow(source.answer.value)))


def _answer(
    agent: Agent, edited: Memory, held: Sequence[Held], examples: Sequence[Memory]
) -> Output | None:
    """A call to another tool takes those of the old call's arguments that it has."""
    format, asked, answer = agent.format, [one.rule.then for one in held], edited.answer
    if isinstance(answer, Calls) and (tool := effects.choice(asked, format, answer)):
        declared, given = effects.parameters(format)[tool], answer.calls[0].arguments
        fixed = {one.name: one.value for one in asked if isinstance(one, Argument)}
        kept = {name: value for name, value in (given | fixed).items() if name in declared}
        answer = Calls((Call(tool=tool, arguments=kept),))
    with suppress(Invalid):
        return effects.applied(asked, edited.input, format.check(answer), format, examples)
    return None


def _edited(
    rule: Rule, input: str, note: Note, checker: Checker, rng: random.Random, *, holds: bool
) -> str:
    """The input, changed to meet all of the conditions, or all but one."""
    missed = None if holds else rng.choice(rule.when)
    for condition in rule.when:
        wanted = (condition is not missed) != condition.negated
        fields, name = fields_of(input), condition.field and name_key(condition.field)
        name = name or max(fields, key=lambda name: len(fields[name]), default=None)
        text = "" if condition.field and wanted else fields.get(name or "", input)
        text = _with(condition, text, note, checker, rng, met=wanted)
        input = text_of(fields | {name: text}) if name else text
    return input


def _with(
    condition: Condition, text: str, note: Note, checker: Checker, rng: random.Random, *, met: bool
) -> str:
    """A number or date takes the place of the text's own. Anything else is added to it."""
    match condition:
        case Number(op=op, value=limit, unit=unit):
            near = [limit, *(round(limit * rng.lognormvariate(0, 0.7)) for _ in range(32))]
            rng.shuffle(near)
            value = next((one for one in near if COMPARE[op](one, limit) == met), limit)
            spans = [
                (q.start, q.end) for q, own in in_unit(quantities(text), unit) if own == q.value
            ]
            new, unit = f"{value:.15g}", "EUR" if unit == MONEY else unit
            whole = new if condition.field or not unit else f"{new} {unit}"
        case Date(op=op):
            day = checker.day(condition)
            days = [day + datetime.timedelta(rng.randint(-400, 400)) for _ in range(32)]
            new = whole = str(next((one for one in days if COMPARE[op](one, day) == met), day))
            spans = [(one.start, one.end) for one in dates(text, checker.today())]
        case Words(any=terms) if met:
            new, whole, spans = "", rng.choice(terms), []
        case Meaning(statement=statement) if met:
            own = fields_of(note.noted.input or "").values() or [note.noted.input or statement]
            new, whole, spans = "", rng.choice([statement, max(own, key=len)]), []
        case _:
            return text
    if spans or (condition.field and not met):
        start, end = spans[0] if spans else (0, len(text))
        return f"{text[:start]}{new}{text[end:]}"
    return " ".join(rng.sample([text, whole], 2)).strip()
