"""A member as a plain detached process. Only the watchdog restarts it."""

from __future__ import annotations

import os
import signal

from etcdward.agent.os import files, logfile, processes
from etcdward.agent.os.processes import Process
from etcdward.protocol.facts import Trouble
from etcdward.protocol.site import Site

IS_INIT = False
LAUNCH_SECONDS = 45
PROGRAMS: tuple[str, ...] = ()
# An open watch holds etcd's shutdown for about 8 s.
STOP_SECONDS = 30


def _pid(site: Site) -> int | None:
    return files.read_pid(site.pid_file)


def available(site: Site) -> bool:
    return True


def holds(site: Site, process: Process) -> Process | None:
    """A pid file outlives a reboot, so the process must also be this member."""
    ours = process.pid == _pid(site) and process.flag("name") == site.name and _logs_to(process.pid, site.log)
    return process if ours else None


def obstacles(site: Site) -> list[Trouble]:
    return []


def wanted(site: Site) -> bool:
    return _pid(site) is not None


def revive(site: Site) -> None:
    pid = _pid(site)
    if pid is not None and not _logs_to(pid, site.log):
        start(site)


def _logs_to(pid: int, log: str) -> bool:
    try:
        return os.readlink(f"/proc/{pid}/fd/2").startswith(os.path.realpath(log))
    except OSError:
        return False


def enabled(site: Site) -> bool:
    return True


def load(site: Site) -> None:
    """There is no supervisor to tell."""


def unload(site: Site) -> None:
    files.unlink(site.pid_file)


def start(site: Site) -> bool:
    import subprocess

    # The shell writes its own pid before it becomes etcd, so no kill can leave a member that nobody knows of.
    script = 'echo $$ >"$1" && exec /bin/sh "$2"'
    with open(os.open(site.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "wb") as log:
        argv = ["/bin/sh", "-c", script, "sh", site.pid_file, site.launcher]
        child = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
    return processes.wait_until(lambda: _pid(site) == child.pid, 10)


def launching(site: Site) -> bool:
    pid = _pid(site)
    return pid is not None and not processes.ended(pid)


def stop(site: Site) -> None:
    pid = _pid(site)
    if pid and _logs_to(pid, site.log):
        processes.send_signal(pid, signal.SIGTERM)
        processes.send_signal(pid, signal.SIGCONT)
        if not processes.wait_until(lambda: processes.ended(pid), STOP_SECONDS):
            processes.send_signal(pid, signal.SIGKILL)
            processes.wait_until(lambda: processes.ended(pid), STOP_SECONDS)
    files.unlink(site.pid_file)


def log(site: Site, after: str | None, lines: int) -> tuple[list[str], str]:
    return logfile.tail(site.log, after, lines)
