"""Commands that a test runs, waits for or kills."""

import functools
import json
import os
import re
import shlex
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.support.waiting import wait_until

# Longer than any of the product's own deadlines, so that its message is what a failing test shows.
TIMEOUT = 300


class Process:
    """A running or finished command. Output goes to files, so a daemon that inherits them blocks nobody."""

    def __init__(self, command, *, env=None, cwd=None, input=b""):
        self.command = [str(word) for word in command]
        self._folder = tempfile.TemporaryDirectory(prefix="etcdward-output-")
        stdin, self._stdout, self._stderr = (Path(self._folder.name, name) for name in ("in", "out", "err"))
        stdin.write_bytes(input.encode() if isinstance(input, str) else input)
        with stdin.open("rb") as source, self._stdout.open("wb") as out, self._stderr.open("wb") as err:
            self._child = subprocess.Popen(self.command, stdin=source, stdout=out, stderr=err, env=env, cwd=cwd)
        self.pid = self._child.pid

    @property
    def returncode(self):
        return self._child.poll()

    @property
    def stdout(self):
        return self._stdout.read_text(errors="replace")

    @property
    def stderr(self):
        return self._stderr.read_text(errors="replace")

    @property
    def output(self):
        return self.stdout + self.stderr

    def json(self):
        return json.loads(self.stdout)

    def wait(self, expect=0, timeout=TIMEOUT):
        """Wait for the end. `expect` is an exit code, a tuple of them, or None for any."""
        __tracebackhide__ = True
        try:
            self._child.wait(timeout)
        except subprocess.TimeoutExpired:
            self.kill()
            raise AssertionError(f"still running after {timeout} s: {self}") from None
        if "Traceback (most recent call last)" in self.output:
            raise AssertionError(f"printed a traceback: {self}")
        if expect is not None and self.returncode not in (expect if isinstance(expect, tuple) else (expect,)):
            raise AssertionError(f"expected exit {expect}: {self}")
        return self

    def wait_for(self, pattern, timeout=TIMEOUT):
        """Return as soon as standard error matches the regular expression."""
        __tracebackhide__ = True

        @functools.lru_cache(maxsize=1)
        def matches(_size):
            return re.search(pattern, self.stderr, re.MULTILINE)

        def seen():
            return matches(os.path.getsize(self._stderr))

        with suppress(AssertionError):
            wait_until(lambda: seen() or self.returncode is not None, pattern, timeout, interval=0.005)
        if not seen():
            raise AssertionError(f"never printed {pattern!r}: {self}")
        return self

    def kill_at(self, pattern, timeout=TIMEOUT):
        """SIGKILL the command, and not its children, when standard error matches."""
        __tracebackhide__ = True
        self.wait_for(pattern, timeout).kill()
        if self.returncode != -signal.SIGKILL:
            raise AssertionError(f"ended before it could be killed: {self}")
        return self

    def kill(self):
        self._child.kill()
        self._child.wait()

    def __repr__(self):
        return f"{shlex.join(self.command)}\nexit: {self.returncode}\nstdout:\n{self.stdout}\nstderr:\n{self.stderr}"


def command_line(pid):
    """A process's arguments; empty once it has ended, even if nobody has reaped it."""
    return _proc_strings(pid, "cmdline")


def ended(pid):
    """Its ports and locks are free only once its last thread is gone, which is later than its command line."""
    try:
        state = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][:1]
        return state in "ZX" and len(os.listdir(f"/proc/{pid}/task")) <= 1
    except OSError:
        return True


def end(pid):
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: ended(pid), f"process {pid} to end", interval=0.01)


def end_processes_of(folder):
    """SIGKILL what a test left running, trusting no pid file.

    A process is the test's if it inherited the test's own XDG_STATE_HOME, or if it is an etcd or a Python
    with an argument inside the test's folder. A developer's `tail -f` on a log is neither.
    """
    inside = f"{folder}/"

    def belongs(pid):
        arguments = command_line(pid)
        if arguments and Path(arguments[0]).name.startswith(("etcd", "python")) and inside in " ".join(arguments):
            return True
        return any(entry.startswith(f"XDG_STATE_HOME={inside}") for entry in _proc_strings(pid, "environ"))

    def none_left():
        pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
        left = [pid for pid in pids if pid != os.getpid() and belongs(pid)]
        for pid in left:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return not left

    wait_until(none_left, f"the processes of {folder} to end")


def _proc_strings(pid, name):
    try:
        return os.fsdecode(Path(f"/proc/{pid}/{name}").read_bytes()).split("\0")[:-1]
    except OSError:
        return []
