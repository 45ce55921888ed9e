"""Whether a user could change what a path leads to."""

from __future__ import annotations

import os
import pwd
import stat
from collections.abc import Iterator

# The kernel's own limit.
MOST_LINKS = 40


def alterable_part(path: str, user: str | None) -> str | None:
    """The path, or a folder or link on the way to it, that the user owns or may write to."""
    try:
        account = pwd.getpwnam(user or "root")
    except KeyError:
        return None
    for part, status in _way_to(path) if account.pw_uid else ():
        if status.st_uid == account.pw_uid:
            return part
        mode = 0 if stat.S_ISLNK(status.st_mode) else status.st_mode
        writable = mode & 0o002 or (mode & 0o020 and status.st_gid in os.getgrouplist(account.pw_name, account.pw_gid))
        # In a sticky folder nobody can move another's entry, but anybody can take a name before we do.
        if writable and (not mode & stat.S_ISVTX or part == os.path.realpath(path)):
            return part
    return None


def _way_to(path: str) -> Iterator[tuple[str, os.stat_result]]:
    """All that the kernel passes, as far as it exists. A link may lead on through another link."""
    here, ahead, links = "/", path.split("/")[::-1], 0
    while ahead and links <= MOST_LINKS:
        part = os.path.normpath(os.path.join(here, ahead.pop()))
        try:
            status = os.lstat(part)
        except (FileNotFoundError, NotADirectoryError):
            return
        yield part, status
        if stat.S_ISLNK(status.st_mode):
            target, links = os.readlink(part), links + 1
            here = "/" if target.startswith("/") else here
            ahead += target.split("/")[::-1]
        else:
            here = part
