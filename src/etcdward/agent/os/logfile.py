"""The end of a log that is a plain file."""

from __future__ import annotations

import os

# etcd's longest line, the one that lists its settings, is about 3 KB.
_LINE_BYTES = 4096


def tail(path: str, after: str | None, lines: int) -> tuple[list[str], str]:
    """Positions are byte offsets. One past the end means that the file was rotated."""
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            offset = int(after) if after and int(after) <= size else 0
            start = max(offset, size - lines * _LINE_BYTES)
            file.seek(start)
            found = file.read(size - start).decode(errors="replace").splitlines()
    except FileNotFoundError:
        return [], "0"
    return found[start > offset :][-lines:], str(size)
