"""Waiting on events and on the clock."""

import time
from concurrent.futures import ThreadPoolExecutor

PATIENCE = 20  # seconds before any wait fails its scenario


def wait_until(condition, what="the condition", timeout=PATIENCE):
    """Polls `condition()` and returns its first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(0.01)
    return value


def window_room(length, needed=5):
    """Returns once the UTC-aligned window of `length` seconds has `needed` seconds left.

    The result is the Unix time at which that window ends: `reset = window_room(60)`.
    """
    while (left := length - time.time() % length) < needed:
        time.sleep(left + 0.01)
    return (int(time.time()) // length + 1) * length


def in_parallel(count, action):
    """Runs `action(0)` to `action(count - 1)`, each on its own thread, and returns their results."""
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(action, range(count)))
