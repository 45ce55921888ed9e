"""The lines of etcd's log that say why it failed."""

from __future__ import annotations

import re

from etcdward.agent.etcd.answers import LogLine
from etcdward.agent.os import files

FATAL = r'"level":"(fatal|panic)"|^panic:|^etcdward:|^flag provided|^invalid |permanently removed|Failed (at|to) '
_ALARMING = r'"level":"(error|warn)"|[Ee]rror|[Ff]ailed|denied|not found'
# Every start logs these, and they never explain a failure.
_ROUTINE = r"simple token is not|single port|[Ff]ailed with result|should only be used for testing|found invalid file"
_QUOTED_LINES = 4


def inert(line: str) -> str:
    """etcd writes what it likes, and the operator's terminal would obey its escape sequences."""
    return re.sub(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], line)


def telling_lines(lines: list[str]) -> list[str]:
    lines = [line for line in lines if line.strip() and not re.search(_ROUTINE, line)]
    chosen = [line for line in lines if re.search(_ALARMING, line)] or lines
    return list(dict.fromkeys(fatal_lines(lines) or map(_readable, chosen)))[-_QUOTED_LINES:]


def fatal_lines(lines: list[str]) -> list[str]:
    return [_readable(line) for line in lines if re.search(FATAL, line) and not re.search(_ROUTINE, line)]


def _readable(line: str) -> str:
    entry = files.understood(line, LogLine)
    if not entry:
        return inert(line[:400])
    return inert(f"{entry.level}: {entry.msg}{f': {entry.error}' if entry.error else ''}"[:400])
