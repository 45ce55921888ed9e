"""Making the snapshot that a cluster would have given at some revision, from another snapshot and recorded changes.

etcd's database holds one entry for each change, in order, and a watch gives those same entries. So they are written
straight into a new database, where no limit on a request, a transaction or the quota applies. docs/benchmarks.md has
the comparison with sending them to an etcd.
"""

import struct
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import BinaryIO, Optional

from etcdward.protocol import bolt, changes
from etcdward.protocol.bolt_writing import Entries, write_snapshot
from etcdward.protocol.changes import GapError, Record
from etcdward.protocol.protobuf import field, protobuf_fields

# A revision, and the change's place in it. A deletion has a mark after that.
_REVISION = struct.Struct(">QcQ")
_DELETED = b"t"
# For a lease that had ended before its length could be asked for.
UNKNOWN_LEASE_SECONDS = 60
# Fields of a KeyValue.
KEY, CREATED, MODIFIED, VERSION, VALUE, LEASE = 1, 2, 3, 4, 5, 6


def revision_at(place: bytes) -> int:
    return int.from_bytes(place[:8], "big")


def is_deletion(place: bytes) -> bool:
    return len(place) > _REVISION.size


class History:
    """The entries of the bucket `key` up to `revision`, which may lie before the snapshot's own or after it."""

    def __init__(self, base: bolt.Database, records: Iterable[Record], revision: int) -> None:
        self.base, self.revision, self._records = base, revision, records
        self.lease_seconds: dict[int, int] = {}
        self.unknown_leases = 0
        # When the last change that was added had been seen.
        self.time: Optional[float] = None
        if revision < (compacted := bolt.compacted_revision(base)):
            raise GapError(f"its history is compacted up to revision {compacted}")

    def __iter__(self) -> Iterator[tuple[bytes, bytes]]:
        stored = ((item.key, item.value) for item in self.base.bucket(b"key"))
        yield from takewhile(lambda entry: revision_at(entry[0]) <= self.revision, stored)
        yield from self._replayed(bolt.revision_of(self.base))

    def _replayed(self, reached: int) -> Iterator[tuple[bytes, bytes]]:
        records = self._noting_leases()
        for record, event, place in changes.in_order(records, reached) if reached < self.revision else ():
            if event.revision > self.revision:
                break
            reached, self.time = event.revision, record.time
            yield _REVISION.pack(reached, b"_", place) + _DELETED * event.deleted, event.stored
        if reached < self.revision:
            raise GapError(f"revision {reached + 1} is missing")
        # The length of a lease comes at the end of its block.
        deque(records, 0)

    def _noting_leases(self) -> Iterator[Record]:
        for record in self._records:
            if record.kind == changes.LEASE:
                lease = protobuf_fields(record.message)
                self.lease_seconds[lease[2]] = lease[4]
            yield record


def write(file: BinaryIO, history: History, entries: Entries, compacted: bool) -> str:
    """`entries` are all of `history` or, if `compacted`, the newest of each key. Returns the file's SHA-256."""
    base, used = history.base, set()

    def noting_leases() -> Entries:
        for place, stored in entries:
            used.add(protobuf_fields(stored).get(LEASE))
            yield place, stored

    def as_it_is(name: bytes) -> Iterator[tuple[bytes, bytes]]:
        return ((item.key, item.value) for item in base.bucket(name))

    def leases() -> Entries:
        """A key whose lease etcd does not know would never expire."""
        found = dict(as_it_is(b"lease"))
        for lease in filter(None, used):
            key, seconds = struct.pack(">Q", lease), history.lease_seconds.get(lease, UNKNOWN_LEASE_SECONDS)
            history.unknown_leases += lease not in history.lease_seconds and key not in found
            found.setdefault(key, field(1, lease) + field(2, seconds))
        yield from sorted(found.items())

    marks = dict.fromkeys(bolt.COMPACTION_MARKS if compacted else (), _REVISION.pack(history.revision, b"_", 0))
    changed = {b"key": noting_leases(), b"lease": leases(), b"meta": sorted((dict(as_it_is(b"meta")) | marks).items())}
    return write_snapshot(file, changed | {name: as_it_is(name) for name in base.buckets(set()) if name not in changed})
