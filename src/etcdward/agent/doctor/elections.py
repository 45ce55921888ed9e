"""Recent elections, from the member's log: etcd's counter says neither when they were nor which were planned."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Iterable
from datetime import datetime

from etcdward.agent import supervisors
from etcdward.agent.os import commands, logfile, machine
from etcdward.agent.os.processes import Process
from etcdward.protocol.doctor import Elections
from etcdward.protocol.site import Site

_LINES = 3000
_TIME = re.compile(r"(\d{4})[-/](\d\d)[-/](\d\d)[T ](\d\d:\d\d:\d\d)[.\d]*(?:(Z)|([+-]\d\d):?(\d\d))?")
_ELECTED = re.compile(r"raft\.node: \w+ (?:elected leader|changed leader from \w+ to) \w+ at term (\d+)")
_HANDED_OVER = re.compile(r"\[term (\d+)\] (?:received MsgTimeoutNow|starts to transfer leadership)")


def recent(site: Site, process: Process, held_by: str | None, seconds: float) -> Elections | None:
    """None where the log cannot be read, or leaves out elections."""
    lines = _log(site, process, held_by) if (process.flag("log-level") or "info") in ("info", "debug") else []
    return read(lines, time.time() - seconds) if any(map(_TIME.search, lines)) else None


def _log(site: Site, process: Process, held_by: str | None) -> list[str]:
    outputs = [path for path in (process.flag("log-outputs") or "").split(",") if path.startswith("/")]
    with contextlib.suppress(OSError):
        for path in filter(os.path.isfile, [*outputs, f"/proc/{process.pid}/fd/2"]):
            return logfile.tail(path, None, _LINES)[0]
    if held_by:
        return supervisors.named(held_by).log(site, None, _LINES)[0]
    if process.unit and machine.has_program("journalctl"):
        argv = ["journalctl", "--quiet", "--all", "--output=cat", f"--lines={_LINES}", f"--unit={process.unit}"]
        return commands.attempt(argv, 30).stdout.splitlines()
    return []


def read(lines: Iterable[str], since: float) -> Elections:
    """The terms in which one leader followed another, and those that a leader began by handing over."""
    terms, handovers = [], []
    # The first leader that a process hears of is no change, and nor is the same one heard again.
    known: int | None = 0
    for line in lines:
        if "newRaft " in line:
            known = None
        elif handover := _HANDED_OVER.search(line):
            handovers += [int(handover[1]) + 1] if _when(line) >= since else []
        elif elected := _ELECTED.search(line):
            term = int(elected[1])
            terms += [term] if known is not None and term > known and _when(line) >= since else []
            known = term
    return Elections(tuple(terms), tuple(handovers))


def _when(line: str) -> float:
    """3.4's own format has no zone, and is in local time."""
    found = _TIME.search(line)
    if found is None:
        return 0
    year, month, day, clock, utc, hours, minutes = found.groups()
    zone = "+00:00" if utc else f"{hours}:{minutes}" if hours else ""
    return datetime.fromisoformat(f"{year}-{month}-{day}T{clock}{zone}").timestamp()
