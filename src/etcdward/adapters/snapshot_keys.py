"""Reading keys straight from a snapshot, which is a bbolt file. That needs no etcd, and no login when auth is on."""

import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

from etcdward.agent.data import protobuf_fields
from etcdward.model.errors import RefusedError
from etcdward.model.version import Version

_MAGIC = 0xED0CDAED
_PAGE = struct.Struct("<QHHI")
_META = struct.Struct("<IIIIQQQQQ")
_BRANCH_ENTRY, _LEAF_ENTRY = struct.Struct("<IIQ"), struct.Struct("<IIII")
_BRANCH, _LEAF = 1, 2
_BUCKET_HEADER_BYTES = 16
# A key of the history is a revision of 17 bytes, with one more if it marks a deletion.
_REVISION_BYTES = 17
_DEEPEST = 64
MOST_BYTES = 256 << 20


class Stored(NamedTuple):
    value: bytes
    leased: bool


class Contents(NamedTuple):
    revision: int
    keys: dict[bytes, Stored]
    # Only the line is known, so its patch is 0.
    version: Version | None


class _Database:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        first = _META.unpack(os.pread(descriptor, _META.size, _PAGE.size))
        second = _META.unpack(os.pread(descriptor, _META.size, first[2] + _PAGE.size))
        magic, _, self._page_size, _, self._root, _, _, self._pages, _ = max(first, second, key=lambda meta: meta[-1])
        whole = (
            _PAGE.size + _META.size <= self._page_size <= self._pages * self._page_size <= os.fstat(descriptor).st_size
        )
        if magic != _MAGIC or not whole:
            raise ValueError("it is cut short, or is not an etcd database")

    def _page(self, number: int, seen: set[int]) -> bytes:
        # In a tree, one way leads to each page. With more, a walk of a small file could take for ever.
        if number in seen or number >= self._pages:
            raise ValueError("its tree of pages is damaged")
        seen.add(number)
        page = os.pread(self._descriptor, self._page_size, number * self._page_size)
        own_number, _, _, overflow = _PAGE.unpack_from(page)
        if own_number != number or number + overflow >= self._pages:
            raise ValueError(f"page {number} is damaged")
        return page + os.pread(self._descriptor, overflow * self._page_size, (number + 1) * self._page_size)

    def _entries(self, page: bytes, backward: bool, seen: set[int], depth: int = 0) -> Iterator[tuple[bytes, bytes]]:
        _, kind, count, _ = _PAGE.unpack_from(page)
        if kind not in (_BRANCH, _LEAF) or depth > _DEEPEST:
            raise ValueError("its tree of pages is damaged")
        offsets = range(_PAGE.size, _PAGE.size + count * _LEAF_ENTRY.size, _LEAF_ENTRY.size)
        for at in reversed(offsets) if backward else offsets:
            if kind == _BRANCH:
                below = self._page(_BRANCH_ENTRY.unpack_from(page, at)[2], seen)
                yield from self._entries(below, backward, seen, depth + 1)
            else:
                _, distance, key_size, value_size = _LEAF_ENTRY.unpack_from(page, at)
                value_at = at + distance + key_size
                yield page[at + distance : value_at], page[value_at : value_at + value_size]

    def _buckets(self, seen: set[int]) -> dict[bytes, bytes]:
        return dict(self._entries(self._page(self._root, seen), False, seen))

    def bucket(self, name: bytes, backward: bool = False) -> Iterator[tuple[bytes, bytes]]:
        seen: set[int] = set()
        header = self._buckets(seen)[name]
        root = int.from_bytes(header[:8], "little")
        return self._entries(self._page(root, seen) if root else header[_BUCKET_HEADER_BYTES:], backward, seen)

    def revision(self) -> int:
        newest = next(self.bucket(b"key", backward=True), (b"", b""))[0]
        compacted = dict(self.bucket(b"meta")).get(b"finishedCompactRev", b"")
        return max(int.from_bytes(newest[:8]), int.from_bytes(compacted[:8]), 1)

    def version(self) -> Version | None:
        """A trial does not show it: 3.4 and 3.5 start on a later line's data, and ignore what they do not know.

        A downgrade, or `etcdutl migrate`, lowers one of the two marks before the other.
        """
        marks, buckets = {b"cluster": b"clusterVersion", b"meta": b"storageVersion"}, self._buckets(set())
        found = (dict(self.bucket(name)).get(key, b"") for name, key in marks.items() if name in buckets)
        return min(filter(None, (Version.parse(mark.decode(errors="replace")) for mark in found)), default=None)


def read_snapshot(path: str, prefix: bytes | None = None) -> Contents:
    """With a `prefix`, also the keys under it as they stood at the snapshot's revision."""
    try:
        with open(path, "rb") as file:
            database = _Database(file.fileno())
            return Contents(database.revision(), {} if prefix is None else _keys(database, prefix), database.version())
    except (ValueError, KeyError, IndexError, struct.error) as error:
        reason = str(error) if isinstance(error, ValueError) else "it is damaged, or is not an etcd database"
        raise RefusedError(f"{path} cannot be used: {reason}", "Use another backup. Nothing was changed.") from None


def _keys(database: _Database, prefix: bytes) -> dict[bytes, Stored]:
    newest: dict[bytes, Stored | None] = {}
    size = 0
    for revision, stored in database.bucket(b"key", backward=True):
        fields = protobuf_fields(stored)
        key = fields.get(1, b"")
        if not isinstance(key, bytes) or not isinstance(fields.get(5, b""), bytes):
            raise ValueError("one of its keys is damaged")
        if key and key.startswith(prefix) and key not in newest:
            deleted = len(revision) > _REVISION_BYTES
            newest[key] = None if deleted else Stored(fields.get(5, b""), bool(fields.get(6)))
            size += len(stored)
        if size > MOST_BYTES:
            remedy = "Use several longer prefixes, or restore the whole backup."
            raise RefusedError(f"the keys under that prefix are more than the limit of {MOST_BYTES >> 20} MiB", remedy)
    return {key: stored for key, stored in sorted(newest.items()) if stored}
