"""The last resort against a wait that has no deadline of its own, such as a read from a dead NFS server.

The kernel ends the agent, and its lock with it. A handler would not do, since it runs only once the wait is over.
"""

from __future__ import annotations

import signal


def end_after(seconds: float) -> None:
    """With 0, never."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, seconds, seconds)


def note_progress() -> None:
    """Begin the time anew, as the operator does for a transfer that is moving."""
    _, seconds = signal.getitimer(signal.ITIMER_REAL)
    signal.setitimer(signal.ITIMER_REAL, seconds, seconds)
