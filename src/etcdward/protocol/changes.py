"""What is in a segment. See docs/formats.md.

A segment is blocks, one after another, so that a host can join segments that it cannot decrypt. A block is a line of
JSON and then its records, packed. A record is a time, a kind, and one of etcd's own replies.
"""

import hashlib
import json
import struct
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Literal, NamedTuple, Optional

from etcdward.protocol import packing
from etcdward.protocol.limits import Count
from etcdward.protocol.protobuf import each_field, field, protobuf_fields
from etcdward.protocol.values import Struct, convert, to_builtins

# A WatchResponse that was seen as it happened, or only later; and a LeaseTimeToLiveResponse.
CHANGES, LATE_CHANGES, LEASE = 0, 1, 2
# Fields of a WatchResponse.
IS_FRAGMENT, EVENT = 7, 11
RECORD = struct.Struct(">dBI")
_CHUNK = 1 << 18
_LONGEST_HEADER = 1000
_LATEST_TIME = 1e11


class DamagedError(ValueError):
    pass


class Header(Struct, frozen=True):
    format: Literal[1]
    cluster_id: str
    ending: Literal["", ".gz", ".age", ".gz.age"]
    size: Count
    sha256: str


class Record(NamedTuple):
    time: float
    kind: int
    message: bytes


class Event(NamedTuple):
    revision: int
    key: bytes
    # etcd's KeyValue, as its database stores it.
    stored: bytes
    deleted: bool


def write_block(
    records: IO[bytes], segment: IO[bytes], cluster_id: str, compress: bool, recipients: Sequence[str]
) -> None:
    """`segment` is a new file. The header is written last, in the room that was left for it."""
    ending = packing.ending(compress, recipients)

    def header(size: int, sha256: str) -> bytes:
        fields = to_builtins(Header(1, cluster_id, ending, size, sha256))  # type: ignore[arg-type]
        return json.dumps(fields).encode().ljust(200) + b"\n"

    start = segment.write(header(0, ""))
    segment.flush()
    packing.pack(records, segment, compress, recipients)
    segment.seek(start)
    digest, size = hashlib.sha256(), 0
    while chunk := segment.read(_CHUNK):
        digest.update(chunk)
        size += len(chunk)
    segment.seek(0)
    segment.write(header(size, digest.hexdigest()))
    segment.flush()


def blocks(file: IO[bytes], size: int, copy: Optional[IO[bytes]] = None) -> Iterator[Header]:
    """Of the `size` bytes from where the file stands, each once it has been checked. `copy` then holds its content."""
    if not size:
        raise DamagedError("it is empty")
    while size:
        line = file.readline(min(size, _LONGEST_HEADER))
        try:
            header: Header = convert(json.loads(line), Header)
        except (ValueError, RecursionError):
            raise DamagedError("a block's header is damaged, or is from a later etcdward") from None
        size -= len(line) + header.size
        digest, left = hashlib.sha256(), header.size
        if copy:
            copy.seek(0)
            copy.truncate()
        while size >= 0 and (chunk := file.read(min(left, _CHUNK))):
            digest.update(chunk)
            left -= copy.write(chunk) if copy else len(chunk)
        if size < 0 or digest.hexdigest() != header.sha256:
            raise DamagedError("it is cut short, or does not match its checksum")
        yield header


def flaw(file: IO[bytes], size: int, cluster_id: str) -> Optional[str]:
    try:
        return (
            None if {header.cluster_id for header in blocks(file, size)} == {cluster_id} else "it is another cluster's"
        )
    except DamagedError as error:
        return str(error)


def records(file: IO[bytes], size: int, identity: Optional[str], scratch: str) -> Iterator[Record]:
    with tempfile.TemporaryFile(dir=scratch) as copy:
        for header in blocks(file, size, copy):
            with packing.unpacked(copy, header.ending, identity) as content:
                yield from records_in(content)


def records_in(content: IO[bytes]) -> Iterator[Record]:
    while head := content.read(RECORD.size):
        time, kind, length = RECORD.unpack(head)
        # In pieces, so that a damaged length reserves no memory.
        message = content.read(min(length, _CHUNK))
        if length > _CHUNK:
            message += b"".join(content.read(min(length - at, _CHUNK)) for at in range(_CHUNK, length, _CHUNK))
        if len(message) < length or not 0 <= time <= _LATEST_TIME:
            raise DamagedError("one of its records is damaged")
        yield Record(time, kind, message)


def framed(time: float, kind: int, message: bytes) -> bytes:
    return RECORD.pack(time, kind, len(message)) + message


def _event(message: bytes) -> Event:
    """For a deletion, etcd stores the key alone."""
    fields = protobuf_fields(message)
    pair = protobuf_fields(fields[2])
    deleted = bool(fields.get(1))
    if not (isinstance(pair.get(1), bytes) and isinstance(pair.get(3), int)):
        raise DamagedError("one of its changes has no key or no revision")
    return Event(pair[3], pair[1], field(1, pair[1]) if deleted else fields[2], deleted)


def events(reply: bytes) -> Iterator[Event]:
    return (_event(value) for number, value in each_field(reply) if number == EVENT)


def completes(reply: dict[int, bytes]) -> Optional[int]:
    """The revision up to which a watch is complete with this reply. One that is large comes in fragments."""
    return _event(reply[EVENT]).revision if EVENT in reply and not reply.get(IS_FRAGMENT) else None


class GapError(Exception):
    """The changes do not lead to the revision that was asked for."""


def in_order(found: Iterable[Record], reached: int) -> Iterator[tuple[Record, Event, int]]:
    """Each change after revision `reached` once, with its place in its revision.

    Segments overlap, and each has its revisions whole. So a revision is taken from the first that has it.
    """
    place, previous, taking, ended = 0, 0, False, True
    for record in (record for record in found if record.kind != LEASE):
        is_fragment = False
        for number, value in each_field(record.message):
            is_fragment = is_fragment or number == IS_FRAGMENT
            if number != EVENT:
                continue
            event = _event(value)
            if ended or event.revision != previous:
                if event.revision > reached + 1:
                    raise GapError(f"revision {reached + 1} is missing")
                taking, reached = event.revision > reached, max(reached, event.revision)
                place, previous, ended = 0, event.revision, False
            if taking:
                yield record, event, place
                place += 1
        ended = not is_fragment
