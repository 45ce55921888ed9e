"""Reading etcd's database, which is a bbolt file.

That needs no etcd, and no login when auth is on. No library for it is on every host.
"""

import os
import struct
import sys
from collections.abc import Iterator
from typing import NamedTuple, Optional

MAGIC = 0xED0CDAED
PAGE = struct.Struct("=QHHI")
_META = struct.Struct("=16xI4xI4xQ16xQQ")
BRANCH_ENTRY, _LEAF_ENTRY = struct.Struct("=IIQ"), struct.Struct("=4xIII")
BRANCH, LEAF = 1, 2
_BUCKET_HEADER_BYTES = 16
_DEEPEST = 64
COMPACTION_MARKS = (b"finishedCompactRev", b"scheduledCompactRev")
HEAD_BYTES = _META.size
# What reading a damaged file can raise. In protobuf, one wrong bit turns bytes into a number.
DAMAGE = (ValueError, LookupError, OverflowError, TypeError, struct.error)


class Head(NamedTuple):
    """Each of the first two pages begins with one. That of the later transaction counts."""

    is_database: bool
    page_size: int
    root: int
    pages: int
    transaction: int


class Item(NamedTuple):
    key: bytes
    value: bytes
    # Of the value, in the file.
    offset: int


def head_of(page: bytes) -> Head:
    magic, *rest = _META.unpack_from(page.ljust(HEAD_BYTES, b"\0"))
    return Head(magic == MAGIC, *rest)


class Database:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        first = head_of(os.pread(descriptor, HEAD_BYTES, 0))
        second = head_of(os.pread(descriptor, HEAD_BYTES, first.page_size))
        self.head = head = max(first, second, key=lambda each: each.transaction)
        whole = HEAD_BYTES <= head.page_size <= head.pages * head.page_size <= os.fstat(descriptor).st_size
        if not (head.is_database and whole):
            raise ValueError("it is cut short, or is not an etcd database")

    def bucket(self, name: bytes, backward: bool = False) -> Iterator[Item]:
        """Raises KeyError if there is none of that name."""
        seen: set[int] = set()
        header = self.buckets(seen)[name]
        if root := int.from_bytes(header.value[:8], sys.byteorder):
            return self._items(*self._page(root, seen), backward, seen)
        # A small bucket has no root, and its one page follows its header.
        return self._items(header.value[_BUCKET_HEADER_BYTES:], header.offset + _BUCKET_HEADER_BYTES, backward, seen)

    def buckets(self, seen: set[int]) -> dict[bytes, Item]:
        return {item.key: item for item in self._items(*self._page(self.head.root, seen), False, seen)}

    def find(self, bucket: bytes, key: bytes) -> Optional[Item]:
        items = self.bucket(bucket) if bucket in self.buckets(set()) else iter(())
        return next((item for item in items if item.key == key), None)

    def _page(self, number: int, seen: set[int]) -> tuple[bytes, int]:
        # In a tree, one way leads to each page. With more, a walk of a small file could take for ever.
        if number in seen or number >= self.head.pages:
            raise ValueError("its tree of pages is damaged")
        seen.add(number)
        size = self.head.page_size
        page = os.pread(self._descriptor, size, number * size)
        own_number, _, _, overflow = PAGE.unpack_from(page)
        if own_number != number or number + overflow >= self.head.pages:
            raise ValueError(f"page {number} is damaged")
        return page + os.pread(self._descriptor, overflow * size, (number + 1) * size), number * size

    def _items(self, page: bytes, start: int, backward: bool, seen: set[int], depth: int = 0) -> Iterator[Item]:
        _, kind, count, _ = PAGE.unpack_from(page)
        if kind not in (BRANCH, LEAF) or depth > _DEEPEST:
            raise ValueError("its tree of pages is damaged")
        offsets = range(PAGE.size, PAGE.size + count * _LEAF_ENTRY.size, _LEAF_ENTRY.size)
        for at in reversed(offsets) if backward else offsets:
            if kind == BRANCH:
                below = self._page(BRANCH_ENTRY.unpack_from(page, at)[2], seen)
                yield from self._items(*below, backward, seen, depth + 1)
            else:
                distance, key_size, value_size = _LEAF_ENTRY.unpack_from(page, at)
                value_at = at + distance + key_size
                yield Item(page[at + distance : value_at], page[value_at : value_at + value_size], start + value_at)


def last_stored_revision(database: Database) -> int:
    """A key of the history begins with its revision."""
    return int.from_bytes(next((item.key for item in database.bucket(b"key", backward=True)), b"")[:8], "big")


def compacted_revision(database: Database) -> int:
    marks = (database.find(b"meta", name) for name in COMPACTION_MARKS)
    return max((int.from_bytes(mark.value[:8], "big") for mark in marks if mark), default=0)


def revision_of(database: Database) -> int:
    return max(last_stored_revision(database), compacted_revision(database), 1)
