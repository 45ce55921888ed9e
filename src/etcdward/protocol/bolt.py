"""The formats of etcd's database, which is a bbolt file, and of the protobuf messages in it and in its log.

Reading them needs no etcd, and no login when auth is on. No library for them is on every host.
"""

import os
import struct
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple, Optional

_MAGIC = 0xED0CDAED
_PAGE = struct.Struct("=QHHI")
_META = struct.Struct("=16xI4xI4xQ16xQQ")
_BRANCH_ENTRY, _LEAF_ENTRY = struct.Struct("=IIQ"), struct.Struct("=4xIII")
_BRANCH, _LEAF = 1, 2
_BUCKET_HEADER_BYTES = 16
_DEEPEST = 64
HEAD_BYTES = _META.size
# What reading a damaged file can raise.
DAMAGE = (ValueError, LookupError, OverflowError, struct.error)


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
    return Head(magic == _MAGIC, *rest)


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
        own_number, _, _, overflow = _PAGE.unpack_from(page)
        if own_number != number or number + overflow >= self.head.pages:
            raise ValueError(f"page {number} is damaged")
        return page + os.pread(self._descriptor, overflow * size, (number + 1) * size), number * size

    def _items(self, page: bytes, start: int, backward: bool, seen: set[int], depth: int = 0) -> Iterator[Item]:
        _, kind, count, _ = _PAGE.unpack_from(page)
        if kind not in (_BRANCH, _LEAF) or depth > _DEEPEST:
            raise ValueError("its tree of pages is damaged")
        offsets = range(_PAGE.size, _PAGE.size + count * _LEAF_ENTRY.size, _LEAF_ENTRY.size)
        for at in reversed(offsets) if backward else offsets:
            if kind == _BRANCH:
                below = self._page(_BRANCH_ENTRY.unpack_from(page, at)[2], seen)
                yield from self._items(*below, backward, seen, depth + 1)
            else:
                distance, key_size, value_size = _LEAF_ENTRY.unpack_from(page, at)
                value_at = at + distance + key_size
                yield Item(page[at + distance : value_at], page[value_at : value_at + value_size], start + value_at)


def protobuf_fields(message: bytes) -> dict[int, Any]:
    """The integer and bytes fields of a protobuf message, which are all that the messages that we read have."""
    fields: dict[int, Any] = {}
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        value, at = _varint(message, at)
        fields[tag >> 3] = message[at : at + value] if tag & 7 == 2 else value
        at += value if tag & 7 == 2 else 0
    return fields


def _varint(message: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        value |= (message[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if message[at - 1] < 0x80:
            return value, at
