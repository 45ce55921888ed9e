"""Changing one value in a bbolt database that nothing has open. Only its two meta pages carry checksums."""

from __future__ import annotations

import mmap
import struct

_HEADER = _ELEMENT = _BUCKET = 16
_BRANCH = 1


def overwrite(path: str, bucket: bytes, key: bytes, value: bytes) -> None:
    """Does nothing unless the key is there, with a value of the same length. ValueError if the file is damaged."""
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as db:
        try:
            _overwrite(db, bucket, key, value)
        except (struct.error, IndexError, OverflowError, RecursionError):
            raise ValueError("its pages lead outside the file, or in a circle") from None


def _overwrite(db: mmap.mmap, bucket: bytes, key: bytes, value: bytes) -> None:
    (page_size,) = struct.unpack_from("=I", db, _HEADER + 8)
    # The meta page of the later transaction names the root.
    _, root = max(struct.unpack_from("=Q24xQ", db, page + _HEADER + 16)[::-1] for page in (0, page_size))
    found = _find(db, page_size, root * page_size, bucket)
    if found:
        (root,) = struct.unpack_from("=Q", db, found[0])
        # A small bucket has no root, and its one page follows its header.
        found = _find(db, page_size, root * page_size or found[0] + _BUCKET, key)
    if found and found[1] == len(value):
        db[found[0] : found[0] + found[1]] = value


def _find(db: mmap.mmap, page_size: int, page: int, key: bytes) -> tuple[int, int] | None:
    """The offset and length of the key's value, in the tree under a page."""
    flags, count = struct.unpack_from("=HH", db, page + 8)
    below = None
    for element in range(page + _HEADER, page + _HEADER + count * _ELEMENT, _ELEMENT):
        if flags & _BRANCH:
            offset, length, child = struct.unpack_from("=IIQ", db, element)
            below = child if db[element + offset : element + offset + min(length, len(key) + 1)] <= key else below
        else:
            offset, length, size = struct.unpack_from("=4xIII", db, element)
            if length == len(key) and db[element + offset : element + offset + length] == key:
                return element + offset + length, size
    return _find(db, page_size, below * page_size, key) if below else None
