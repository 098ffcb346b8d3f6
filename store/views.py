"""How each event changes the views in schema.sql."""

import json
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import TypeAlias, assert_never

from habitd.store import events
from habitd.store.experience import input_key

TABLES = ("tasks", "adapters", "calibrations", "cycles")
REPLAY = "SELECT seq, at, body FROM events JOIN payloads USING (seq) ORDER BY seq"

Statement: TypeAlias = tuple[str, tuple[object, ...]]


def schema() -> str:
    return files("habitd.store").joinpath("schema.sql").read_text()


def changes(seq: int, at: float, event: events.Event) -> Iterator[Statement]:
    match event:
        case events.Asked():
            reply = event.reply.model_dump_json() if event.reply else None
            yield _new_task(seq, event, state="waiting", reply=reply)
        case events.Imported():
            graded = {"expected_seq": seq, "graded_seq": seq}
            yield _new_task(seq, event, state="done", expected=json.dumps(event.expected), **graded)
        case events.Answered():
            # A reward that came before the answer only now says something, so it is graded anew.
            yield (
                "UPDATE tasks SET episode = ?, state = iif(reply IS NULL, 'done', 'unsent'),"
                " graded_seq = iif(reward IS NULL, graded_seq, ?), changed_seq = ?"
                " WHERE agent = ? AND id = ?",
                (event.model_dump_json(), seq, seq, event.agent, event.id),
            )
        case events.Graded():
            columns: dict[str, object] = {"feedback": event.model_dump_json(), "changed_seq": seq}
            if event.reward is not None:
                columns |= {"reward": event.reward, "reward_seq": seq, "graded_seq": seq}
            if event.expected is not None:
                expected = json.dumps(event.expected)
                columns |= {"expected": expected, "expected_seq": seq, "graded_seq": seq}
            yield _update("tasks", event.agent, event.id, **columns)
        case events.Delivered():
            yield _update("tasks", event.agent, event.id, state="done")
        case events.CycleRan():
            yield _insert("cycles", seq=seq, at=at, **event.model_dump(exclude={"kind"}))
        case events.Trained():
            facts = {"state": "candidate", "trained": event.model_dump_json()}
            yield _insert("adapters", seq=seq, agent=event.agent, id=event.adapter, at=at, **facts)
        case events.Judged():
            state, verdict = "promoted" if event.promoted else "refused", event.model_dump_json()
            yield _update("adapters", event.agent, event.adapter, state=state, verdict=verdict)
        case events.Calibrated():
            whose = event.model_dump(include={"agent", "setup", "adapter"})
            yield _insert("calibrations", seq=seq, calibrated=event.model_dump_json(), **whose)
        case events.RolledBack():
            yield _update("adapters", event.agent, event.adapter, state="rolled back")
        case _:
            assert_never(event)


def _new_task(seq: int, event: events.Asked | events.Imported, /, **columns: object) -> Statement:
    task = {"agent": event.agent, "id": event.id, "input": event.input, "subject": event.subject}
    return _insert("tasks", seq=seq, changed_seq=seq, key=input_key(event.input), **task, **columns)


def _insert(table: str, /, **columns: object) -> Statement:
    return _insertion(table, *columns), (*columns.values(),)


@cache
def _insertion(table: str, *columns: str) -> str:
    return f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"


def _update(table: str, agent: str, id: str, /, **columns: object) -> Statement:
    sets = ", ".join(f"{name} = ?" for name in columns)
    return f"UPDATE {table} SET {sets} WHERE agent = ? AND id = ?", (*columns.values(), agent, id)
