"""Decides which local answers may stand in for upstream's, by testing by betting.

For each threshold on the local score, a bettor stakes a share of its wealth on each compared task
that reaches it, and gains if the loss is below `max_error`. If the mean loss is no lower than that,
the wealth is a supermartingale, and by Ville's inequality it ever reaches 1/δ with a chance of δ at
most. The bound therefore holds however often it is looked at.
"""

import math

import numpy as np

CHAINS = ((0.99, 0.98, 0.96), (0.93, 0.9, 0.85, 0.8), (0.75, 0.7, 0.65, 0.6, 0.55, 0.5, 0.4, 0.3))
"""Each chain is tested in order, up to its first failure, so its thresholds share one δ."""
MOST_STAKE, LEAST_STAKE = 0.75, 0.2  # the least holds for a threshold in force, so that it can fall
MEMORY = 300  # audits, over which the stake follows the losses
RESERVE = 2.5  # log-wealth beyond the goal that is kept
FIRST_AUDITS, AUDITS_HALVE = 0.5, 175  # the share at first, and the audits after which it halves
DRIFTED, SUSPECT, ALARM = 0.25, 1.0, 6.0  # the added loss that CUSUM looks for, and its two levels
SUSPECT_AUDITS = 0.25


class RiskMonitor:
    """A pure function of the comparisons that it is given, in order."""

    def __init__(self, max_error: float, confidence: float, audit_share: float) -> None:
        self._bound, self._audit_share = max_error, audit_share
        self._goal = math.log(len(CHAINS) / (1 - confidence))
        self._thresholds_J = np.concatenate(CHAINS)
        self.alarms = 0
        self._restart()

    def _restart(self) -> None:
        self.threshold: float | None = None  # the score from which a local answer is served
        self._wealth_J, self._sum_J, self._squares_J = np.zeros((3, len(self._thresholds_J)))
        self._audits, self._cusum = 0, 0.0

    def admits(self, score: float) -> bool:
        return self.threshold is not None and score >= self.threshold

    @property
    def audit_chance(self) -> float:
        """Of a local answer. It is high at first, and after a recent difference."""
        early = FIRST_AUDITS * 0.5 ** (self._audits / AUDITS_HALVE)
        return max(self._audit_share, early, SUSPECT_AUDITS * (self._cusum > SUSPECT))

    def weight(self, score: float) -> float:
        """Of a comparison, so that tasks which always go upstream count as audited ones do."""
        return 1.0 if self.threshold is None or self.admits(score) else self.audit_chance

    def add(self, score: float, loss: float, weight: float, audit: bool) -> None:
        """`loss` is from 0 to 1. `weight` must be fixed before the loss is known."""
        gain_J = weight * (self._bound - loss) * (score >= self._thresholds_J)
        least_J = LEAST_STAKE * (self._wealth_J >= self._goal)
        stake_J = np.clip(self._sum_J / (self._squares_J + self._bound), least_J, MOST_STAKE)
        self._wealth_J = np.minimum(
            self._wealth_J + np.log1p(stake_J * gain_J), self._goal + RESERVE
        )
        kept_J = 1 - weight * (score >= self._thresholds_J) / MEMORY
        self._sum_J = kept_J * self._sum_J + gain_J
        self._squares_J = kept_J * self._squares_J + gain_J**2
        self.threshold = self._lowest_proven()
        if audit:
            self._audits += 1
            self._cusum = max(self._cusum + self._evidence_of_drift(loss), 0)
            if self._cusum > ALARM:
                self.alarms += 1
                self._restart()

    def _lowest_proven(self) -> float | None:
        proven, lowest = (
            dict(zip(self._thresholds_J, self._wealth_J >= self._goal, strict=True)),
            None,
        )
        for chain in CHAINS:
            for threshold in chain:
                if not proven[threshold]:
                    break
                lowest = threshold
        return lowest

    def _evidence_of_drift(self, loss: float) -> float:
        """The log-likelihood ratio of a mean loss that has drifted, against one at the bound."""
        usual, drifted = self._bound, self._bound + DRIFTED * (1 - self._bound)
        return loss * math.log(drifted / usual) + (1 - loss) * math.log((1 - drifted) / (1 - usual))
