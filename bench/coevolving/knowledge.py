"""Knowledge rounds with the weights fixed, and what their knowledge does for another model."""

from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any

from coevolving.rivals import METHODS
from evolving.lab import Row, Run, lab
from habitd.store.events import Revised
from harness import gain

OTHER_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


def with_memory_alone(run: Run) -> list[Row]:
    """Leaves the folder `memory`, which the other rows start from."""
    run.once("memory", partial(_teach, run, "memory"))
    return run.scored("memory", partial(score, run, "memory"))


async def score(run: Run, name: str, **settings: Any) -> list[Row]:
    async with lab(run, name, **settings) as one:
        return await one.scores(run.tests)


def right(scores: list[Row]) -> list[bool]:
    return [one["correct"] for one in scores]


def measure(run: Run, minutes: float, rows: list[str]) -> dict[str, float]:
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


def transfer(run: Run, minutes: float) -> dict[str, float]:
    """The other model has the same examples on both sides, and has written no note of its own."""
    other = {"sections": {"model": {"base": OTHER_MODEL}}}

    async def move() -> Any:
        async with lab(run, "evolved") as source:
            notes = await source.control.knowledge(source.agent)
        async with lab(run, "moved", copy_of="bare", **other) as target:
            return await target.control.take_in(target.agent, notes)

    run.once("memory", partial(_teach, run, "memory"))
    run.once("bare", partial(_teach, run, "bare", write=False))
    run.once("evolved", partial(_evolve, run, "evolved", minutes))
    moved = run.once("moved", move)["imported"]
    before, after = (
        right(run.scored(f"other-{name}", partial(score, run, name, **other)))
        for name in ("bare", "moved")
    )
    return {"other_model": fmean(before), "moved": moved} | gain("transfer_gain", after, before)


async def _teach(run: Run, name: str, **keys: Any) -> None:
    async with lab(run, name, anew=True, **keys) as one:
        await one.teach(run.stream.rows("train", run.train_rows))


async def _evolve(run: Run, row: str, minutes: float) -> Any:
    async with lab(run, row, copy_of="memory", timed=True) as one:
        evolver = replace(one.core.evolver, method=METHODS[row])
        return await evolver.run(one.agent, 60 * minutes, lambda _: None)


async def _with_waiting(run: Run, row: str, waiting: list[str]) -> list[Row]:
    """As if a note needed only to cost nothing on the held-out tasks."""
    async with lab(run, f"{row}-lenient", copy_of=row) as one:
        adopted = Revised(agent=one.agent.name, cause="round", adapter=None, adopted=waiting)
        await one.core.log.append(adopted)
        return await one.scores(run.tests)


def _per_update(updates: list[Row]) -> dict[str, float]:
    """On the held-out tasks that each bears on."""
    counts = ("errors", "corrected", "successes", "preserved") if updates else ()
    means = {f"{name}_per_update": fmean(one[name] for one in updates) for name in counts}
    adopted = sum(update["adopted"] for update in updates)
    return {"updates_tried": len(updates), "updates_adopted": adopted} | means
