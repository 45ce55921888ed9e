"""Programs that run beside the main loop, each with a deadline. None of them can hold it up."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence

# Events come in twos and threes. More than this at once means that the command never returns.
_AT_ONCE = 8


class Jobs:
    def __init__(self) -> None:
        self._running: dict[subprocess.Popen[bytes], tuple[str, float]] = {}
        self._failures: list[str] = []

    def start(self, name: str, argv: Sequence[str], env: Mapping[str, str], seconds: float) -> None:
        """Output is dropped, since it may repeat a secret."""
        if len(self._running) >= _AT_ONCE:
            self._failures.append(f"{name} was left out: {_AT_ONCE} jobs are still running")
            return
        null = subprocess.DEVNULL
        try:
            job = subprocess.Popen(
                argv, stdin=null, stdout=null, stderr=null, env={**os.environ, **env}, start_new_session=True
            )
        except OSError as error:
            self._failures.append(f"{name} could not be started: {error.strerror}")
        else:
            self._running[job] = (name, time.monotonic() + seconds)

    def tend(self) -> list[str]:
        """End the jobs that are overdue, and say what has failed since the last call."""
        for job, (name, deadline) in list(self._running.items()):
            status = job.poll()
            if status is None and time.monotonic() < deadline:
                continue
            del self._running[job]
            if status is None:
                _kill(job)
                self._failures.append(f"{name} ran out of time and was killed")
            elif status:
                self._failures.append(f"{name} failed with status {status}")
        failures, self._failures = self._failures, []
        return failures

    def end(self) -> None:
        for job in self._running:
            _kill(job)


def _kill(job: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
        os.killpg(job.pid, signal.SIGKILL)
        job.wait(0.1)
