"""Reading what the user names, which may be a device, a pipe that nobody writes to, or far too large.

Each refusal is an OSError whose `strerror` gives the cause and the limit.
"""

import errno
import io
import os
import stat
import threading
from collections.abc import Callable
from typing import IO

# Opening waits only for an automounter, or for a named pipe to get its writer.
OPEN_SECONDS = 10.0
# Long enough to unlock a password manager by hand.
READ_SECONDS = 120.0
_KINDS = {stat.S_IFDIR: "a folder", stat.S_IFIFO: "a pipe", stat.S_IFSOCK: "a socket"}


def open_regular(path: str | os.PathLike[str]) -> io.BufferedReader:
    """For what is too large to hold in memory, and so must have a size and be readable twice."""
    kind = stat.S_IFMT(os.stat(path).st_mode)
    if kind != stat.S_IFREG:
        raise OSError(errno.EINVAL, f"it is {_KINDS.get(kind, 'a device')}, not a regular file")
    return open(path, "rb")


def read_small(path: str | os.PathLike[str], most_bytes: int) -> bytes:
    """A file, or a pipe that ends."""
    return read_to_end(lambda: open(path, "rb"), most_bytes)


def read_to_end(opener: Callable[[], IO[bytes]], most_bytes: int) -> bytes:
    """In a thread that can be left behind, since neither opening nor reading takes a deadline."""
    opened = threading.Event()
    outcome: list[bytes | Exception] = []

    def read() -> None:
        try:
            with opener() as stream:
                opened.set()
                outcome.append(stream.read(most_bytes + 1))
        except Exception as error:
            outcome.append(error)
            opened.set()

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    if not opened.wait(OPEN_SECONDS):
        raise OSError(errno.ETIMEDOUT, f"it did not open within {OPEN_SECONDS:g} s; a named pipe needs a writer")
    reader.join(READ_SECONDS)
    if not outcome:
        raise OSError(errno.ETIMEDOUT, f"it did not end within {READ_SECONDS:g} s")
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    if len(outcome[0]) > most_bytes:
        raise OSError(errno.EFBIG, f"it is larger than the limit of {most_bytes >> 10} KiB")
    return outcome[0]
