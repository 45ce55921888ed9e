"""Writing a new bbolt file in one pass, from entries that are already in order."""

import hashlib
import struct
from collections.abc import Iterable, Mapping
from typing import BinaryIO

from etcdward.protocol.bolt import BRANCH, BRANCH_ENTRY, LEAF, MAGIC, PAGE

Entries = Iterable[tuple[bytes, bytes]]

_META, _FREELIST = 0x04, 0x10
_META_FIELDS = struct.Struct("=IIIIQQQQQ")
_LEAF_ENTRY = struct.Struct("=IIII")
_VERSION, _HOLDS_BUCKET = 2, 1
# Two meta pages, and an empty list of free pages.
_FREELIST_PAGE, _FIRST_PAGE = 2, 3
# With the keys of etcd's history, this many nearly fill a page.
_CHILDREN = 120
_PAGE_BYTES = 4096


def write_snapshot(file: BinaryIO, buckets: Mapping[bytes, Entries]) -> str:
    """Each bucket is read in its turn. Ends with a snapshot's own checksum, and returns the SHA-256 of the whole."""
    pages = _Pages(file)
    file.write(bytes(_FIRST_PAGE * _PAGE_BYTES))
    roots = {name: struct.pack("=QQ", pages.tree(entries), 0) for name, entries in buckets.items()}
    root = pages.tree(sorted(roots.items()), _HOLDS_BUCKET)
    file.seek(0)
    for number in range(2):
        fields = _META_FIELDS.pack(MAGIC, _VERSION, _PAGE_BYTES, 0, root, 0, _FREELIST_PAGE, pages.next, number)
        file.write(
            (PAGE.pack(number, _META, 0, 0) + fields + struct.pack("=Q", _fnv(fields))).ljust(_PAGE_BYTES, b"\0")
        )
    file.write(PAGE.pack(_FREELIST_PAGE, _FREELIST, 0, 0))
    file.seek(0)
    digest = hashlib.sha256()
    while chunk := file.read(1 << 20):
        digest.update(chunk)
    file.write(trailer := digest.digest())
    file.flush()
    digest.update(trailer)
    return digest.hexdigest()


def _fnv(data: bytes) -> int:
    value = 0xCBF29CE484222325
    for byte in data:
        value = (value ^ byte) * 0x100000001B3 & 0xFFFFFFFFFFFFFFFF
    return value


class _Pages:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self.next = file, _FIRST_PAGE

    def tree(self, entries: Entries, flags: int = 0) -> int:
        """Returns its root. Each level holds the first key and the number of the pages that have no parent yet."""
        levels: list[list[tuple[bytes, int]]] = [[]]
        leaf: list[tuple[bytes, bytes]] = []
        size = PAGE.size
        for entry in entries:
            needed = _LEAF_ENTRY.size + len(entry[0]) + len(entry[1])
            if leaf and size + needed > _PAGE_BYTES:
                self._adopt(levels, 0, (leaf[0][0], self._leaf(leaf, flags)))
                leaf, size = [], PAGE.size
            leaf.append(entry)
            size += needed
        child = (leaf[0][0] if leaf else b"", self._leaf(leaf, flags))
        for waiting in filter(None, levels):
            child = self._branch([*waiting, child])
        return child[1]

    def _adopt(self, levels: list[list[tuple[bytes, int]]], depth: int, child: tuple[bytes, int]) -> None:
        """One is always left waiting, since bbolt panics at a branch with a single child."""
        if depth == len(levels):
            levels.append([])
        if len(levels[depth]) == _CHILDREN:
            self._adopt(levels, depth + 1, self._branch(levels[depth]))
            levels[depth] = []
        levels[depth].append(child)

    def _leaf(self, entries: list[tuple[bytes, bytes]], flags: int) -> int:
        heads, distance = [], len(entries) * _LEAF_ENTRY.size
        for key, value in entries:
            heads.append(_LEAF_ENTRY.pack(flags, distance, len(key), len(value)))
            distance += len(key) + len(value) - _LEAF_ENTRY.size
        return self._write(LEAF, heads, [part for entry in entries for part in entry])

    def _branch(self, children: list[tuple[bytes, int]]) -> tuple[bytes, int]:
        heads, distance = [], len(children) * BRANCH_ENTRY.size
        for key, number in children:
            heads.append(BRANCH_ENTRY.pack(distance, len(key), number))
            distance += len(key) - BRANCH_ENTRY.size
        return children[0][0], self._write(BRANCH, heads, [key for key, _ in children])

    def _write(self, kind: int, heads: list[bytes], parts: list[bytes]) -> int:
        body, number = b"".join(heads + parts), self.next
        count = -(-(PAGE.size + len(body)) // _PAGE_BYTES)
        self._file.write((PAGE.pack(number, kind, len(heads), count - 1) + body).ljust(count * _PAGE_BYTES, b"\0"))
        self.next += count
        return number
