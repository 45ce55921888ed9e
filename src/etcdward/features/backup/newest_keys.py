"""The newest change of each key, kept in a file so that memory does not grow with their number."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from etcdward.protocol import bolt
from etcdward.protocol.changes import GapError
from etcdward.protocol.protobuf import protobuf_fields
from etcdward.protocol.replay import KEY, VERSION, History, is_deletion, revision_at

# etcd counts each key's writes in its version, from 1. A deletion is given 0 here.
_NOTE = """
INSERT INTO newest VALUES (?1, ?2, ?3, ?4, ?5 AND ?4 != 1) ON CONFLICT (key) DO UPDATE SET
    place = ?2, stored = ?3, version = ?4, broken = broken OR (?5 AND (?4 NOT IN (0, version + 1) OR ?4 + version = 0))
"""


@contextmanager
def table_of(history: History, folder: Path, prefix: bytes = b"") -> Iterator[sqlite3.Connection]:
    """The table `newest` has each key that exists at the end of `history`, with its place and its KeyValue."""
    (folder / "keys.sqlite").unlink(missing_ok=True)
    with closing(sqlite3.connect(folder / "keys.sqlite")) as database:
        database.executescript("""
            PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -16000;
            CREATE TABLE newest (key BLOB PRIMARY KEY, place BLOB, stored BLOB, version INTEGER, broken INTEGER);
        """)
        database.executemany(_NOTE, _rows(history, prefix))
        # Such as when a cluster's disks were rolled back, and it made the same revisions again.
        for (key,) in database.execute("SELECT key FROM newest WHERE broken LIMIT 1"):
            raise GapError(f"the changes to {ascii(key)[1:]} do not follow from one another")
        database.execute("DELETE FROM newest WHERE stored IS NULL")
        yield database


def _rows(history: History, prefix: bytes) -> Iterator[tuple[bytes, bytes, bytes | None, int, bool]]:
    own = bolt.revision_of(history.base)
    for place, stored in history:
        fields = protobuf_fields(stored)
        key, deleted = fields.get(KEY, b""), is_deletion(place)
        if not isinstance(key, bytes):
            raise ValueError("one of its keys is damaged")
        if key and key.startswith(prefix):
            yield (
                key,
                place,
                None if deleted else stored,
                0 if deleted else fields.get(VERSION, 0),
                revision_at(place) > own,
            )


def in_order(database: sqlite3.Connection) -> Iterator[tuple[bytes, bytes]]:
    database.execute("CREATE INDEX by_place ON newest (place)")
    yield from database.execute("SELECT place, stored FROM newest ORDER BY place")
