"""Notes in words, for SQL: common gain against other ways to keep them, with the weights fixed."""

import argparse
from functools import partial
from statistics import fmean
from typing import Any

from common.harness import gain, stream_for
from common.lab import Row, Run, open_lab
from habitd.daemon.learning.knowledge.evolver import evolve
from habitd.store.events import Revised
from quality.consolidation import METHODS

EXAMPLES, MINUTES, TEST_ROWS = 100, 5.0, 300


def with_memory_alone(run: Run) -> list[Row]:
    """Scores the examples alone. Leaves the folder `memory`, which the other rows start from."""
    run.once("memory", partial(_teach, run, "memory"))
    return run.scored("memory", partial(score, run, "memory"))


async def score(run: Run, name: str) -> list[Row]:
    async with open_lab(run, name) as lab:
        return await lab.scores(run.tests)


def right(scores: list[Row]) -> list[bool]:
    return [one["correct"] for one in scores]


def measure(options: argparse.Namespace) -> dict[str, float]:
    stream = stream_for(options.data, "sql", lambda one: one.has_database)
    minutes, rows = (
        options.minutes or MINUTES,
        [r for r in METHODS if r in (options.rows or METHODS)],
    )
    run = Run.of(options, stream, ("notes", minutes), EXAMPLES, TEST_ROWS)
    results, figures = {"memory": right(with_memory_alone(run))}, dict[str, float]()
    for row in rows:
        report = run.once(row, partial(_evolve, run, row, minutes))
        results[row] = right(run.scored(row, partial(score, run, row)))
        figures |= {f"{row}_rounds": report["rounds"], f"{row}_notes": len(report["adopted"])}
        figures |= gain(f"{row}_over_memory", results[row], results["memory"])
        if waiting := report["waiting"]:
            lenient = run.scored(f"{row}-lenient", partial(_with_waiting, run, row, waiting))
            figures[f"{row}_waiting"] = len(waiting)
            figures |= gain(f"{row}_lenient_over_memory", right(lenient), results["memory"])
        if row == "evolved":
            figures |= _per_update(report["updates"])
        elif "evolved" in results:
            name = "knowledge_gain" if row == "accept_all" else f"evolved_over_{row}"
            figures |= gain(name, results["evolved"], results[row])
    return {row: fmean(rights) for row, rights in results.items()} | figures


async def _teach(run: Run, name: str) -> None:
    async with open_lab(run, name, anew=True) as lab:
        await lab.teach(run.stream.rows("train", run.train_rows))


async def _evolve(run: Run, row: str, minutes: float) -> Any:
    async with open_lab(run, row, copy_of="memory", timed=True) as lab:
        result = await evolve(
            lab.core.services, lab.agent, 60 * minutes, lambda _: None, METHODS[row]
        )
        return result.model_dump(mode="json")


async def _with_waiting(run: Run, row: str, waiting: list[str]) -> list[Row]:
    """Scores with the waiting notes adopted, as if a note needed only to do no harm."""
    async with open_lab(run, f"{row}-lenient", copy_of=row) as lab:
        adopted = Revised(agent=lab.agent.name, cause="round", adapter=None, adopted=waiting)
        await lab.core.log.append(adopted)
        return await lab.scores(run.tests)


def _per_update(updates: list[Row]) -> dict[str, float]:
    """Mean counts for an update, on the held-out tasks that it bears on."""
    counts = ("errors", "corrected", "successes", "preserved") if updates else ()
    means = {f"{name}_per_update": fmean(one[name] for one in updates) for name in counts}
    adopted = sum(update["adopted"] for update in updates)
    return {"updates_tried": len(updates), "updates_adopted": adopted} | means
