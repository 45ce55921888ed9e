"""A member's log, and the lines of it that say why the member failed."""

from __future__ import annotations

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
    """With no `supervisor`, read the log of the one that has the member."""
    supervisor = supervisor or next(iter(supervisors.installed(site)), None)
    if supervisor is None:
        raise Failure("no etcd is installed for this member", "Run `etcdward apply`.")
    found, position = supervisors.named(supervisor).log(site, after, lines)
    return list(map(_inert, found)), position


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
    fatal = [line for line in lines if re.search(_FATAL, line)]
    chosen = fatal or [line for line in lines if re.search(_ALARMING, line)] or lines
    return list(dict.fromkeys(_inert(_readable(line)) for line in chosen))[-_QUOTED_LINES:]


def _readable(line: str) -> str:
    entry = files.understood(line, {"level": str, "msg": str})
    if not entry:
        return line[:400]
    detail = entry.get("error")
    return f"{entry['level']}: {entry['msg']}{f': {detail}' if detail else ''}"[:400]
