"""Waiting with a deadline."""

import time

# Generous, because CI machines are busy. Only a test that fails ever waits this long.
PATIENCE = 180
_QUICKEST, _SLOWEST = 0.05, 2


def wait_until(condition, what, timeout=PATIENCE, interval=None):
    """Return the first true result of `condition()`.

    Without an `interval`, each pause is twice as long as the last look, so that waiting leaves time for the work.
    """
    deadline = time.monotonic() + timeout
    while True:
        began = time.monotonic()
        if result := condition():
            return result
        assert began < deadline, f"waited {timeout} s for {what}"
        time.sleep(min(max(2 * (time.monotonic() - began), _QUICKEST), _SLOWEST) if interval is None else interval)
