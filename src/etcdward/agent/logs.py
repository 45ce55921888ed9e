"""A member's log, and the lines of it that say why the member failed."""

from __future__ import annotations

import contextlib
import os
import re
import time

from . import files, supervisors
from .failure import Failure
from .site import Site

_FATAL = r'"level":"(fatal|panic)"|^panic:|^etcdward:|^flag provided|^invalid |permanently removed|Failed (at|to) '
_ALARMING = r'"level":"(error|warn)"|[Ee]rror|[Ff]ailed|denied|not found'
# Every start logs these, and they never explain a failure.
_ROUTINE = r"simple token is not|single port|[Ff]ailed with result|should only be used for testing|found invalid file"
_QUOTED_LINES = 4

# Where the log stood when this agent last started the member.
marks: dict[str, str] = {}


def read(site: Site, supervisor: str | None, after: str | None, lines: int) -> tuple[list[str], str]:
    """With no `supervisor`, read the log of the one that has the member.

    Where etcd logs to a file, a panic still goes to the supervisor. A position then has a line for each.
    """
    supervisor = supervisor or next(iter(supervisors.installed(site)), None)
    if supervisor is None:
        raise Failure("no etcd is installed for this member", "Run `etcdward apply`.")
    own_after, _, file_after = (after or "").partition("\n")
    found, position = supervisors.named(supervisor).log(site, own_after or None, lines)
    if site.log_file:
        logged, offset = _read_log_file(site.log_file, file_after or None, lines)
        echoed = set(logged)
        own = [line for line in found if line not in echoed]
        # The supervisor's routine lines must not push etcd's own out.
        found = [*logged, *own[-max(lines - len(logged), lines // 2, 1) :]][-lines:] if lines else []
        position = f"{position}\n{offset}"
    return list(map(_inert, found)), position


def _read_log_file(path: str, after: str | None, lines: int) -> tuple[list[str], str]:
    from . import custody, logfile

    parent, name = os.path.split(path)
    try:
        with custody.pinned(parent) as folder, files.open_plain(f"{folder}/{name}") as file:
            return logfile.tail(f"/proc/self/fd/{file.fileno()}", after, lines)
    except OSError:
        return [], "0"


def prepare_log_file(site: Site) -> None:
    """etcd makes neither the folder, nor the file in a folder of root's. If we cannot either, etcd will say why."""
    from . import custody

    if not site.log_file:
        return
    parent, name = os.path.split(site.log_file)
    owner, new_folder = files.ids_of(site.user, site.user), not os.path.isdir(parent)
    with contextlib.suppress(OSError), custody.pinned(parent, create=True) as folder:
        if new_folder:
            os.chown(folder, *owner)
        with open(os.open(f"{folder}/{name}", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            os.fchown(file.fileno(), *owner)


def since_start(site: Site, lines: int) -> list[str]:
    """Since this agent started the member, if it did."""
    supervisor = next(iter(supervisors.installed(site)), None)
    return read(site, supervisor, marks.get(supervisor), lines)[0] if supervisor else []


def _inert(line: str) -> str:
    """etcd writes what it likes, and the operator's terminal would obey its escape sequences."""
    return re.sub(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], line)


def mark(site: Site, supervisor: str) -> None:
    marks[supervisor] = read(site, supervisor, None, 0)[1]


def explain(site: Site, supervisor: str) -> list[str]:
    lines = read(site, supervisor, marks.get(supervisor), 400)[0]
    if not any(re.search(_FATAL, line) for line in lines):
        # The journal may lag behind the process.
        time.sleep(0.3)
        lines = read(site, supervisor, marks.get(supervisor), 400)[0]
    return telling_lines(lines)


def telling_lines(lines: list[str]) -> list[str]:
    lines = [line for line in lines if line.strip() and not re.search(_ROUTINE, line)]
    chosen = [line for line in lines if re.search(_ALARMING, line)] or lines
    return list(dict.fromkeys(fatal_lines(lines) or map(_readable, chosen)))[-_QUOTED_LINES:]


def fatal_lines(lines: list[str]) -> list[str]:
    return [_readable(line) for line in lines if re.search(_FATAL, line) and not re.search(_ROUTINE, line)]


def _readable(line: str) -> str:
    entry = files.understood(line, {"level": str, "msg": str})
    if not entry:
        return _inert(line[:400])
    detail = entry.get("error")
    return _inert(f"{entry['level']}: {entry['msg']}{f': {detail}' if detail else ''}"[:400])
