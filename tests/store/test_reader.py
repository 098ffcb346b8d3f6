from contextlib import closing

import pytest

from habitd.store.events import Imported
from habitd.store.experience import input_key
from habitd.store.log import Log
from habitd.store.reader import Reader

QUESTIONS = {
    "task": ("a", "7"),
    "tasks_at": ([7, 8],),
    "waiting": ("a", 8),
    "unsent": (8,),
    "queued": ("a",),
    "graded_since": ("a", 1995, 8),
    "graded_alike": ("a", input_key("task 7")),
    "changed_since": (1995, 8),
}


@pytest.mark.parametrize("question", QUESTIONS)
async def test_what_each_task_asks_does_not_walk_the_log(folder, question):
    async with Log.open(folder) as log:
        examples = (
            Imported(agent="a", id=str(n), input=f"task {n}", expected=1) for n in range(2000)
        )
        await log.append(*examples)
    reader, hundreds_of_steps = Reader(folder.log), []
    reader._db.set_progress_handler(lambda: hundreds_of_steps.append(1), 100)
    getattr(reader, question)(*QUESTIONS[question])
    reader.close()
    assert len(hundreds_of_steps) < 10


@pytest.mark.parametrize(
    ("question", "index"),
    [("waiting", "tasks_waiting"), ("queued", "tasks_waiting"), ("unsent", "tasks_unsent")],
)
async def test_a_poll_reads_only_its_partial_index_and_sorts_nothing(folder, question, index):
    async with Log.open(folder):
        with closing(Reader(folder.log)) as reader:
            reader._db.set_trace_callback((queries := []).append)
            getattr(reader, question)(*QUESTIONS[question])
            [step] = reader._db.execute(f"EXPLAIN QUERY PLAN {queries[0]}")
    assert f"INDEX {index}" in step["detail"]
