"""When and why the member has exited, since it was last started on purpose."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Sequence

from etcdward.agent import supervisors
from etcdward.agent.etcd import log_lines
from etcdward.agent.member import logs
from etcdward.agent.os import files, processes
from etcdward.agent.os.processes import Process
from etcdward.protocol.facts import ExitCause, Exits
from etcdward.protocol.site import Site
from etcdward.protocol.values import replace
from etcdward.protocol.watchdog import Life

WINDOW_SECONDS = 600
# A supervisor's pause before it starts etcd again, and the time that we take to notice.
_SLACK_SECONDS = 5
# The kernel gives the start of a process in hundredths of a second, and a file's time is coarse too.
_CLOCK_SECONDS = 0.05
_LINES = 600
_RAN_WELL = r"ready to serve client requests|received signal; shutting down"
# The first that matches counts: a full disk also makes etcd say that it cannot read its log.
_CAUSES: dict[ExitCause, str] = {
    "no-space": r"no space left on device|disk quota exceeded",
    "host": (
        r"permission denied|read-only file system|cannot allocate memory|input/output error|too many open files"
        r"|refusing to start etcd|bind: "
    ),
    "removed": r"permanently removed",
    "log-behind": r"tocommit\(\d+\) is out of range",
    "damaged-data": (
        r"crc mismatch|walpb|\bwal: |(read|open|repair) WAL|invalid database|checksum error|freepages|already freed"
        r"|recover v3 backend|snapshot file doesn't exist|data inconsistency|proto: (illegal|wrong)"
    ),
}


def _mark(site: Site) -> str:
    """A boot removes it, and so is no exit."""
    return site.run_file("launched")


def forget(site: Site) -> None:
    """A start on purpose is a new beginning."""
    with contextlib.suppress(OSError):
        files.unlink(_mark(site))
        os.close(os.open(_mark(site), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))


def remove(site: Site) -> None:
    files.unlink(_mark(site))


def launched_at(site: Site) -> float:
    try:
        return os.lstat(_mark(site)).st_mtime - _CLOCK_SECONDS
    except OSError:
        return 0


def counted(site: Site, lives: Sequence[Life]) -> list[float]:
    """The times of the exits that count, from the start and end of each process that the watchdog saw end."""
    launched, now = launched_at(site), time.time()
    return [ended for began, ended in lives if began >= launched and 0 <= now - ended < WINDOW_SECONDS]


def repeated(times: Sequence[float], now: float) -> bool:
    """It has exited twice or more, and has yet to outlast the pace at which it did."""
    gaps = [later - earlier for earlier, later in zip(times, times[1:])][-3:]
    return bool(gaps) and now - times[-1] < 2 * max(gaps) + _SLACK_SECONDS


def report(site: Site, process: Process | None, answers: bool, lives: Sequence[Life] | None) -> Exits | None:
    """None for a member that has given no sign of it. `lives` is None where no watchdog is watching."""
    times = _by_supervisor(site, process) if lives is None else counted(site, lives)
    again, ages = repeated(times, time.time()), tuple(time.time() - at for at in times)
    first_run = process is not None and _is_first_run(site, process)
    if not again and (answers or first_run or not os.path.exists(site.ledger)):
        return Exits(ages=ages) if ages else None
    found = read(logs.since_start(site, _LINES), again)
    return replace(found, ages=ages, repeated=again or found.repeated) if again or found.last_words else None


def was_fatal(site: Site) -> bool:
    """The end of the log has a fatal error, and nothing but the member's settings is known to explain it."""
    found = read(logs.since_start(site, _LINES), even_if_it_ran_since=True)
    return bool(found.last_words) and not found.cause


def _is_first_run(site: Site, process: Process) -> bool:
    """It began as we launched it. A supervisor's second try comes later."""
    return 0 <= (processes.started_at(process.pid) or 0) - launched_at(site) < 0.5


def _by_supervisor(site: Site, process: Process | None) -> list[float]:
    since = max(launched_at(site), time.time() - WINDOW_SECONDS)
    if process and (_is_first_run(site, process) or (processes.started_at(process.pid) or 0) < since):
        return []
    running = (each for each in supervisors.candidates(site).values() if each.available(site) and each.enabled(site))
    return [at for each in running if isinstance(each, supervisors.CountsExits) for at in each.exits(site, since)]


def read(lines: list[str], even_if_it_ran_since: bool = False) -> Exits:
    ran_well = [at for at, line in enumerate(lines) if re.search(_RAN_WELL, line)]
    fatal = log_lines.fatal_lines(lines if even_if_it_ran_since or not ran_well else lines[ran_well[-1] :])
    words = list(dict.fromkeys(reversed(fatal)))[:2][::-1]
    cause = next((name for name, sign in _CAUSES.items() if re.search(sign, " ".join(words))), None)
    return Exits(bool(fatal) and fatal.count(fatal[-1]) > 1, last_words=tuple(words), cause=cause)
