"""Hidden house rules, found from right or wrong alone: by knowledge rounds, and with training."""

import argparse
from contextlib import ExitStack
from functools import partial
from statistics import fmean
from typing import Any

from common.harness import gain
from common.lab import Run, open_lab
from habitd.daemon.agent.payloads import Arm
from habitd.daemon.learning.jobs import TrainJob
from habitd.daemon.learning.knowledge.evolver import evolve
from habitd.daemon.learning.knowledge.rounds import Rounds
from quality import house_jobs
from quality.cached_mentor import upstream_table
from quality.consolidation import InWords, MentorsRules

TASKS, TRIES, TEST_ROWS = 150, 5, 150
MINUTES = 600  # rounds end when each task has been reflected on
MENTOR = "ibm-granite/granite-3.3-2b-instruct"
REQUESTS = 64  # a day, of which the mentor gets half
KEYS = {"write": False}  # the other side has no note at all

KNOWLEDGE = {"rules": Rounds, "words": InWords, "mentor": MentorsRules}
WEIGHTS = {"whole": ("evolved", 0.3), "grpo": ("rewarded", 0), "no_contrast": ("evolved", 0)}
ROWS = (*KNOWLEDGE, "encoder", *WEIGHTS)
TRAIN = {"train": {"reinforce_share": 0.7, "distill_share": 0, "passes": 99}}
CYCLE_MINUTES, QUICK_MINUTES = 13.0, 2.5


def measure(options: argparse.Namespace) -> dict[str, float]:
    stream = house_jobs.written(options.job, options.out / "jobs" / options.job)
    run, rows = (
        Run.of(options, stream, ("house", options.minutes), TASKS, TEST_ROWS),
        options.rows or ROWS,
    )
    solved = run.once("rewarded", partial(_learn, run))
    figures = {f"right_at_try_{n}": count / TASKS for n, count in enumerate(solved, 1)}
    figures["no_notes"] = fmean(none := _scored(run, "rewarded"))
    for row in (row for row in KNOWLEDGE if row in rows):
        report = _evolved(run, row, options)
        figures[row] = fmean(right := _scored(run, _folder(row)))
        figures |= gain("splice_gain" if row == "rules" else f"{row}_gain", right, none)
        figures[f"{row}_notes"] = len(report["adopted"])
        if report.get("mentor"):
            figures["mentor_answers"] = report["mentor"]["answered"]
    if "encoder" in rows:
        figures |= _beside_an_encoder(run, options)
    if chosen := [row for row in WEIGHTS if row in rows]:
        _evolved(run, "rules", options)
        figures |= _with_training(run, chosen, options.minutes or CYCLE_MINUTES)
    return figures


async def _learn(run: Run) -> list[int]:
    """A wrong task is asked again at once. Returns how many each try got right."""
    solved = [0] * TRIES
    async with open_lab(run, "rewarded", anew=True, **KEYS) as lab:
        for row in run.stream.rows("train", run.train_rows):
            for attempt in range(TRIES):
                if await lab.learn([row], reveal=False) == [True]:
                    solved[attempt] += 1
                    break
    return solved


def _folder(row: str) -> str:
    return "evolved" if row == "rules" else row


def _evolved(run: Run, row: str, options: argparse.Namespace) -> Any:
    async def rounds() -> Any:
        with ExitStack() as stack:
            sections = {}
            if row == "mentor":
                server = upstream_table(options.mentor or MENTOR, options.out)
                sections["upstream"] = stack.enter_context(server) | {"daily_requests": REQUESTS}
            opening = open_lab(run, _folder(row), copy_of="rewarded", sections=sections, **KEYS)
            async with opening as lab:
                services, method = lab.core.services, KNOWLEDGE[row]
                result = await evolve(services, lab.agent, 60 * MINUTES, lambda _: None, method)
                notes = lab.agent.memory.catalogue.notes
                texts = [notes[id].noted.text for id in result.adopted]
                return result.model_dump(mode="json") | {"texts": texts}

    return run.once(f"{row}-rounds", rounds)


def _beside_an_encoder(run: Run, options: argparse.Namespace) -> dict[str, float]:
    """Each side also has a quick cycle, as an agent with its defaults would."""

    async def train(name: str, source: str) -> Any:
        async with open_lab(run, name, copy_of=source, shortcuts=True, **KEYS) as lab:
            return await lab.run(TrainJob(QUICK_MINUTES, quick=True))

    _evolved(run, "rules", options)
    right = {}
    for name, source in (("encoder", "rewarded"), ("encoder_rules", "evolved")):
        run.once(f"{name}-cycle", partial(train, name, source))
        right[name] = _scored(run, name, shortcuts=True)
    means = {name: fmean(scores) for name, scores in right.items()}
    return means | gain("gain_with_encoder", right["encoder_rules"], right["encoder"])


def _with_training(run: Run, rows: list[str], minutes: float) -> dict[str, float]:
    """Each row has the same minutes, mostly for GRPO, and is served whatever the gate says."""

    async def train(row: str) -> Any:
        source, contrast = WEIGHTS[row]
        keys = KEYS | {"evolve": {"schedule": "sequential", "contrast": contrast}}
        async with open_lab(run, row, copy_of=source, sections=TRAIN, **keys) as lab:
            return await lab.train_and_serve(minutes, knowledge=row != "grpo")

    figures, served, alone = dict[str, float](), {}, {}
    for row in rows:
        grpo = run.once(f"{row}-cycle", partial(train, row))["reinforcement"]
        figures |= {f"{row}_{name}": grpo[name] for name in ("groups", "updates", "contrasted")}
        alone[row] = _scored(run, row, "adapter")
        figures[f"{row}_weights_alone"] = fmean(alone[row])
        if row != "no_contrast":
            served[row] = _scored(run, row)
            figures[row] = fmean(served[row])
    for name, scores, other in (
        ("coevolution_gain", served, "grpo"),
        ("absorbed_gain", alone, "grpo"),
        ("contrast_gain", alone, "no_contrast"),
    ):
        if {"whole", other} <= scores.keys():
            figures |= gain(name, scores["whole"], scores[other])
    return figures


def _scored(run: Run, name: str, arm: Arm = "served", **keys: Any) -> list[bool]:
    async def score() -> list[bool]:
        async with open_lab(run, name, **KEYS, **keys) as lab:
            return await lab.score(run.tests, arm)

    return run.scored(f"{name}-{arm}", score)
