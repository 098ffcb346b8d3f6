"""The daemon's own RiskMonitor, against simulated students whose every loss is known."""

import math
import random
from collections.abc import Callable, Iterator
from itertools import islice
from statistics import fmean, median, quantiles

from habitd.daemon.config.endpoint import Upstream
from habitd.daemon.evaluation.risk import RiskMonitor

SPEC = Upstream(url="http://127.0.0.1", model="simulated")  # for its defaults
TASKS = 10_000  # of a run
MOST_DRIFT_TASKS = 3000

Student = Callable[[random.Random, int], tuple[float, float]]
"""From the count of upstream's answers so far, to a task's score and its chance of a loss."""


def calibrated(rng: random.Random, taught: int) -> tuple[float, float]:
    """Right 0.80 of the time after 1,000 answers, and 0.90 after 4,000."""
    logit = min(0.85 * math.log(taught + 20) - 3.4, 4.2) + rng.gauss(0, 2.2)
    score = 1 / (1 + math.exp(-logit))
    return score, 1 - score


def overconfident(rng: random.Random, taught: int) -> tuple[float, float]:
    score, risk = calibrated(rng, taught)
    return score / (score + risk / 10), risk


def retrained(rng: random.Random, taught: int) -> tuple[float, float]:
    """Its scores turn overconfident at a stroke, late in the run."""
    return (calibrated if taught < 4500 else overconfident)(rng, taught)


def uninformative(rng: random.Random, taught: int) -> tuple[float, float]:
    return rng.random(), calibrated(rng, taught)[1]


def just_above(rng: random.Random, taught: int) -> tuple[float, float]:
    return calibrated(rng, taught)[0], 1.04 * SPEC.max_error


def noisy_upstream(rng: random.Random, taught: int) -> tuple[float, float]:
    """Upstream errs at random, so often that only the surest answers are within the bound."""
    score, risk = calibrated(rng, taught)
    return score, 1 - (1 - risk) * (1 - 0.7 * SPEC.max_error)


STUDENTS = (calibrated, overconfident, retrained, uninformative, just_above, noisy_upstream)


class Run:
    def __init__(self, seed: int) -> None:
        self.monitor = RiskMonitor(SPEC.max_error, SPEC.confidence, SPEC.audit_share)
        self._rng, self._taught = random.Random(seed), 0

    def tasks(self, student: Student) -> Iterator[tuple[bool, bool, bool]]:
        """For ever: whether the local answer was served, was audited, and differed."""
        monitor, rng = self.monitor, self._rng
        while True:
            score, risk = student(rng, self._taught)
            local, loss = monitor.admits(score), rng.random() < risk
            audit = local and rng.random() < monitor.audit_chance
            if audit or not local:
                monitor.add(score, loss, monitor.weight(score), audit)
                self._taught += 1
            yield local, audit, loss

    def drift_tasks(self, student: Student) -> int:
        """Until no answer is local, after a third of the answers have turned wrong."""

        def drifted(rng: random.Random, taught: int) -> tuple[float, float]:
            score, risk = student(rng, taught)
            return score, 1 - (1 - risk) * 2 / 3

        tasks = enumerate(islice(self.tasks(drifted), MOST_DRIFT_TASKS), 1)
        return next((n for n, _ in tasks if self.monitor.threshold is None), MOST_DRIFT_TASKS)


def measure(student: Student, runs: int, tasks: int = TASKS) -> dict[str, float]:
    """Means over the runs. Drift follows each run that ends with answers served locally."""
    each, delays = [], []
    for run in map(Run, range(runs)):
        done = [*islice(run.tasks(student), tasks)]
        last = done[-(tasks // 5) :]
        each.append(
            {
                "violations": _error(done) > SPEC.max_error,
                "admitted": any(local for local, _, _ in done),
                "local": fmean(local and not audit for local, audit, _ in last),
                "error": _error(last),
                "local_overall": fmean(local and not audit for local, audit, _ in done),
                "false_alarms": run.monitor.alarms,
            }
        )
        if run.monitor.threshold is not None:
            delays.append(run.drift_tasks(student))
    figures = {name: fmean(one[name] for one in each) for name in each[0]}
    if len(delays) > 1:
        slow = quantiles(delays, n=20, method="inclusive")[-1]
        figures |= {"drift_tasks": median(delays), "drift_tasks_p95": slow}
    return figures


def _error(tasks: list[tuple[bool, bool, bool]]) -> float:
    return fmean([loss for local, _, loss in tasks if local] or [0])
