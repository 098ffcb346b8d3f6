"""Learnt tools: verified tasks, with parameters where the answer or calls quote the input.

A value only ever fills a string argument or an SQL literal, so a tool can run no new code.
"""

import re
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from cachetools import TTLCache, cached

from habitd.daemon.memory.notes import PER_LEVEL, NoteIndex, parameter_kind
from habitd.daemon.memory.recall import NEIGHBOURS, Recall, nearest
from habitd.daemon.models.embedder import Embedder
from habitd.daemon.outputs.actions import ActionSpace
from habitd.daemon.outputs.slots import quotes
from habitd.daemon.outputs.sql import compared_literals, with_literals
from habitd.daemon.outputs.tool_calls import details_of, with_details
from habitd.daemon.text import to_json
from habitd.store.events import AnswerTemplate
from habitd.store.experience import HoldoutFilter, Memory, split_hash
from habitd.store.notes import Note
from habitd.store.records import Call
from habitd.store.vectors import Vector
from habitd.store.wording import fold, words

LONGEST_VALUE = 5  # words
LONGEST_INPUT = 2000  # characters, in which values are looked for
COMPARED = 6  # worked examples, each of which costs an embedding
FRESH_SECONDS = 600  # for the values that are read from a database

Lexicon = Callable[[str, str], str | None]
"""From a kind of parameter and folded words to the value that they spell, if it is a known one."""


def generalise(actions: ActionSpace, memory: Memory) -> AnswerTemplate | None:
    """The template of a verified task, or None if it would not be safe or useful for others."""
    calls = tuple(step.call for step in memory.calls)
    if not calls:
        if len(memory.input) > LONGEST_INPUT:  # each worked example would be embedded anew
            return None
        details = actions.format.details(memory.answer)
    elif memory.corrected or _feeds_on_results(memory):
        return None
    else:
        details = [detail for call in calls for detail in call_details(actions, call)]
    parameters: dict[str, str] = {}
    for name, value in details:
        if quotes(value, memory.input) and value not in parameters.values():
            parameters[f"{name}#{len(parameters) + 1}" if name in parameters else name] = value
    if not parameters and len(calls) < 2:
        return None
    template = AnswerTemplate(
        parameters=parameters, answer=None if calls else memory.answer, calls=calls
    )
    return None if _keeps_details(actions, template, memory.input) else template


def describe_template(
    actions: ActionSpace, template: AnswerTemplate, input: str
) -> tuple[str, str]:
    """Returns the template's cue, which is the input less its values, and its text."""
    slots = {name: f"{{{name}}}" for name in template.parameters}
    if not template.answer:
        calls = expand(actions, template, slots)
        body = ", then ".join(f"{call.tool} {to_json(call.arguments)}" for call in calls)
    else:
        format = actions.format
        body = format.write(format.with_details(template.answer, _swaps(template, slots)))
    cue = reworded(input, dict.fromkeys(template.parameters.values(), ""))
    return " ".join(cue.split()), body


def expand(
    actions: ActionSpace, template: AnswerTemplate, arguments: Mapping[str, object]
) -> list[Call]:
    swaps = _swaps(template, arguments)
    return [
        Call(tool=call.tool, arguments={"sql": with_literals(str(call.arguments["sql"]), swaps)})
        if actions.is_query(call)
        else Call(tool=call.tool, arguments=with_details(call.arguments, swaps))
        for call in template.calls
    ]


def worked_example(
    actions: ActionSpace, note: Note, source: Memory, input: str, lexicon: Lexicon
) -> Memory | None:
    """The tool's own task with this input's values, or None if the input has none that fit."""
    template, free, wordings, values = note.noted.routine, _spans(input), {}, {}
    assert template and template.answer
    by_kind = defaultdict[str, list[tuple[str, slice, str]]](list)
    for name, old in template.parameters.items():
        kind = parameter_kind(name)
        known = ((span, value) for span in free if (value := lexicon(kind, fold(input[span]))))
        if not (found := next(known, None)):
            return None
        span, value = found
        by_kind[kind].append((old, span, value))
        free = [other for other in free if other.stop <= span.start or other.start >= span.stop]
    for alike in by_kind.values():  # as in "fan off, lamp on", they keep their order
        olds = sorted((old for old, *_ in alike), key=lambda old: _place(old, source.input))
        for old, (_, span, value) in zip(
            olds, sorted(alike, key=lambda a: a[1].start), strict=True
        ):
            values[old], wordings[old] = value, input[span]
    if all(old == new for old, new in values.items()) and source.seq != note.seq:
        return None  # the trajectory says as much
    answer = actions.format.with_details(template.answer, values)
    made = (note.seq, source.task, reworded(source.input, wordings), answer, source.since)
    return Memory(*made, origin=source.input, invention=source.invention)


def _place(value: str, input: str) -> int:
    found = re.search(rf"(?i)(?<!\w){re.escape(value)}(?!\w)", input)
    return found.start() if found else 0


def _spans(input: str) -> list[slice]:
    """Runs of words, the longest first."""
    found = list(re.finditer(r"\w+", input[:LONGEST_INPUT]))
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


def _swaps(template: AnswerTemplate, arguments: Mapping[str, object]) -> dict[str, str]:
    return {old: str(arguments[name]) for name, old in template.parameters.items()}


def call_details(actions: ActionSpace, call: Call) -> list[tuple[str, str]]:
    if actions.is_query(call):
        return compared_literals(str(call.arguments["sql"]))
    return details_of(call.arguments)


def _feeds_on_results(memory: Memory) -> bool:
    """Whether an argument may come from an earlier result, and so differ for the next task."""
    asked = set(words(memory.input))
    returned: set[str] = set()
    for step in memory.calls:
        if returned & set(words(to_json([*step.call.arguments.values()]))) - asked:
            return True
        returned |= set(words(step.result or ""))
    return False


def _keeps_details(actions: ActionSpace, template: AnswerTemplate, input: str) -> bool:
    """Whether a fixed argument has words of the task: "refund 30" must not always refund 30."""
    fixed: list[str] = []
    for call in expand(actions, template, dict.fromkeys(template.parameters, "")):
        if actions.is_query(call):
            fixed += re.findall(r"'[^']*'|\b\d+\b", str(call.arguments["sql"]))
        else:
            fixed += map(to_json, call.arguments.values())
    return not set(words(" ".join(fixed))).isdisjoint(words(input))


class TemplateFiller:
    def __init__(self, actions: ActionSpace, notes: NoteIndex, embedder: Embedder) -> None:
        self._actions, self._notes, self._embedder = actions, notes, embedder
        self._stored = cached(TTLCache(64, FRESH_SECONDS), lock=threading.Lock())(self._column)

    def with_examples(
        self,
        recall: Recall,
        vector: Vector,
        tools: Sequence[tuple[Note, Memory]],
        holdout: HoldoutFilter,
    ) -> Recall:
        """Blocking. Adds worked examples, each in place of the trajectory behind its tool."""
        lexicon = partial(self._value, holdout)
        made = (worked_example(self._actions, *tool, recall.input, lexicon) for tool in tools)
        examples = [one for one in made if one]
        if holdout.own is not None:  # in training, none may read like the task or a held-out one
            examples = [one for one in examples if not holdout.hides(split_hash(one.input))]
        examples = examples[:COMPARED]
        if not examples:
            return recall
        vectors_ND = np.array([self._embedder.embed(example.input) for example in examples])
        best = nearest(np.vecdot(vectors_ND, vector), PER_LEVEL)
        examples, vectors_ND = [examples[place] for place in best], vectors_ND[best]

        sources = {example.task for example in examples}
        rest = recall.without([one.id for one in recall.neighbours if one.task in sources])
        similarity_N = np.vecdot(vectors_ND, vector)
        # The examples have the task's rare words, as far as any neighbour has.
        bonus = (recall.relevance_N - recall.similarity_N).max(initial=0)
        merged = replace(
            rest,
            neighbours=(*rest.neighbours, *examples),
            similarity_N=np.append(rest.similarity_N, similarity_N),
            relevance_N=np.append(rest.relevance_N, similarity_N + bonus),
            vectors_ND=np.vstack([rest.vectors_ND, vectors_ND]),
        )
        most = max(len(recall.neighbours), NEIGHBOURS)
        return merged.ordered(nearest(merged.relevance_N, most).tolist())

    def _value(self, holdout: HoldoutFilter, kind: str, folded: str) -> str | None:
        return self._stored(kind).get(folded) or self._notes.known_value(kind, folded, holdout)

    def _column(self, name: str) -> dict[str, str]:
        database = self._actions.database
        return {fold(value): value for value in (database.values(name) if database else ())}
