"""Comparing saved keys with the live ones: the transactions that put them back, and a preview of those."""

import difflib
import json
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import IO

from etcdward.protocol import changes
from etcdward.protocol.protobuf import each_field, field, protobuf_fields
from etcdward.protocol.replay import KEY, LEASE, MODIFIED, VALUE

# Within etcd's default limits of 128 operations and 1.5 MiB a request.
_BATCH_KEYS, _BATCH_BYTES = 100, 1 << 20
_SHOWN_KEYS, _SHOWN_LINES, _SHOWN_COLUMNS, _SHOWN_BYTES = 40, 12, 200, 1 << 16
# A Compare whose target is the revision that last changed the key.
_OF_MODIFICATION = field(2, 2)


class Differences:
    def __init__(self, transactions: Path) -> None:
        self.transactions = transactions
        self.saved = self.missing = self.differing = 0
        self.warnings: tuple[str, ...] = ()
        self.diff = ""

    @property
    def puts(self) -> int:
        return self.missing + self.differing


def compare(
    table: sqlite3.Connection, live: IO[bytes], path: Path, most_keys: int, missing_only: bool, shows_values: bool
) -> Differences:
    """`live` has the cluster's pages of keys. A client's write since then is never overwritten unseen."""
    table.execute("CREATE TABLE live (key BLOB PRIMARY KEY, value BLOB, modified INTEGER)")
    pairs = (protobuf_fields(kv) for page in changes.records_in(live) for at, kv in each_field(page.message) if at == 2)
    table.executemany(
        "INSERT INTO live VALUES (?, ?, ?)", ((kv[KEY], kv.get(VALUE, b""), kv[MODIFIED]) for kv in pairs)
    )
    found, leased, spared = Differences(path), 0, 0
    lines: list[str] = []
    with path.open("wb") as file:
        batch: list[bytes] = []
        size = 0
        query = "SELECT key, stored, value, modified FROM newest LEFT JOIN live USING (key) ORDER BY key"
        for key, stored, present, modified in table.execute(query):
            fields = protobuf_fields(stored)
            value, found.saved = fields.get(VALUE, b""), found.saved + 1
            if value == present:
                continue
            if fields.get(LEASE) or (missing_only and modified):
                leased, spared = (leased + 1, spared) if fields.get(LEASE) else (leased, spared + 1)
                continue
            found.missing, found.differing = found.missing + (not modified), found.differing + bool(modified)
            if found.puts <= _SHOWN_KEYS:
                lines += [
                    f"{'~' if modified else '+'}{ascii(key)[2:-1]}",
                    *(_diff(present, value) if shows_values else ()),
                ]
            test = field(1, _OF_MODIFICATION + field(3, key) + field(6, modified or 0))
            put = test + field(2, field(2, field(1, key) + field(2, value)))
            if batch and (len(batch) == min(_BATCH_KEYS, most_keys) or size + len(put) > _BATCH_BYTES):
                file.write(changes.framed(0, len(batch), b"".join(batch)))
                batch, size = [], 0
            batch.append(put)
            size += len(put)
        file.write(changes.framed(0, len(batch), b"".join(batch)) if batch else b"")
    lines += [f" and {found.puts - _SHOWN_KEYS} more"] if found.puts > _SHOWN_KEYS else []
    (newer,) = table.execute("SELECT count(*) FROM live WHERE key NOT IN (SELECT key FROM newest)").fetchone()
    found.diff, found.warnings = "".join(f"{line}\n" for line in lines), tuple(_warnings(leased, spared, newer))
    return found


def _warnings(leased: int, spared: int, newer: int) -> Iterator[str]:
    if leased:
        yield (
            f"Keys that had a lease ({leased}) are not put back. They stood for a live client, such as a lock's "
            "holder, which writes them again; without their lease they would never expire."
        )
    if spared:
        yield f"Keys that have another value now ({spared}) are left as they are."
    if newer:
        yield f"Keys under the prefix that the backup does not have ({newer}) are left as they are."


def _diff(present: bytes | None, saved: bytes) -> list[str]:
    differing = difflib.unified_diff([] if present is None else _lines(present), _lines(saved), n=0, lineterm="")
    shown = [f"{line[0]}    {line[1:]}" for line in islice(differing, 2, None) if line[0] != "@"]
    if present is not None and not shown:
        return [f"     {len(present)} bytes now, and {len(saved)} other bytes in the backup"]
    return (
        shown
        if len(shown) <= _SHOWN_LINES
        else [*shown[:_SHOWN_LINES], f"     and {len(shown) - _SHOWN_LINES} more lines"]
    )


def _lines(value: bytes) -> list[str]:
    """JSON, such as Patroni's settings, is set out one setting to a line. Nothing in these can act on a terminal."""
    text = value.decode(errors="replace") if len(value) <= _SHOWN_BYTES else "\0"
    if "\0" in text or "\ufffd" in text:
        return [f"({len(value)} bytes)"]
    with suppress(ValueError, RecursionError):
        text = json.dumps(json.loads(text), indent=1, ensure_ascii=False) if text.startswith(("{", "[")) else text
    return [
        "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line[:_SHOWN_COLUMNS]) for line in text.split("\n")
    ]
