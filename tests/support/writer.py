"""A client that writes throughout a change, and the proof that nothing it was promised is lost."""

import json
import os
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Optional

from tests.support.waiting import PATIENCE, wait_until


class Endpoint(NamedTuple):
    """A client URL, and for https the PEM files to use with it. They need not exist yet.

    A writer logs in if the URL has `user:password@`.
    """

    url: str
    ca: Optional[str] = None
    cert: Optional[str] = None
    key: Optional[str] = None


class Pace(NamedTuple):
    """Seconds between writes, and before the writer gives up on one and moves to the next endpoint."""

    pause: float
    timeout: float


# Fine enough to measure gaps.
MEASURING = Pace(0.01, 0.25)
# Still several writes in every step of a change, at a fifth of the cost, and a busy member has time to answer.
GENTLE = Pace(0.05, 2)


class Writer:
    """Puts unique keys from its own process for the length of a `with` block.

    The block starts after a first acknowledged write. `acknowledged` (keys and values) and `longest_gap`
    (seconds, counting the wait since the last write) can be read during it and afterwards.
    """

    def __init__(self, endpoints, launcher=(), pace=MEASURING):
        self.prefix = f"/writer/{uuid.uuid4().hex[:8]}/"
        self._launcher, self._pace = launcher, pace
        self._temporary = tempfile.TemporaryDirectory(prefix="etcdward-writer-")
        self._folder = Path(self._temporary.name)
        self._stopped_at = None
        (self._folder / "acknowledged").touch()
        (self._folder / "last-error").touch()
        self.use(endpoints)

    def use(self, endpoints):
        """Move the running writer to other endpoints or certificate files. Each is an `Endpoint` or a URL."""
        rows = [Endpoint(endpoint) if isinstance(endpoint, str) else endpoint for endpoint in endpoints]
        draft = self._folder / "endpoints.draft"
        draft.write_text(json.dumps(rows, default=os.fspath))
        draft.replace(self._folder / "endpoints")

    def __enter__(self):
        program = Path(__file__).with_name("writer_process.py")
        command = [*self._launcher, sys.executable, "-I", program, self._folder, self.prefix, *map(str, self._pace)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE)
        try:
            self.wait_for_writes(1)
        except BaseException:
            self._process.kill()
            self._process.communicate()
            raise
        return self

    def __exit__(self, *_):
        self._stopped_at = time.monotonic()
        self._process.communicate(timeout=PATIENCE)
        assert self._process.returncode == 0, "the writer died; see its standard error"

    def wait_for_writes(self, count=10):
        """Return once `count` more writes have been acknowledged."""
        situation = len(self._records()) + count
        with suppress(AssertionError):
            wait_until(lambda: len(self._records()) >= situation or self._process.poll() is not None, "writes")
        assert len(self._records()) >= situation, f"the writer is stuck: {(self._folder / 'last-error').read_text()}"

    @property
    def acknowledged(self):
        return {self.prefix + number: number for number, _ in self._records()}

    @property
    def longest_gap(self):
        times = [float(moment) for _, moment in self._records()] + [self._stopped_at or time.monotonic()]
        return max(times[index] - times[index - 1] for index in range(1, len(times)))

    def seconds_missing_from(self, keys):
        """From the first acknowledged write that `keys` lacks to the last that was acknowledged."""
        missing = [float(moment) for number, moment in self._records() if self.prefix + number not in keys]
        return float(self._records()[-1][1]) - min(missing) if missing else 0

    def assert_on_every_member(self, cluster, members=None, timeout=PATIENCE):
        """Check each member's own copy. A follower applies a write a little after the leader, so it gets time."""
        written = self.acknowledged
        for name in members or cluster.members:
            deadline = time.monotonic() + timeout
            while lost := sorted(written.items() - cluster.keys(self.prefix, member=name).items()):
                assert time.monotonic() < deadline, f"{name} lacks {len(lost)} of {len(written)} writes: {lost[:5]}"
                time.sleep(0.1)

    def _records(self):
        complete_lines = (self._folder / "acknowledged").read_text().split("\n")[:-1]
        return [line.split() for line in complete_lines]
