"""The SQL statements by which each event updates the views."""

import json
from collections.abc import Iterator
from functools import cache
from typing import TypeAlias, assert_never

from habitd.store import events
from habitd.store.experience import input_key
from habitd.store.migrations import MIGRATIONS

TABLES = (
    *("tasks", "notes", "samples", "reviews", "rounds", "stages"),
    *("adapters", "calibrations", "sittings", "cycles", "erasures"),
    *("continuations", "observations", "gauges", "shipments", "renames"),
    *("traffic", "comparisons"),
)
REPLAY = "SELECT seq, at, body, version FROM events JOIN payloads USING (seq) ORDER BY seq"

Statement: TypeAlias = tuple[str, tuple[object, ...]]
_Solved: TypeAlias = events.Imported | events.Invented


def schema(since: int = 0) -> str:
    """The SQL script that takes a database from format `since` to the current one."""
    return "".join(MIGRATIONS[since:])


def changes(seq: int, at: float, event: events.Event) -> Iterator[Statement]:
    match event:
        case events.Asked():
            reply = event.reply.model_dump_json() if event.reply else None
            framing = event.framing.model_dump_json() if event.framing else None
            how = {"reply": reply, "framing": framing, "unattended": event.unattended}
            yield _new_task(seq, event, state="waiting", **how)
        case events.Continued():
            whose = event.model_dump(include={"agent", "id"})
            yield _insert("continuations", seq=seq, event=event.model_dump_json(), **whose)
        case events.Observed():
            yield _insert(
                "observations", seq=seq, **event.model_dump(include={"agent", "topic", "text"})
            )
        case events.ConfidenceFitted():
            whose = event.model_dump(include={"agent", "setup", "adapter"})
            yield _insert("gauges", seq=seq, event=event.model_dump_json(), **whose)
        case events.Imported():
            yield _solved_task(seq, event)
        case events.Invented():
            steps = json.dumps([step.model_dump() for step in event.steps])
            yield _solved_task(seq, event, steps=steps, invention=event.invention.model_dump_json())
        case events.Practised() | events.EvolutionRan():
            yield _insert("sittings", seq=seq, agent=event.agent, kind=event.kind, at=at)
        case events.Stepped():
            yield (
                "UPDATE tasks SET steps = json_set(steps, ?, json(?)) WHERE agent = ? AND id = ?",
                (f"$[{event.number}]", event.step.model_dump_json(), event.agent, event.id),
            )
        case events.Answered():
            # Feedback that arrived before the answer applies only now, so graded_seq moves up.
            yield (
                "UPDATE tasks SET episode = ?, state = iif(reply IS NULL, 'done', 'unsent'),"
                " graded_seq = iif(graded_seq IS NULL, NULL, ?), changed_seq = ?"
                " WHERE agent = ? AND id = ?",
                (event.model_dump_json(), seq, seq, event.agent, event.id),
            )
            if event.route == "upstream" and event.output:
                yield _taught_by_upstream(seq, event)
        case events.Audited():
            yield _taught_by_upstream(seq, event)
        case events.Routed():
            yield _insert("traffic", seq=seq, at=at, **event.model_dump(exclude={"kind"}))
        case events.Compared():
            yield _insert("comparisons", seq=seq, **event.model_dump(exclude={"kind"}))
        case events.Graded(withdrawn=True):
            yield (
                "UPDATE tasks SET feedback = NULL, comment = NULL, reward = NULL,"
                " reward_seq = NULL, expected = imported, withdrawn = 1, changed_seq = ?,"
                " expected_seq = iif(imported IS NULL, NULL, seq),"
                " graded_seq = iif(imported IS NULL, upstream_seq, seq) WHERE agent = ? AND id = ?",
                (seq, event.agent, event.id),
            )
            yield "DELETE FROM samples WHERE agent = ? AND task = ?", (event.agent, event.id)
            yield _insert("notes", seq=seq, agent=event.agent, event=event.model_dump_json())
        case events.Graded():
            columns: dict[str, object] = {"feedback": event.model_dump_json(), "changed_seq": seq}
            if event.comment is not None:
                columns["comment"] = event.comment
            if event.reward is not None:
                columns |= {"reward": event.reward, "reward_seq": seq, "graded_seq": seq}
            if event.expected is not None:
                expected = json.dumps(event.expected.value)
                columns |= {"expected": expected, "expected_seq": seq, "graded_seq": seq}
            yield _update("tasks", event.agent, event.id, **columns)
        case events.Delivered():
            yield _update("tasks", event.agent, event.id, state="done")
        case events.Noted() | events.MemoryEdited() | events.LookedUp() | events.Revised():
            yield _insert("notes", seq=seq, agent=event.agent, event=event.model_dump_json())
        case events.Credited():
            yield (
                "DELETE FROM samples WHERE agent = ? AND task = ? AND NOT paired",
                (event.agent, event.id),
            )
            for memory, chance in (dict.fromkeys(event.picked, 1.0) | event.chances).items():
                yield _sample(seq, event, memory, memory in event.picked, chance, event.reward)
            yield (  # the feedback was undone while it was being reviewed
                "DELETE FROM samples WHERE agent = ?1 AND task = ?2 AND (SELECT withdrawn"
                " AND feedback IS NULL FROM tasks WHERE agent = ?1 AND id = ?2)",
                (event.agent, event.id),
            )
        case events.Replayed():
            yield _sample(seq, event, event.memory, True, 0.5, event.reward_with)
            yield _sample(seq, event, event.memory, False, 0.5, event.reward_without)
        case events.Reviewed():
            yield _insert("reviews", seq=seq, **event.model_dump(exclude={"kind"}))
        case events.Evolved():
            whose = event.model_dump(include={"agent", "weights"})
            yield _insert("rounds", seq=seq, event=event.model_dump_json(), **whose)
        case events.Staged():
            yield _insert("stages", seq=seq, agent=event.agent, event=event.model_dump_json())
        case events.CycleRan():
            if not event.error:
                yield "DELETE FROM stages WHERE agent = ?", (event.agent,)
            yield _insert("cycles", seq=seq, at=at, **event.model_dump(exclude={"kind"}))
        case events.Trained():
            facts = {"state": "candidate", "trained": event.model_dump_json()}
            facts |= event.model_dump(include={"sha256", "base"})
            facts |= {"retriever": event.retriever.model_dump_json()} if event.retriever else {}
            yield _insert("adapters", seq=seq, agent=event.agent, id=event.adapter, at=at, **facts)
        case events.JobExported():
            whose = event.model_dump(include={"agent", "job"})
            yield _insert("shipments", seq=seq, event=event.model_dump_json(), **whose)
        case events.Judged():
            state, verdict = "promoted" if event.promoted else "refused", event.model_dump_json()
            yield _update("adapters", event.agent, event.adapter, state=state, verdict=verdict)
        case events.ThresholdsFitted():
            whose = event.model_dump(include={"agent", "setup", "adapter"})
            yield _insert("calibrations", seq=seq, calibrated=event.model_dump_json(), **whose)
        case events.RolledBack():
            yield _update("adapters", event.agent, event.adapter, state="rolled back")
        case events.Erased():
            for adapter in event.adapters:
                yield _update("adapters", event.agent, adapter, state="erased")
            whose = event.model_dump(include={"agent", "retrain"})
            yield _insert("erasures", seq=seq, owed=event.model_dump_json(), **whose)
        case events.Purged():
            yield "UPDATE erasures SET owed = NULL WHERE agent = ?", (event.agent,)
        case events.Renamed():  # the writer then replays the log, under the new name
            yield _insert("renames", seq=seq, **event.model_dump(exclude={"kind"}))
        case _:
            assert_never(event)


def _new_task(seq: int, event: events.Asked | _Solved, /, **columns: object) -> Statement:
    task = {"agent": event.agent, "id": event.id, "input": event.input}
    columns["subject"] = None if isinstance(event, events.Invented) else event.subject
    return _insert("tasks", seq=seq, changed_seq=seq, key=input_key(event.input), **task, **columns)


def _solved_task(seq: int, event: _Solved, /, **columns: object) -> Statement:
    answer = json.dumps(event.expected.value)
    columns |= {"expected": answer, "imported": answer, "expected_seq": seq, "graded_seq": seq}
    return _new_task(seq, event, state="done", **columns)


def _taught_by_upstream(seq: int, event: events.Answered | events.Audited) -> Statement:
    return (
        "UPDATE tasks SET upstream = ?1, upstream_seq = ?2, changed_seq = ?2,"
        " graded_seq = coalesce(graded_seq, ?2) WHERE agent = ?3 AND id = ?4",
        (json.dumps(event.output.value if event.output else None), seq, event.agent, event.id),
    )


def _sample(
    seq: int,
    event: events.Credited | events.Replayed,
    memory: str,
    picked: bool,
    chance: float,
    reward: float,
) -> Statement:
    task = {"task": event.id, **event.model_dump(include={"agent", "draw", "adapter"})}
    pick = {"memory": memory, "picked": picked, "chance": chance, "reward": reward}
    return _insert("samples", seq=seq, paired=event.kind == "replay", **task, **pick)


def _insert(table: str, /, **columns: object) -> Statement:
    return _insertion(table, *columns), (*columns.values(),)


@cache
def _insertion(table: str, *columns: str) -> str:
    return f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"


def _update(table: str, agent: str, id: str, /, **columns: object) -> Statement:
    sets = ", ".join(f"{name} = ?" for name in columns)
    return f"UPDATE {table} SET {sets} WHERE agent = ? AND id = ?", (*columns.values(), agent, id)
