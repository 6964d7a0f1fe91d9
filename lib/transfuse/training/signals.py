"""Deferring termination signals, so that a run can write a checkpoint before it exits."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

# Ctrl-C, a scheduler's pre-emption, and a closed terminal. Windows has no SIGHUP.
STOP_SIGNALS = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP")]
FORCE_AFTER_SECONDS = 30.0  # a Ctrl-C this long after the first signal is no longer deferred


@contextmanager
def defer_signals(on_first_signal: Callable[[], None] | None = None) -> Iterator[list[int]]:
    """Collect STOP_SIGNALS in the yielded list, and deliver the first when the block exits.

    Interrupting a step could leave the weights partly updated, so repeated signals are deferred
    too. To end a run that hangs, a Ctrl-C after FORCE_AFTER_SECONDS raises KeyboardInterrupt.
    """
    received: list[int] = []
    previous_handlers: dict[int, Any] = {}
    first_signal_time = 0.0

    def record_signal(number: int, _frame: object) -> None:
        nonlocal first_signal_time
        received.append(number)
        if len(received) == 1:
            first_signal_time = time.monotonic()
            if on_first_signal:
                on_first_signal()
        elif number == signal.SIGINT and time.monotonic() - first_signal_time > FORCE_AFTER_SECONDS:
            raise KeyboardInterrupt

    if threading.current_thread() is threading.main_thread():  # no other thread may set handlers
        for number in STOP_SIGNALS:
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                previous_handlers[number] = signal.signal(number, record_signal)
    try:
        yield received
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
        if received:
            signal.raise_signal(received[0])
