"""Infers an agent from its examples: the output, a schema or tools, and the limits."""

import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from pydantic import JsonValue

from habitd.daemon.config.agent import AgentSpec, OutputKind
from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.json import parse_json
from habitd.daemon.outputs.tool_calls import calls_in
from habitd.daemon.tasks.formats.found import Found
from habitd.daemon.text import as_text
from habitd.store.outputs import Output
from habitd.store.records import Call
from habitd.store.wording import has_phrase, length

INSTRUCTIONS: dict[OutputKind, str] = {
    "label": "Name the label that fits the text.",
    "text": "Answer as in the examples.",
    "json": "Turn the text into JSON. Leave out what it does not say.",
    "tool_call": "Turn the command into a tool call.",
    "sql": "Write one SQLite query that answers the question.",
}
MOST = 0.8  # the share of the answers that decides; the others may be slips
LONGEST_LABEL = 8  # words
MOST_PROPERTIES = 100  # with more names, an object maps keys of the data to values
MOST_PROMPT_TOKENS = 4096

_QUERY = re.compile(r"\s*(select\b.*\bfrom\b|with\b.*\bselect\b)", re.IGNORECASE | re.DOTALL)
_SLUG = re.compile(r"[^\W\d_]+([_.:/-][^\W\d_]+)+")
_TYPES = {str: "string", bool: "boolean", int: "number", float: "number", list: "array"}


def output_of(rows: Sequence[Found]) -> OutputKind:
    answers = [*map(_answer, rows)]

    def share(test: Callable[[Any], object]) -> float:
        return statistics.fmean(bool(test(answer)) for answer in answers)

    if calls := share(lambda one: _calls(one) and "arguments" in _listed(one)[0]):
        if share(_calls) >= MOST:
            return "tool_call"
        if calls + share(lambda one: isinstance(one, str)) >= MOST:
            return "text"  # such an agent calls a chat's tools, or speaks
    if share(lambda one: isinstance(one, dict | list)) >= MOST:
        return "json"
    if share(lambda one: _QUERY.match(as_text(one)[:2000])) >= MOST:
        return "sql"
    return "label" if _are_labels([one.row["input"] for one in rows], answers) else "text"


def _are_labels(inputs: Sequence[str], answers: Sequence[JsonValue]) -> bool:
    """Labels are short, and recur. Few rows of many labels hardly do, so their look counts too."""
    texts = [as_text(answer).strip() for answer in answers]
    counts = Counter(texts)
    if statistics.fmean(length(text) <= LONGEST_LABEL for text in texts) < MOST:
        return False
    unseen = statistics.fmean(counts[text] == 1 for text in texts)  # Good and Turing's estimate
    if unseen <= 0.5:
        return True
    if statistics.fmean(map(has_phrase, inputs, texts)) > 0.5:  # values, copied from the input
        return False
    slugs = statistics.fmean(bool(_SLUG.fullmatch(text)) for text in texts)
    names = statistics.fmean(length(text) <= 4 and text[:1].isalpha() for text in texts)
    return (unseen <= 0.9 and names >= MOST) or (slugs >= MOST and len(counts) <= 100)


def schema_of(values: Sequence[JsonValue]) -> dict[str, Any]:
    """A JSON Schema that all the values fit. It requires no key, and lists no value."""
    types = sorted({_TYPES.get(type(v), "null" if v is None else "object") for v in values})
    schema: dict[str, Any] = {"type": types if types[1:] else types[0]} if types else {}
    if items := [item for value in values if isinstance(value, list) for item in value]:
        schema["items"] = schema_of(items)
    objects = [value for value in values if isinstance(value, dict)]
    by_key = _grouped(pair for one in objects for pair in one.items())
    if len(by_key) > MOST_PROPERTIES:
        schema["additionalProperties"] = schema_of([v for some in by_key.values() for v in some])
    elif by_key:
        properties = {key: schema_of(some) for key, some in by_key.items()}
        schema |= {"properties": properties, "additionalProperties": False}
    return schema


def record_schema(rows: Sequence[Found]) -> dict[str, Any]:
    """Of the answers that are objects or lists, if there are any: a stray text is a slip."""
    answers = [*map(_answer, rows)]
    return schema_of([one for one in answers if isinstance(one, dict | list)] or answers)


def tools_of(rows: Sequence[Found]) -> list[dict[str, Any]]:
    """The tools that are called. Each admits further arguments, which a correction may bring."""
    calls = (call for row in rows for call in _calls(_answer(row)))
    by_tool = _grouped((call.tool, call.arguments) for call in calls)
    return [
        {
            "name": name,
            "description": "",
            "parameters": schema_of(arguments) | {"additionalProperties": True},
        }
        for name, arguments in sorted(by_tool.items())
    ]


def limits_for(rows: Sequence[Found], fixed: str) -> dict[str, int]:
    """The limits that must be above their defaults. `fixed` is text that each prompt has.

    A token is taken to be four bytes of an input, and two of an answer or a schema.
    """
    inputs = sorted(len(row.row["input"].encode()) / 4 for row in rows)
    answers = sorted(len(as_text(row.row["expected"]).encode()) / 2 for row in rows)
    two_examples = 2 * (statistics.median(inputs) + statistics.median(answers))
    task = min(inputs[int(0.95 * len(inputs))] + two_examples, MOST_PROMPT_TOKENS)
    needs = {"max_prompt_tokens": len(fixed.encode()) / 2 + task, "max_output_tokens": answers[-1]}
    return {
        key: 256 * math.ceil(tokens / 256)
        for key, tokens in needs.items()
        if tokens > AgentSpec.model_fields[key].default
    }


def _answer(found: Found) -> Any:
    """The expected answer, with a cell's JSON object or list parsed."""
    expected = found.row["expected"]
    if found.from_text and isinstance(expected, str) and expected.startswith(("{", "[")):
        with suppress(Invalid):
            return parse_json(expected)
    return expected


def _calls(answer: JsonValue) -> tuple[Call, ...]:
    try:
        return calls_in(Output.of(answer))
    except Invalid:
        return ()


def _listed(answer: Any) -> list[Any]:
    return answer if isinstance(answer, list) else [answer]


def _grouped(pairs: Iterable[tuple[str, JsonValue]]) -> dict[str, list[JsonValue]]:
    groups = defaultdict[str, list[JsonValue]](list)
    for key, value in pairs:
        groups[key].append(value)
    return groups
