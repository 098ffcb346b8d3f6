"""Decides which local answers may stand in for upstream's, by testing by betting.

A rule picks the tasks whose score reaches its threshold, and moves that threshold so that their
recent mean loss meets its aim, a share of `max_error`. It bets on each task that it picks, before
the loss is known, that the loss is below `max_error`. By Ville's inequality, the chance is at most
δ that its wealth ever stands at 1/δ while the expected loss of its picks so far, in the weighted
mean, is no lower. So the bound holds however often it is looked at, and while the student learns.
The rules share δ equally. A CUSUM on the audits drops all evidence after a sudden change.

A retrained student's scores may all be higher, and no better. So the loss is also followed by each
score's rank among the recent ones, and no rule picks below the rank at which it reaches the bound.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

AIMS = (0.5, 0.7, 0.8)  # shares of `max_error`; a lower one is proved sooner
THRESHOLDS_B = np.append(1 / (1 + np.exp(-np.linspace(12, -4, 81))), 0)  # falling, even in logits
RANKED_AMONG = 200  # of the latest tasks, in the mean
PRIOR_LOSS = 0.5  # so that a few lucky tasks set no threshold
# A rule serves once its log-wealth is this far past the goal, so that a marginal one does not come
# and go. Wealth beyond that is not kept, so that old evidence can be overturned.
RESERVE = 2.5
# These two count audits in units of 1 / max_error, as a tighter bound needs that many more.
MEMORY, EARLY = 25, 75
EARLY_CHANCE, SUSPECT_CHANCE = 0.5, 0.25  # of an audit
DRIFTED, SUSPECT, ALARM = 0.25, 1.0, 8.0  # the added loss that CUSUM looks for, and its two levels


@dataclass
class _Rule:
    aim: float
    threshold: float = math.inf
    log_wealth: float = 0.0
    proved: bool = False

    def bet(self, loss: float, weight: float, bound: float, goal: float) -> None:
        gain = weight * (likelihood_ratio(loss, self.aim, bound) - 1)
        self.log_wealth = min(self.log_wealth + math.log1p(gain), goal + RESERVE)
        self.proved = self.log_wealth >= (goal if self.proved else goal + RESERVE)


class _LossCurve:
    """The recent mean loss in bins of tasks, from the surest on."""

    def __init__(self, bins: int, memory: float) -> None:
        self._memory, (self._tasks_B, self._losses_B) = memory, np.zeros((2, bins))

    def add(self, bin: int, loss: float, weight: float) -> None:
        kept = 1 - weight / self._memory
        self._tasks_B *= kept
        self._losses_B *= kept
        self._tasks_B[bin] += weight
        self._losses_B[bin] += weight * loss

    def last_within(self, *aims: float) -> list[int]:
        """For each aim, the last bin yet seen up to which the mean loss is within it, or -1."""
        [seen_S] = self._tasks_B.nonzero()
        means_S = (self._losses_B[seen_S].cumsum() + PRIOR_LOSS) / self._tasks_B[seen_S].cumsum()
        return [int(ok[-1]) if len(ok := seen_S[means_S <= aim]) else -1 for aim in aims]


class RiskMonitor:
    """A pure function of the comparisons that it is given, in order."""

    def __init__(self, max_error: float, confidence: float, audit_share: float) -> None:
        self._bound, self._audit_share = max_error, audit_share
        self._goal = math.log(len(AIMS) / (1 - confidence))
        self.alarms = 0
        self._restart()

    def _restart(self) -> None:
        self.threshold: float | None = None  # the score from which a local answer is served
        self._rules = [_Rule(share * self._bound) for share in AIMS]
        self._by_score = _LossCurve(len(THRESHOLDS_B), MEMORY / self._bound)
        self._by_rank = _LossCurve(101, MEMORY / self._bound)
        self._recent_B = np.zeros(len(THRESHOLDS_B))  # tasks by score, compared or not
        self._audits, self._cusum = 0, 0.0

    def admits(self, score: float) -> bool:
        return self.threshold is not None and score >= self.threshold

    @property
    def audit_chance(self) -> float:
        """Of a local answer. It is high at first, and after a recent difference."""
        early, suspect = self._audits < EARLY / self._bound, self._cusum > SUSPECT
        return max(self._audit_share, EARLY_CHANCE * early, SUSPECT_CHANCE * suspect)

    def weight(self, score: float) -> float:
        """Of a comparison, so that tasks which always go upstream count as audited ones do."""
        return 1.0 if self.threshold is None or self.admits(score) else self.audit_chance

    def add(self, score: float, loss: float, weight: float, audit: bool) -> None:
        """`loss` and `weight` are from 0 to 1. `weight` must be fixed before the loss is known."""
        for rule in self._rules:
            if score >= rule.threshold:
                rule.bet(loss, weight, self._bound, self._goal)
        self._move_thresholds(score, loss, weight, tasks=1 / self.audit_chance if audit else 1)
        proved = (rule.threshold for rule in self._rules if rule.proved)
        self.threshold = min(filter(math.isfinite, proved), default=None)
        if audit:
            self._watch_for_drift(loss)

    def _move_thresholds(self, score: float, loss: float, weight: float, tasks: float) -> None:
        """`tasks` is how many this comparison stands for."""
        bin = int(np.count_nonzero(score < THRESHOLDS_B))
        self._recent_B *= math.exp(-tasks / RANKED_AMONG)
        self._recent_B[bin] += tasks
        ranks_B = percent_above(self._recent_B)
        self._by_score.add(bin, loss, weight)
        self._by_rank.add(ranks_B[bin], loss, weight)
        [last_rank] = self._by_rank.last_within(self._bound)
        last_by_rank = int(ranks_B.searchsorted(last_rank, "right")) - 1
        lasts = self._by_score.last_within(*(rule.aim for rule in self._rules))
        for rule, last_by_score in zip(self._rules, lasts, strict=True):
            last = min(last_by_score, last_by_rank)
            rule.threshold = float(THRESHOLDS_B[last]) if last >= 0 else math.inf

    def _watch_for_drift(self, loss: float) -> None:
        drifted = self._bound + DRIFTED * (1 - self._bound)
        self._audits += 1
        self._cusum = max(self._cusum + math.log(likelihood_ratio(loss, drifted, self._bound)), 0)
        if self._cusum > ALARM:
            self.alarms += 1
            self._restart()


def percent_above(tasks_B: NDArray[np.float64]) -> NDArray[np.intp]:
    """For each bin, the whole percent of the tasks that are in earlier ones."""
    up_to_B = tasks_B.cumsum()
    return np.asarray(np.concatenate(([0], up_to_B[:-1])) * (100 / up_to_B[-1]), np.intp)


def likelihood_ratio(loss: float, mean: float, bound: float) -> float:
    """Of a mean loss against one at the bound: the return of Kelly's bet on that mean.

    It is linear in the loss, so the bet is fair at the bound for partial losses too.
    """
    return loss * mean / bound + (1 - loss) * (1 - mean) / (1 - bound)
