"""Learnt tools: a verified task whose answer or calls quote its input, with those quotes freed.

A value only ever fills a string argument or an SQL literal, so a tool can run no new code.
"""

import re
from collections.abc import Callable, Mapping

from habitd.daemon.agent.forms.json_value import spell
from habitd.daemon.agent.forms.quotes import quotes
from habitd.daemon.agent.forms.sql import SqlForm
from habitd.daemon.agent.forms.tool_call import details_of, with_details
from habitd.daemon.agent.repertoire import Repertoire
from habitd.store.events import Call, Routine
from habitd.store.experience import Memory
from habitd.store.notes import Note
from habitd.store.wording import fold, words

LONGEST_VALUE = 5  # words

Lexicon = Callable[[str, str], str | None]
"""From a kind of parameter and folded words to the value that they spell, if it is a known one."""

_SQL = SqlForm(None)


def generalise(repertoire: Repertoire, memory: Memory) -> Routine | None:
    calls = tuple(step.call for step in memory.calls)
    if not calls:
        details = repertoire.form.details(memory.answer)
    elif memory.corrected or _feeds_on_results(memory):
        return None
    else:
        details = [detail for call in calls for detail in call_details(repertoire, call)]
    parameters: dict[str, str] = {}
    for name, value in details:
        if quotes(value, memory.input) and value not in parameters.values():
            parameters[f"{name}#{len(parameters) + 1}" if name in parameters else name] = value
    if not parameters and len(calls) < 2:
        return None
    routine = Routine(parameters=parameters, answer=None if calls else memory.answer, calls=calls)
    return None if _keeps_details(repertoire, routine, memory.input) else routine


def kind(parameter: str) -> str:
    return parameter.partition("#")[0]


def describe(repertoire: Repertoire, routine: Routine, input: str) -> tuple[str, str]:
    """Its cue, which is the input less its values, and its text."""
    slots = {name: f"{{{name}}}" for name in routine.parameters}
    if routine.calls:
        calls = expand(repertoire, routine, slots)
        body = ", then ".join(f"{call.tool} {spell(call.arguments)}" for call in calls)
    else:
        form = repertoire.form
        body = form.write(form.with_details(routine.answer, _swaps(routine, slots)))
    cue = reworded(input, dict.fromkeys(routine.parameters.values(), ""))
    return " ".join(cue.split()), body


def expand(repertoire: Repertoire, routine: Routine, arguments: Mapping[str, object]) -> list[Call]:
    swaps = _swaps(routine, arguments)
    return [
        Call(tool=call.tool, arguments={"sql": _SQL.with_details(call.arguments["sql"], swaps)})
        if repertoire.is_query(call)
        else Call(tool=call.tool, arguments=with_details(call.arguments, swaps))
        for call in routine.calls
    ]


def worked_example(
    repertoire: Repertoire, note: Note, source: Memory, input: str, lexicon: Lexicon
) -> Memory | None:
    """The tool's own task, as it would be with this input's values. None if it has none to fit."""
    routine, free, said, meant = note.noted.routine, _spans(input), {}, {}
    assert routine
    for name, old in routine.parameters.items():
        known = (
            (span, value) for span in free if (value := lexicon(kind(name), fold(input[span])))
        )
        if not (found := next(known, None)):
            return None
        span, meant[old] = found
        said[old] = input[span]
        free = [other for other in free if other.stop <= span.start or other.start >= span.stop]
    if all(old == new for old, new in meant.items()) and source.seq != note.seq:
        return None  # the trajectory says as much
    answer = repertoire.form.with_details(routine.answer, meant)
    made = (note.seq, source.task, reworded(source.input, said), answer, source.since)
    return Memory(*made, origin=source.input, invention=source.invention)


def _spans(input: str) -> list[slice]:
    """Runs of words, the longest first."""
    found = list(re.finditer(r"\w+", input[:2000]))
    return [
        slice(first.start(), last.end())
        for length in range(LONGEST_VALUE, 0, -1)
        for first, last in zip(found, found[length - 1 :], strict=False)
    ]


def reworded(input: str, new: Mapping[str, str]) -> str:
    old = sorted(new, key=len, reverse=True)
    any_of = "|".join(f"({re.escape(value)})" for value in old)

    def swap(found: re.Match[str]) -> str:
        return new[old[(found.lastindex or 1) - 1]]

    return re.sub(rf"(?i)(?<!\w)(?:{any_of})(?!\w)", swap, input) if old else input


def _swaps(routine: Routine, arguments: Mapping[str, object]) -> dict[str, str]:
    return {old: str(arguments[name]) for name, old in routine.parameters.items()}


def call_details(repertoire: Repertoire, call: Call) -> list[tuple[str, str]]:
    if repertoire.is_query(call):
        return _SQL.details(call.arguments["sql"])
    return details_of(call.arguments)


def _feeds_on_results(memory: Memory) -> bool:
    """Then an argument may come from a result, and be another for the next task."""
    asked = set(words(memory.input))
    heard: set[str] = set()
    for step in memory.calls:
        if heard & set(words(spell([*step.call.arguments.values()]))) - asked:
            return True
        heard |= set(words(step.result or ""))
    return False


def _keeps_details(repertoire: Repertoire, routine: Routine, input: str) -> bool:
    """Whether a fixed argument has words of the task: "refund 30" must not always refund 30."""
    fixed: list[str] = []
    for call in expand(repertoire, routine, dict.fromkeys(routine.parameters, "")):
        if repertoire.is_query(call):
            fixed += re.findall(r"'[^']*'|\b\d+\b", str(call.arguments["sql"]))
        else:
            fixed += map(spell, call.arguments.values())
    return not set(words(" ".join(fixed))).isdisjoint(words(input))
