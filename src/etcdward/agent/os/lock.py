"""The host's lock. It is a flock, so it works while etcd is down and ends with its holder."""

from __future__ import annotations

import contextlib
import fcntl
import os
import select
import threading
from collections.abc import Iterator

from etcdward.agent.os import files, processes
from etcdward.protocol.facts import LockHolder

# Time for a holder to notice that its operator is gone and say so.
_NOTICE_SECONDS = 0.25

_held: list[int] = []


def take(path: str, holder: str, patience: float = 0, yielding: bool = False) -> int | LockHolder:
    """The descriptor that holds the lock, or else who has it."""
    files.make_folder(os.path.dirname(path))
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    if acquire(descriptor, max(patience, _NOTICE_SECONDS)):
        _write_holder(descriptor, holder, yielding)
        return descriptor
    other = _read_holder(descriptor)
    os.close(descriptor)
    return other


def acquire(descriptor: int, patience: float) -> bool:
    """flock's own wait has no deadline."""

    def taken() -> bool:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    return processes.wait_until(taken, patience)


@contextlib.contextmanager
def held(path: str, patience: float) -> Iterator[int]:
    """A lock on a lesser thing than the host. Raises TimeoutError if its holder does not let go."""
    with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600), "rb") as file:
        if not acquire(file.fileno(), patience):
            raise TimeoutError(f"another process has held {path} for over {patience:g} s; `fuser` tells which")
        yield file.fileno()


def hold_for_operator(path: str, holder: str, patience: float) -> LockHolder | None:
    """Keep the lock until this agent ends; or say who has it."""
    if not _held:
        taken = take(path, holder, patience)
        if isinstance(taken, LockHolder):
            return taken
        _held.append(taken)
        threading.Thread(target=_yield_when_abandoned, args=(taken, holder), daemon=True).start()
    return None


def _yield_when_abandoned(descriptor: int, holder: str) -> None:
    """A run that follows a killed one should wait for its last operation, not be refused."""
    watch = select.poll()
    watch.register(0, select.POLLRDHUP)
    watch.poll()
    _write_holder(descriptor, holder, True)


def _write_holder(descriptor: int, holder: str, yielding: bool) -> None:
    # A full disk must not keep anyone from locking; the name is a courtesy.
    with contextlib.suppress(OSError):
        os.pwrite(descriptor, files.json_text(LockHolder(holder[:400], yielding)).encode().ljust(4096), 0)


def _read_holder(descriptor: int) -> LockHolder:
    note = files.understood(os.pread(descriptor, 4096, 0), LockHolder)
    return note or LockHolder("a process that left no name", False)
