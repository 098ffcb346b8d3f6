"""A learning rate that warms up, and falls to 0 at a deadline or a last step."""

import time

from transformers import TrainerCallback

WARM_UP = 0.1  # of the run


class Clock(TrainerCallback):
    """Sets the rates before each step. It works in a plain loop, and as a Trainer's callback."""

    def __init__(self, deadline: float, most_steps: int, *rates: float) -> None:
        """`deadline` is on `time.monotonic`. Give a rate for each parameter group, or one."""
        self.steps, self._deadline, self._most_steps, self._rates = 0, deadline, most_steps, rates
        self._start = time.monotonic()

    @property
    def done(self) -> bool:
        """Whether the steps are used up, or two more might pass the deadline."""
        now = time.monotonic()
        late = self.steps > 0 and now + 2 * (now - self._start) / self.steps > self._deadline
        return late or self.steps >= self._most_steps

    def set_rates(self, optimizer) -> None:
        used = (time.monotonic() - self._start) / max(self._deadline - self._start, 1e-9)
        progress = min(max(used, (self.steps + 0.5) / self._most_steps), 1)
        share = min(progress / WARM_UP, (1 - progress) / (1 - WARM_UP))
        for place, group in enumerate(optimizer.param_groups):
            group["lr"] = share * self._rates[place % len(self._rates)]
        self.steps += 1

    def on_train_begin(self, *_, **__) -> None:
        self._start = time.monotonic()

    def on_pre_optimizer_step(self, *_, optimizer, **__) -> None:
        self.set_rates(optimizer)

    def on_step_end(self, args, state, control, **_) -> None:
        control.should_training_stop = self.done
