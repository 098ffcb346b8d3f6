"""Learnt tools: a verified task whose answer or calls quote its input, with those quotes freed.

A value only ever fills a string argument or an SQL literal, so a tool can run no new code.
"""

import re
import threading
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

Lexicon = Callable[[str, str], str | None]
"""From a kind of parameter and folded words to the value that they spell, if it is a known one."""


COMPARED = 6  # each costs an embedding
FRESH_SECONDS = 600  # for the values that are read from a database


def generalise(actions: ActionSpace, memory: Memory) -> AnswerTemplate | None:
    calls = tuple(step.call for step in memory.calls)
    if not calls:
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
    routine = AnswerTemplate(
        parameters=parameters, answer=None if calls else memory.answer, calls=calls
    )
    return None if _keeps_details(actions, routine, memory.input) else routine


def describe_template(actions: ActionSpace, routine: AnswerTemplate, input: str) -> tuple[str, str]:
    """Its cue, which is the input less its values, and its text."""
    slots = {name: f"{{{name}}}" for name in routine.parameters}
    if not routine.answer:
        calls = expand(actions, routine, slots)
        body = ", then ".join(f"{call.tool} {to_json(call.arguments)}" for call in calls)
    else:
        format = actions.format
        body = format.write(format.with_details(routine.answer, _swaps(routine, slots)))
    cue = reworded(input, dict.fromkeys(routine.parameters.values(), ""))
    return " ".join(cue.split()), body


def expand(
    actions: ActionSpace, routine: AnswerTemplate, arguments: Mapping[str, object]
) -> list[Call]:
    swaps = _swaps(routine, arguments)
    return [
        Call(tool=call.tool, arguments={"sql": with_literals(str(call.arguments["sql"]), swaps)})
        if actions.is_query(call)
        else Call(tool=call.tool, arguments=with_details(call.arguments, swaps))
        for call in routine.calls
    ]


def worked_example(
    actions: ActionSpace, note: Note, source: Memory, input: str, lexicon: Lexicon
) -> Memory | None:
    """The tool's own task, as it would be with this input's values. None if it has none to fit."""
    routine, free, said, meant = note.noted.routine, _spans(input), {}, {}
    assert routine and routine.answer
    for name, old in routine.parameters.items():
        known = (
            (span, value)
            for span in free
            if (value := lexicon(parameter_kind(name), fold(input[span])))
        )
        if not (found := next(known, None)):
            return None
        span, meant[old] = found
        said[old] = input[span]
        free = [other for other in free if other.stop <= span.start or other.start >= span.stop]
    if all(old == new for old, new in meant.items()) and source.seq != note.seq:
        return None  # the trajectory says as much
    answer = actions.format.with_details(routine.answer, meant)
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


def _swaps(routine: AnswerTemplate, arguments: Mapping[str, object]) -> dict[str, str]:
    return {old: str(arguments[name]) for name, old in routine.parameters.items()}


def call_details(actions: ActionSpace, call: Call) -> list[tuple[str, str]]:
    if actions.is_query(call):
        return compared_literals(str(call.arguments["sql"]))
    return details_of(call.arguments)


def _feeds_on_results(memory: Memory) -> bool:
    """Then an argument may come from a result, and be another for the next task."""
    asked = set(words(memory.input))
    heard: set[str] = set()
    for step in memory.calls:
        if heard & set(words(to_json([*step.call.arguments.values()]))) - asked:
            return True
        heard |= set(words(step.result or ""))
    return False


def _keeps_details(actions: ActionSpace, routine: AnswerTemplate, input: str) -> bool:
    """Whether a fixed argument has words of the task: "refund 30" must not always refund 30."""
    fixed: list[str] = []
    for call in expand(actions, routine, dict.fromkeys(routine.parameters, "")):
        if actions.is_query(call):
            fixed += re.findall(r"'[^']*'|\b\d+\b", str(call.arguments["sql"]))
        else:
            fixed += map(to_json, call.arguments.values())
    return not set(words(" ".join(fixed))).isdisjoint(words(input))


class TemplateFiller:
    def __init__(self, actions: ActionSpace, notebook: NoteIndex, embedder: Embedder) -> None:
        self._actions, self._note_index, self._embedder = actions, notebook, embedder
        self._stored = cached(TTLCache(64, FRESH_SECONDS), lock=threading.Lock())(self._column)

    def with_examples(
        self,
        recall: Recall,
        vector: Vector,
        tools: Sequence[tuple[Note, Memory]],
        holdout: HoldoutFilter,
    ) -> Recall:
        """Blocking. Each example takes the place of the trajectory that its tool came from."""
        lexicon = partial(self._value, holdout)
        made = (worked_example(self._actions, *tool, recall.input, lexicon) for tool in tools)
        examples = [one for one in made if one]
        if (
            holdout.own is not None
        ):  # in training, none may read like the task, or like one held out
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
        # They have the task's rare words, as far as any neighbour has.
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
        return self._stored(kind).get(folded) or self._note_index.known_value(kind, folded, holdout)

    def _column(self, name: str) -> dict[str, str]:
        database = self._actions.database
        return {fold(value): value for value in (database.values(name) if database else ())}
