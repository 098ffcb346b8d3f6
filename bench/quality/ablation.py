"""All four abilities against trajectories with a use-only adapter, and without each of them.

The two sides share one warm-up. The full method then answers further tasks, which the other side
imports, and distils its abilities. Both adapters are served whatever the gate would say.
"""

import argparse
from functools import partial
from statistics import fmean
from typing import Any

from common.harness import gain, stream_for
from common.lab import Run, open_lab
from habitd.daemon.config.job import TrainingJob
from habitd.daemon.learning.reflection import writing

ABILITIES = ("attribute", "select", "write", "maintain")
PLAIN, FULL = dict.fromkeys(ABILITIES, False), dict.fromkeys(ABILITIES, True)
WITHOUT = {"no_selection": "select", "no_writing": "write", "no_attribution": "attribute"}
EXAMPLES, STREAMED, TEST_ROWS = 200, 30, 120
MINUTES, DISTILLING = 6.0, {"train": {"distill_share": 0.99, "passes": 99}}


def run_for(options: argparse.Namespace) -> Run:
    stream = stream_for(options.data, "sql", lambda one: one.has_database)
    return Run.of(options, stream, "abilities", EXAMPLES, TEST_ROWS)


def prepare(run: Run, minutes: float | None) -> Any:
    """Leaves the folders "use_only" and "full". Returns the report of the latter's training."""
    rows = run.stream.rows("train", EXAMPLES + STREAMED)

    async def warm_up() -> Any:
        async with open_lab(run, "plain", anew=True, **PLAIN) as lab:
            await lab.teach(rows[:EXAMPLES])
            return await lab.train_and_serve()

    async def imported() -> None:
        async with open_lab(run, "use_only", copy_of="plain", **PLAIN) as lab:
            await lab.teach(rows[EXAMPLES:])

    async def streamed() -> None:
        async with open_lab(run, "streamed", copy_of="plain", **FULL) as lab:
            await lab.agent.memory.current()
            taught = lab.core.reader.graded_since(lab.agent.name, 0, EXAMPLES)
            tools = [*filter(None, (writing.tool(lab.agent, task) for task in taught))]
            await lab.core.log.append(*lab.agent.memory.notes.new(tools))
            await lab.learn(rows[EXAMPLES:], reveal=True)

    async def distilled() -> Any:
        async with open_lab(run, "full", copy_of="streamed", sections=DISTILLING, **FULL) as lab:
            return await lab.train_and_serve(minutes or MINUTES, _without_new_answers)

    run.once("plain-cycle", warm_up)
    run.once("use_only", imported)
    run.once("streamed", streamed)
    return run.once("full-cycle", distilled)


def measure(options: argparse.Namespace) -> dict[str, float]:
    report = prepare(run := run_for(options), options.minutes)

    async def score(name: str, keys: dict[str, bool]) -> list[bool]:
        async with open_lab(run, name, **keys) as lab:
            return await lab.score(run.tests)

    right = {
        name: run.scored(name, partial(score, name, keys))
        for name, keys in (("use_only", PLAIN), ("full", FULL))
    }
    figures = gain("opd_gain", right["full"], right["use_only"])
    figures |= {f"{name}_steps": one["steps"] for name, one in report["abilities"].items()}
    if "defaults" in (options.rows or ["defaults"]):  # no selection, and so nothing to distil
        right["defaults"] = run.scored("defaults", partial(score, "streamed", {}))
        figures |= gain("defaults_gain", right["defaults"], right["use_only"])
    for row, ability in WITHOUT.items():
        if row in (options.rows or WITHOUT):
            right[row] = run.scored(row, partial(score, "full", FULL | {ability: False}))
            figures |= gain(f"{row.removeprefix('no_')}_gain", right["full"], right[row])
    return {name: fmean(scores) for name, scores in right.items()} | figures


def _without_new_answers(job: TrainingJob) -> TrainingJob:
    """The other side's adapter has not learnt them either."""
    return job.model_copy(update={"examples": tuple(e for e in job.examples if not e.fresh)})
