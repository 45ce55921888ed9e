"""Reading and writing many keys over one connection. Requests and replies travel as records, in etcd's own encoding."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator

from etcdward.agent.failure import Failure
from etcdward.agent.member import session
from etcdward.protocol import changes
from etcdward.protocol.auth import prefix_end
from etcdward.protocol.facts import Trouble
from etcdward.protocol.operations import Download
from etcdward.protocol.protobuf import field, protobuf_fields
from etcdward.protocol.site import Site

# etcd walks the whole range for each page, so pages grow for as long as they stay small.
_FIRST_PAGE_KEYS, _MOST_PAGE_KEYS, _PAGE_BYTES = 16, 10_000, 1 << 20
_PAGE_SECONDS = 60
# Few enough to leave etcd time for its clients.
_AT_ONCE = 4
_CHANGED = Trouble("a client changed one of the keys after the preview", "Run the command again, to preview the rest.")


def _turned_down(site: Site, what: str) -> Failure:
    return Failure(f"etcd did not {what}", f"See `etcdward status` and `etcdward logs {site.name}`, then try again.")


def pages(site: Site, prefix: bytes) -> Iterator[bytes]:
    """etcd's replies, as of one revision."""
    with session.opened(site) as channel:
        revision, limit, keys = session.head(channel)[1], _FIRST_PAGE_KEYS, session.keys_under(prefix)
        while (
            page := channel.call("KV/Range", keys + field(3, limit) + field(4, revision), _PAGE_SECONDS)
        ) is not None:
            yield page
            reply = protobuf_fields(page)
            if not reply.get(3):
                return
            keys = field(1, protobuf_fields(reply[2])[1] + b"\0") + field(2, prefix_end(prefix))
            limit = max(min(4 * limit, limit * _PAGE_BYTES // len(page), _MOST_PAGE_KEYS), 1)
    raise _turned_down(site, "list the keys")


def read_prefix(site: Site, prefix: bytes, download: Download) -> None:
    for page in pages(site, prefix):
        download(changes.framed(0, 0, page))


def read_history(site: Site, prefix: bytes, download: Download) -> None:
    """All that etcd has not compacted. It watches every key, since nothing else says when a watch has caught up."""
    with session.opened(site) as channel:
        newest, reached, start = session.head(channel)[1], 1, 2

        def deliver(reply: bytes) -> None:
            nonlocal reached, start
            fields = protobuf_fields(reply)
            if compacted := fields.get(5):
                reached, start = compacted, compacted + 1
                channel.cancel(stream)
            if any(event.key.startswith(prefix) for event in changes.events(reply)):
                download(changes.framed(0, changes.LATE_CHANGES, reply))
            reached = changes.completes(fields) or reached

        while reached < newest:
            began, stream = start, channel.open("Watch/Watch", session.watch_request(b"", start), deliver, more=True)
            while reached < newest and start == began:
                if not (channel.is_open(stream) and channel.receive(_PAGE_SECONDS)):
                    raise _turned_down(site, "send its history")


def put_unchanged(site: Site, upload: Iterable[bytes]) -> tuple[int, Trouble | None]:
    """Send transactions until one fails. Returns how many keys were written, and why no more were."""
    done, trouble = 0, None
    waiting: deque[tuple[int, int, list[bytes]]] = deque()

    def settle() -> None:
        nonlocal done, trouble
        stream, keys, replies = waiting.popleft()
        channel.finish(stream, _PAGE_SECONDS)
        if replies and protobuf_fields(replies[0]).get(2):
            done += keys
        else:
            trouble = trouble or (_CHANGED if replies else _turned_down(site, "accept a transaction").trouble())

    with session.opened(site) as channel:
        for record in _records(upload):
            if len(waiting) == _AT_ONCE:
                settle()
            if trouble:
                break
            replies: list[bytes] = []
            # A record's kind is the number of its keys.
            waiting.append((channel.open("KV/Txn", record.message, replies.append), record.kind, replies))
        while waiting:
            settle()
    return done, trouble


def _records(chunks: Iterable[bytes]) -> Iterator[changes.Record]:
    held = bytearray()
    for chunk in chunks:
        held += chunk
        while len(held) >= changes.RECORD.size:
            time, kind, length = changes.RECORD.unpack_from(held)
            if len(held) < (end := changes.RECORD.size + length):
                break
            yield changes.Record(time, kind, bytes(held[changes.RECORD.size : end]))
            del held[:end]
