"""Progress reporting: the estimated time remaining, and the formatting of metrics."""

import time
from collections.abc import Callable
from datetime import timedelta

from torch import Tensor

from transfuse.training.distributed import log_on_main_rank

History = list[dict[str, float]]  # one row per progress line: `step`, `loss`, validation metrics


class EtaEstimator:
    """Times the steps after the first, which is slow: it allocates memory, and may compile."""

    def __init__(self, steps: range) -> None:
        self.steps, self.start_time, self.is_announced = steps, time.monotonic(), False

    def estimate_remaining_time(self, step: int) -> timedelta:
        """Return the expected duration of the steps after `step`."""
        timed_step_count = max(1, step - self.steps.start - 1)
        seconds_per_step = (time.monotonic() - self.start_time) / timed_step_count
        return timedelta(seconds=round(seconds_per_step * (self.steps.stop - step)))

    def update(self, step: int, loss: Tensor) -> None:
        """Log the expected duration after 9 steps or 5 s. Only until then does this synchronise."""
        if self.is_announced:
            return
        loss.item()  # waits for the device
        completed_count = step - self.steps.start
        if completed_count == 1:
            self.start_time = time.monotonic()
        if completed_count == min(9, len(self.steps)) or time.monotonic() - self.start_time > 5:
            duration = self.estimate_remaining_time(step)
            log_on_main_rank(f"expected duration: {duration} (hours:minutes:seconds)")
            self.is_announced = True


class ThrottledCallback:
    """Skips calls, so that a slow callback such as a plot takes about 5% of the time at most."""

    def __init__(self, callback: Callable[[History], None]) -> None:
        self.callback, self.next_call_time = callback, 0.0

    def __call__(self, history: History, *, force: bool = False) -> None:
        if (start_time := time.monotonic()) >= self.next_call_time or force:
            self.callback(history)
            self.next_call_time = start_time + 20 * (time.monotonic() - start_time)


def format_metrics(metrics: dict[str, float]) -> str:
    """Return the metrics as one line of names and values, with four significant digits."""
    return "  ".join(f"{name} {value:.4g}" for name, value in metrics.items())
