"""Examples from JSON and JSON Lines: plain rows, OpenAI's chats, ShareGPT and Alpaca."""

import json
import re
from collections.abc import Iterator
from typing import Any

from habitd.daemon.agent.messages import Lenient, Message, exchanges
from habitd.daemon.agent.payloads import json_of, parse
from habitd.daemon.tasks.formats.columns import Columns, Found
from habitd.store.errors import HabitError

_ROLES = {
    "human": "user",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "bot": "assistant",
    "model": "assistant",
}
_SPACE, _GAP = re.compile(r"[\s\ufeff]*"), re.compile(r"[\s,]*")
_WRAPPER = re.compile(r'\{\s*"(?:data|rows|examples|items|records)"\s*:\s*(?=\[)')
_DECODER = json.JSONDecoder()


class Conversation(Lenient):
    messages: list[Message]


def from_json(text: str, columns: Columns) -> Iterator[Found]:
    # Not splitlines(): JSON strings may hold U+2028 and its kin.
    for line, record in _records(re.sub(r"\r\n?", "\n", text)):
        try:
            if isinstance(record, HabitError):
                raise record
            yield from [
                Found(line, row, from_text) for row, from_text in _examples(record, columns)
            ]
        except HabitError as error:
            yield Found(line, {}, fault=str(error))


def _records(text: str) -> Iterator[tuple[int, Any]]:
    """The values of an array or of JSON Lines, each with the line on which it starts."""
    at = _skip(_SPACE, text, 0)
    if (wrapper := _WRAPPER.match(text, at)) and _is_only_a_wrapper(text):
        at = wrapper.end()
    in_array = text.startswith("[", at)
    at, line, counted = at + in_array, 1, 0
    while (at := _skip(_GAP if in_array else _SPACE, text, at)) < len(text):
        line, counted = line + text.count("\n", counted, at), at
        if in_array and text[at] == "]":
            if not wrapper and text[at + 1 :].strip():
                raise HabitError(f"more follows the array that ends on line {line}")
            return
        try:
            record, at = _DECODER.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            if in_array:  # where no line can be trusted to start a record
                raise HabitError(f"broken JSON: {error}") from None
            end = text.find("\n", at) % (len(text) + 1)
            record, at = _fault(text[at:end]), end
        yield line, record
    if in_array:
        raise HabitError("broken JSON: the array is cut off")


def _is_only_a_wrapper(text: str) -> bool:
    try:
        return not {"input", "expected"} & {key.casefold() for key in json.loads(text)}
    except (ValueError, RecursionError):  # as in JSON Lines
        return False


def _skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    return found.end() if (found := pattern.match(text, at)) else at


def _fault(line: str) -> HabitError:
    try:
        json_of(line)
    except HabitError as error:
        return error
    return HabitError("broken JSON")


def _examples(record: Any, columns: Columns) -> list[tuple[dict[str, Any], bool]]:
    if not isinstance(record, dict):
        raise HabitError("expected a JSON object with input and expected")
    values, places = [*record.values()], columns.places([*record])
    row = {field: values[place] for field, place in places.items()}
    if not columns.lacking([*record]):
        return [(row, False)]
    if columns.input or columns.expected or not (turns := _turns(record)):
        raise HabitError(columns.complaint([*record]))
    return [({"subject": row.get("subject"), "input": i, "expected": e}, True) for i, e in turns]


def _turns(record: dict[str, Any]) -> list[tuple[str, Any]]:
    """The input and answer of each turn of a conversation, without the earlier turns."""
    match record:
        case {"instruction": str(instruction), "output": output}:
            return [
                ("\n\n".join(filter(None, (instruction, str(record.get("input") or "")))), output)
            ]
        case {"input": {"messages": [*asked]}, "preferred_output": [*preferred]}:
            messages = asked + preferred
        case {"messages": [*messages]}:
            pass
        case {"conversations": [*turns]}:
            messages = [one for turn in turns if (one := _from_sharegpt(turn))]
        case _:
            return []
    found = exchanges(parse(Conversation, {"messages": messages}).messages)
    if not (
        answered := [(one.input, one.answer.value) for one in found if one.answer and one.trained]
    ):
        raise HabitError("the conversation has no user's message with an answer")
    return answered


def _from_sharegpt(turn: Any) -> Any:
    match turn:
        case {"from": "function_call", "value": str(call)}:
            return {"role": "assistant", "tool_calls": [{"function": json_of(call)}]}
        case {"from": "observation" | "tool" | "function"}:
            return None
        case {"from": str(speaker), "value": text}:
            return {"role": _ROLES.get(speaker.lower(), speaker.lower()), "content": text}
    return turn
