"""Finds the task of calls that a client sends back without their ids."""

from contextlib import suppress

from pydantic import JsonValue

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.messages import Exchange
from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.json import parse_json
from habitd.store.experience import Task, input_key
from habitd.store.outputs import Calls, Output
from habitd.store.reader import Reader

NEAR = 4  # tasks that are tried first, as a result mostly follows its call at once


def latest_with_calls(
    reader: Reader, agent: Agent, exchange: Exchange, subject: str | None, most: int
) -> Task | None:
    """Among the `most` latest tasks, the chat with this message, subject and first calls."""
    key = input_key(agent.as_stored(exchange.input))
    calls = _as_sent_back(agent.as_stored(exchange.answer))
    for limit in (NEAR, most) if calls else ():
        for task in reader.answered(agent.name, limit):
            same = (task.key, task.subject) == (key, subject) and task.framing
            if same and task.episode and _as_sent_back(task.episode.output) == calls:
                return task
    return None


def _as_sent_back(output: Output | None) -> list[tuple[str, dict[str, JsonValue]]]:
    """Home Assistant drops empty arguments, and reads those that spell a list or an object."""
    return [
        (call.tool, {k: _read(v) for k, v in call.arguments.items() if v not in (None, "")})
        for call in (output.calls if isinstance(output, Calls) else ())
    ]


def _read(value: JsonValue) -> JsonValue:
    with suppress(Invalid):
        if isinstance(value, str) and value.startswith(("[", "{")):
            return parse_json(value)
    return value
