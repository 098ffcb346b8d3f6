"""Whatever is appended, erased and reopened, in whatever order, the log agrees with a dict."""

import asyncio
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from habitd.store.erasure import Search
from habitd.store.events import Answered, Asked, Graded
from habitd.store.folder import Folder
from habitd.store.log import Log
from habitd.store.outputs import Text
from habitd.store.reader import Reader
from habitd.store.verify import verify

TASKS = st.tuples(st.sampled_from(["a", "b"]), st.sampled_from(["1", "2", "'; --", "\0é"]))
ACTIONS = st.tuples(st.sampled_from(["ask", "ask", "answer", "grade", "erase"]), TASKS, st.text())
RUNS = st.lists(st.lists(ACTIONS, max_size=12), min_size=1, max_size=3)
quickly = settings(max_examples=60, deadline=None, derandomize=True, database=None)


async def play(folder, runs):
    model = {}
    for actions in runs:
        async with Log.open(folder) as log:
            for action, (agent, id), text in actions:
                task = model.get((agent, id))
                if action == "ask" and not task:
                    log.append(Asked(agent=agent, id=id, input=text))
                    model[agent, id] = {"input": text, "expected": None, "state": "waiting"}
                elif action == "answer" and task and task["state"] == "waiting":
                    log.append(Answered(agent=agent, id=id, output=text, confidence=1))
                    task["state"] = "done"
                elif action == "grade" and task:
                    log.append(Graded(agent=agent, id=id, expected=text))
                    task["expected"] = Text(text)
                elif action == "erase" and task:
                    await log.append()
                    with closing(Reader(folder.log)) as reader:
                        await log.append(
                            *Search(folder, agent, [reader.task(agent, id).seq]).scope().facts()
                        )
                        await log.purge(reader.unpurged())
                    del model[agent, id]
    return model


@quickly
@given(RUNS)
def test_the_views_follow_and_the_chain_verifies(runs):
    with tempfile.TemporaryDirectory() as root:
        model = asyncio.run(play(folder := Folder(Path(root)), runs))
        assert verify(folder).problems == []
        with closing(Reader(folder.log)) as reader:
            assert sum(reader.counts(agent).tasks for agent in "ab") == len(model)
            for place, fields in model.items():
                assert {name: getattr(reader.task(*place), name) for name in fields} == fields


@quickly
@given(RUNS, st.integers(0, 99), st.data())
def test_any_change_to_any_event_is_found(runs, place, data):
    changes = [
        *(f"UPDATE events SET {c} = {c} || '1'" for c in ("kind", "agent", "digest", "hash")),
        *(f"UPDATE events SET {column} = {column} + 1" for column in ("at", "version")),
        *("UPDATE payloads SET body = body || ' '", "UPDATE payloads SET salt = x'00'"),
        *("DELETE FROM payloads", "DELETE FROM events"),
    ]
    with tempfile.TemporaryDirectory() as root:
        asyncio.run(play(folder := Folder(Path(root)), [[("ask", ("c", "1"), "hi")], *runs]))
        with closing(sqlite3.connect(folder.log)) as db, db:
            triggers = db.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'")
            for [trigger] in triggers.fetchall():
                db.execute(f"DROP TRIGGER {trigger}")
            seqs = db.execute("SELECT seq FROM payloads").fetchall()
            change = data.draw(st.sampled_from(changes))
            db.execute(f"{change} WHERE seq = ?", seqs[place % len(seqs)])
        assert verify(folder).problems
