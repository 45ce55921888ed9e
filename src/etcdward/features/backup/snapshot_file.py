"""Checking an etcd snapshot on this machine: a bbolt database, then the SHA-256 of it."""

import hashlib

from etcdward.protocol import bolt

_TRAILER = 32
NOT_A_SNAPSHOT = "it is not an etcd snapshot"


def is_database(head: bytes) -> bool:
    return bolt.head_of(head).is_database


class Checker:
    """Is fed a snapshot in pieces, and keeps none of them."""

    def __init__(self) -> None:
        self.size = 0
        self._digest = hashlib.sha256()
        self._head = self._tail = b""

    def feed(self, chunk: bytes) -> None:
        self.size += len(chunk)
        self._head += chunk[: bolt.HEAD_BYTES - len(self._head)]
        pending = self._tail + chunk
        self._digest.update(memoryview(pending)[:-_TRAILER])
        self._tail = pending[-_TRAILER:]

    @property
    def sha256(self) -> str:
        whole = self._digest.copy()
        whole.update(self._tail)
        return whole.hexdigest()

    @property
    def has_checksum(self) -> bool:
        """etcd's own test."""
        return self.size % 512 == _TRAILER

    def problem(self) -> str | None:
        if not is_database(self._head):
            return NOT_A_SNAPSHOT
        _, page_size, _, pages, _ = bolt.head_of(self._head)
        if self.has_checksum:
            return None if self._digest.digest() == self._tail else "it does not match its own checksum"
        # Without a checksum, only its length can tell a copy of member/snap/db from a snapshot that was cut off.
        if not page_size or self.size % page_size or self.size < pages * page_size:
            return f"it is cut short, at {self.size} bytes"
        return None
