"""Root's work in folders that the service user can change, and what root must not rely on.

That user can put a link in place of any name in a folder of its own, at any moment, so a path is never checked first
and used afterwards.
"""

from __future__ import annotations

import contextlib
import errno
import os
import re
import stat
from collections.abc import Iterator

from etcdward.agent.failure import Failure
from etcdward.agent.os import account
from etcdward.agent.os.alterable import MOST_LINKS, alterable_part
from etcdward.agent.os.processes import Process


@contextlib.contextmanager
def pinned(folder: str, create: bool = False) -> Iterator[str]:
    """A path that leads to this very folder, whatever is renamed meanwhile. Root follows only root's links to it."""
    descriptor = _descend(folder, create)
    path = f"/proc/{os.getpid()}/fd/{descriptor}"
    try:
        yield path
    except OSError as error:
        for field in ("filename", "filename2"):
            if f"{getattr(error, field)}/".startswith(f"{path}/"):
                setattr(error, field, getattr(error, field).replace(path, folder, 1))
        raise
    finally:
        os.close(descriptor)


def _descend(folder: str, create: bool) -> int:
    if re.fullmatch(rf"/proc/{os.getpid()}/fd/\d+", folder):
        return os.open(folder, os.O_PATH)
    with contextlib.ExitStack() as opened:

        def enter(parent: int, name: str, links: int = 0) -> int:
            entry = os.open(name or ".", os.O_PATH | os.O_NOFOLLOW, dir_fd=parent)
            opened.callback(os.close, entry)
            status = os.fstat(entry)
            if stat.S_ISDIR(status.st_mode):
                return entry
            if not stat.S_ISLNK(status.st_mode) or links == MOST_LINKS:
                code = errno.ELOOP if links == MOST_LINKS else errno.ENOTDIR
                raise OSError(code, os.strerror(code))
            if status.st_uid and os.geteuid() == 0:
                made = f"{name} is a link made by {account.user_name(status.st_uid)}"
                raise OSError(errno.EPERM, f"{made}; only root's links are followed")
            target = os.readlink("", dir_fd=entry)
            entry = root if target.startswith("/") else parent
            for part in target.split("/"):
                entry = enter(entry, part, links + 1)
            return entry

        here = root = os.open("/", os.O_PATH)
        opened.callback(os.close, root)
        names = folder.rstrip("/").split("/")
        try:
            for depth, name in enumerate(names, 1):
                if create and name:
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(name, 0o700 if depth == len(names) else 0o755, dir_fd=here)
                here = enter(here, name)
        except OSError as error:
            raise OSError(error.errno, error.strerror, folder) from None
        return os.dup(here)


def hand_over(folder: str, owner: tuple[int, int]) -> None:
    """Give away a folder and all in it; but no link, and no file that has a second name, which could be anywhere."""
    with pinned(folder) as top:
        for _, _, names, parent in os.fwalk(f"{top}/."):
            for name in (".", *names):
                with contextlib.suppress(FileNotFoundError):
                    _give(os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent), owner)


def _give(descriptor: int, owner: tuple[int, int]) -> None:
    try:
        status = os.fstat(descriptor)
        alone = stat.S_ISDIR(status.st_mode) or (stat.S_ISREG(status.st_mode) and status.st_nlink == 1)
        if alone and (status.st_uid, status.st_gid) != owner:
            os.chown(f"/proc/self/fd/{descriptor}", *owner)
    finally:
        os.close(descriptor)


def require_out_of_reach(path: str, user: str | None, why: str) -> None:
    """Refuse a path that the service user could alter or redirect. `why` says what root does with it."""
    if part := alterable_part(path, user):
        remedy = f"{why}: give {part} to root and let no one else write to it (chown root, chmod go-w), or use another."
        raise Failure(f"user {user} can alter {part}", remedy, kind="refused")


def could_use(process: Process, data_dir: str) -> bool:
    """Anyone can start a program called etcd that names our data. It counts if its user has a right to that data."""
    with contextlib.suppress(OSError):
        if process.user in ("root", account.user_name(os.geteuid())):
            return True
        if process.user == account.user_name(os.stat(data_dir).st_uid):
            return True
        # The folder may have changed hands since the process started.
        database = os.stat(f"{data_dir}/member/snap/db")
        for name in os.listdir(f"/proc/{process.pid}/fd"):
            with contextlib.suppress(OSError):
                if os.path.samestat(os.stat(f"/proc/{process.pid}/fd/{name}"), database):
                    return True
    return False
