"""Delivers termination signals as one `KeyboardInterrupt`, so that training saves its checkpoints before it exits."""

import signal
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# How long a process may take to save its checkpoints after a signal.
SHUTDOWN_TIMEOUT_SECONDS = 10.0


@contextmanager
def raise_on_signals(
    signal_numbers: Collection[int] = STOP_SIGNALS, before_raise: Callable[[], None] = lambda: None
) -> Iterator[list[int]]:
    """Within the block, a signal calls `before_raise` and raises `KeyboardInterrupt(signal_number)`.

    Further signals are ignored for `SHUTDOWN_TIMEOUT_SECONDS`, so that they do not interrupt the cleanup: on Ctrl-C a
    worker gets one signal from the terminal and another from its parent. Yields the list of the signals received.
    Only the main thread can handle signals, so in another thread this does nothing.
    """
    received_signals: list[int] = []
    ignore_until = 0.0

    def handle_signal(signal_number: int, _frame: object) -> None:
        nonlocal ignore_until
        received_signals.append(signal_number)
        if time.monotonic() >= ignore_until:
            ignore_until = time.monotonic() + SHUTDOWN_TIMEOUT_SECONDS
            before_raise()
            raise KeyboardInterrupt(signal_number)

    if threading.current_thread() is not threading.main_thread():
        signal_numbers = ()
    previous_handlers = {number: signal.signal(number, handle_signal) for number in signal_numbers}
    try:
        yield received_signals
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
