"""Waiting with a deadline."""

import time


def wait_until(condition, what, timeout=60, interval=0.05):
    """Return the first true result of `condition()`. The timeout is generous because CI machines are busy."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(interval)
    return result
