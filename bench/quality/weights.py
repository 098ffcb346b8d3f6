"""One cycle of equal minutes on the same invented tasks, with knowledge and without."""

import random
from dataclasses import replace
from functools import partial
from statistics import fmean, quantiles
from typing import Any

from common.harness import gain
from common.lab import Row, Run, open_lab
from habitd.daemon.evaluation.gate import Evidence, GateDecision, decide
from habitd.daemon.learning.jobs import PractiseJob
from quality.knowledge import right, score, with_memory_alone

ROWS = {
    "whole": {"schedule": "sequential"},
    "grpo": {"schedule": "off"},
    "no_contrast": {"schedule": "sequential", "contrast": 0},
    "asynchronous": {"schedule": "asynchronous"},
}
TRAIN = {"passes": 8, "reinforce_share": 0.5, "distill_share": 0}
RESAMPLES = 2000


def measure(run: Run, minutes: float, rows: list[str]) -> dict[str, float]:
    async def practise() -> Any:
        async with open_lab(run, "practised", copy_of="memory") as lab:
            return await lab.run(PractiseJob(minutes, train=False))

    async def train(row: str) -> Any:
        sections = {"train": TRAIN | {"minutes": minutes}}
        settings = {"copy_of": "practised", "sections": sections, "timed": True}
        async with open_lab(run, row, **settings, evolve=ROWS[row]) as lab:
            return await lab.train(_always_promote)

    memory, scores, figures = with_memory_alone(run), {}, dict[str, float]()
    run.once("practised", practise)
    for row in rows:
        verdict = run.once(row, partial(train, row))
        scores[row] = run.scored(row, partial(score, run, row))
        grpo = verdict["training"].get("reinforcement") or {}
        figures[row] = fmean(right(scores[row]))
        figures[f"{row}_gate_lead"] = verdict["fixed"] - verdict["broke"]
        figures |= {f"{row}_{name}": grpo.get(name, 0) for name in ("updates", "contrasted")}
        if row == "whole":
            figures |= saving("token_saving", scores[row], memory)
            brief = run.scored("one_example", partial(score, run, row, memories=1))
            figures |= saving("token_saving_one_example", brief, memory)
            figures |= gain("one_example_gain", right(brief), right(scores[row]))
        elif "whole" in scores:
            name = "coevolution_gain" if row == "grpo" else f"whole_over_{row}"
            figures |= gain(name, right(scores["whole"]), right(scores[row]))
    return figures


def _always_promote(evidence: Evidence) -> GateDecision:
    """The gate has about a dozen tasks here, so its noise would hide the differences of rows."""
    return replace(decide(evidence), promoted=True)


def saving(name: str, ours: list[Row], theirs: list[Row]) -> dict[str, float]:
    """The share of tokens saved for each right answer, with a paired bootstrap's interval."""

    def cost(scores: list[Row]) -> float:
        tokens = sum(one["prompt_tokens"] + one["output_tokens"] for one in scores)
        return max(tokens, 1) / max(sum(right(scores)), 1)

    def saved(places: list[int]) -> float:
        return 1 - cost([ours[n] for n in places]) / cost([theirs[n] for n in places])

    places, rng = [*range(len(ours))], random.Random(0)
    cuts = quantiles((saved(rng.choices(places, k=len(places))) for _ in range(RESAMPLES)), n=40)
    interval = {name: saved(places), f"{name}_low": cuts[0], f"{name}_high": cuts[-1]}
    return interval | {f"{name}_from": cost(theirs), f"{name}_to": cost(ours)}
