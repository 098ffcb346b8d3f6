"""How far a job has come, by its clock and by what it has learnt, and why it ends."""

from collections.abc import Callable
from statistics import fmean

FEWEST_STEPS = 40  # a handful of examples needs more passes than a thousand do
ROUND_STEPS = 10  # a round of the plateau's test is a whole pass, and at least so many steps
LEARNT = 0.25  # nats for an answer: about four times in five, a sample would be that answer
LEAST_GAIN, PATIENCE = 0.05, 2  # a share of the best round's loss; rounds in a row that lack it

OUT_OF_TIME = "its minutes were used up"
ALL_PASSES = "it had made all of its passes"
ALL_LEARNT = "it had learnt every example"
FLAT = "the loss had stopped falling"


def lr_schedule(step: int, done: float) -> float:
    """The share of the learning rate to use: a short rise, a plateau, and a fall to nothing."""
    return min(step / 4, 1.0, (1 - done) / 0.6)


class Plateau:
    """Tells when training no longer gains, from each step's loss before its update.

    It judges only whole passes, so no example is left untrained, however flat the loss is.
    """

    def __init__(self) -> None:
        self._round: list[float] = []
        self._passes, self._best, self._stalls = 0.0, float("inf"), 0

    def after(self, loss: float, passes: float) -> str | None:
        """Takes a step's loss for each answer, and the passes so far. Returns why to stop."""
        self._round.append(loss)
        if passes < self._passes + 1 or len(self._round) < ROUND_STEPS:
            return None
        mean, self._round, self._passes = fmean(self._round), [], passes
        self._stalls = self._stalls + 1 if mean > (1 - LEAST_GAIN) * self._best else 0
        self._best = min(self._best, mean)
        return ALL_LEARNT if mean < LEARNT else FLAT if self._stalls >= PATIENCE else None


class Pace:
    """`done` goes from `resumed` to 1, by the clock, the passes or a plateau: whichever leads."""

    def __init__(
        self,
        clock: Callable[[], float],
        seconds: float,
        passes: float,
        resumed: float = 0.0,
        fewest_steps: int | None = None,
    ) -> None:
        self._fewest_steps = fewest_steps or FEWEST_STEPS
        self.done, self.steps, self.ended = resumed, 0, OUT_OF_TIME
        self._clock, self._seconds, self._passes, self._resumed = clock, seconds, passes, resumed
        self._start = clock()
        self._plateau = Plateau()
        self._decay: tuple[int, float, str] | None = None  # from which step and `done`, and why

    @property
    def seconds_left(self) -> float:
        return (1 - self._resumed) * self._seconds - (self._clock() - self._start)

    @property
    def rate(self) -> float:
        """The share of the learning rate for the next step."""
        return lr_schedule(self.steps + 1, self.done)

    def advance(self, passes: float, loss: float | None) -> None:
        """Counts a step. Only one with a `loss`, for each answer, can end the job early."""
        self.steps += 1
        now, left = self._clock(), self.seconds_left
        # No step begins that would end past the minutes, if it took as long as the mean one.
        late = left < (now - self._start) / self.steps
        shares = {
            OUT_OF_TIME: 1 if late else 1 - left / self._seconds,
            ALL_PASSES: self._resumed + min(passes / self._passes, self.steps / self._fewest_steps),
        }
        if self._decay:
            step, done, why = self._decay
            shares[why] = done + (1 - done) * (self.steps - step) / max(step // 4, ROUND_STEPS)
        self.ended, self.done = max(shares.items(), key=lambda share: share[1])
        if loss is not None and not self._decay and (flat := self._plateau.after(loss, passes)):
            self._decay = self.steps, self.done, flat
