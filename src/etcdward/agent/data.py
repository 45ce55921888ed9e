"""A member's data folder: whose it is, where it is, and how it is set aside."""

from __future__ import annotations

import json
import os
import struct
import time
from collections.abc import Iterator
from typing import Any

from . import files
from .failure import Failure
from .site import Site

LEDGER_FORMAT = 1
ASIDE_PREFIX = "member.set-aside-"
_METADATA_RECORD, _CHECKSUM_RECORD, _SNAPSHOT_RECORD = 1, 4, 5
_FIRST_WAL = "0000000000000000-0000000000000000.wal"
_BOLT_MAGIC, _BLANK_DB_PAGES = 0xED0CDAED, 8
_LEDGER = {
    "format?": LEDGER_FORMAT,
    "member_id?": (str, None),
    "data_dir?": files.PATH,
    "moving_to?": files.PATH,
    "aside?": files.PATH,
}


def _parse_ledger(site: Site) -> dict[str, Any] | None:
    text = files.read_text(site.ledger)
    ledger: dict[str, Any] | None = {} if text is None else files.understood(text, _LEDGER)
    if ledger is None and files.is_newer(text, LEDGER_FORMAT):
        raise Failure(f"{site.ledger} was written by a newer etcdward", "Upgrade etcdward.", kind="refused")
    return ledger if ledger is not None and ("moving_to" in ledger) == ("aside" in ledger) else None


def ledger_is_damaged(site: Site) -> bool:
    return _parse_ledger(site) is None


def read_ledger(site: Site) -> dict[str, Any]:
    """Without a sound one, the data is where the member last served from, if any is there."""
    ledger = _parse_ledger(site)
    if ledger is None:
        last = last_served(site).get("data_dir")
        return {"data_dir": last} if last and wal_files(last) else {}
    return ledger


def last_served(site: Site) -> dict[str, Any]:
    """The member's settings as the record has them; empty if it has none."""
    shape = {"good": {"member": {"data_dir": files.PATH, "address": str, "listen?": (str, None)}}}
    record = files.understood(files.read_text(site.record), shape)
    return dict(record["good"]["member"]) if record else {}


def write_ledger(site: Site, **fields: str | None) -> None:
    files.replace(site.ledger, json.dumps({"format": LEDGER_FORMAT, **fields}) + "\n")


def location(site: Site) -> str:
    """A move counts from the moment the old copy is set aside: until then the old copy may have gone on changing."""
    ledger = read_ledger(site)
    moved = ledger.get("moving_to") and os.path.isdir(ledger["aside"])
    return str(ledger["moving_to"] if moved else ledger.get("data_dir", site.data_dir))


def wal_files(data_dir: str) -> list[str]:
    folder = f"{data_dir}/member/wal"
    found = [f"{folder}/{name}" for name in files.names_in(folder) if name.endswith(".wal")]
    return [] if found == [f"{folder}/{_FIRST_WAL}"] and _is_blank(found[0]) else found


def _is_blank(wal: str) -> bool:
    """A first start can die with a log that holds no vote and no entry, from which etcd never finds its cluster."""
    try:
        with files.open_plain(wal) as file:
            records = list(_frames(file.read(512)))
        opening = [record.get(1) for record in records[:3]] == [_CHECKSUM_RECORD, _METADATA_RECORD, _SNAPSHOT_RECORD]
        return opening and len(records) > 3 and not any(records[3:]) and not protobuf_fields(records[2][3]).get(1)
    except (OSError, IndexError, KeyError, TypeError, ValueError):
        return False


def describe(site: Site) -> dict[str, Any]:
    path = location(site)
    facts = {"path": path, "started_as": read_ledger(site).get("member_id")}
    try:
        if wal_files(path):
            return {**facts, "state": "present", **identity(path)}
        database = f"{path}/member/snap/db"
        # Beside a blank log, the database was only allocated, however large it is.
        orphaned = os.path.exists(database) and not os.path.exists(f"{path}/member/wal/{_FIRST_WAL}")
        if orphaned and not _is_blank_database(database):
            return {**facts, "state": "unknown", "problem": "it has a database but no write-ahead log"}
        nested = (f"{path}/{name}" for name in files.names_in(path))
        return {**facts, "state": "absent", "nested": next(filter(wal_files, nested), None)}
    except OSError as error:
        return {**facts, "state": "unknown", "problem": str(error)}


def _is_blank_database(path: str) -> bool:
    """A first start that fails leaves one of a few pages. From 3.5 on its file is 16 MiB long all the same."""
    page = os.sysconf("SC_PAGE_SIZE")
    if os.path.getsize(path) <= _BLANK_DB_PAGES * page:
        return True
    with files.open_plain(path) as file:
        # Each of the first two pages has the magic number, and the count of pages in use.
        headers = [struct.unpack_from("=16xI36xQ", file.read(page)) for _ in range(2)]
    return all(magic == _BOLT_MAGIC and pages <= _BLANK_DB_PAGES for magic, pages in headers)


def identity(data_dir: str) -> dict[str, str]:
    return identity_in(wal_files(data_dir)[-1])


def identity_in(wal: str) -> dict[str, str]:
    """Every WAL file opens with a checksum record and then the member's and cluster's IDs. Empty if damaged."""
    with files.open_plain(wal) as file:
        head = file.read(512)
    try:
        for record in _frames(head):
            if record.get(1) == _METADATA_RECORD:
                metadata = protobuf_fields(record[3])
                return {"member_id": f"{metadata[1]:x}", "cluster_id": f"{metadata[2]:x}"}
    except (IndexError, KeyError, TypeError, ValueError):
        pass
    return {}


def _frames(head: bytes) -> Iterator[dict[int, Any]]:
    while head:
        length, padding = int.from_bytes(head[:7], "little"), head[7] & 7
        yield protobuf_fields(head[8 : 8 + length])
        head = head[8 + length + padding :]


def protobuf_fields(message: bytes) -> dict[int, Any]:
    """The integer and bytes fields of a protobuf message, which are all that these two records have."""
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


def aside_name(data_dir: str) -> str:
    """Inside the data folder, since that may be a mount point and a rename cannot leave it."""
    stem = f"{data_dir}/{ASIDE_PREFIX}{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}"
    return next(path for path in (stem, *(f"{stem}-{n}" for n in range(2, 1000))) if not os.path.lexists(path))


def set_aside(data_dir: str) -> str | None:
    if not os.path.lexists(f"{data_dir}/member"):
        return None
    aside = aside_name(data_dir)
    files.move(f"{data_dir}/member", aside)
    return aside


def give_to(data_dir: str, user: str) -> None:
    give_to_ids(data_dir, files.ids_of(user, user))


def give_to_ids(data_dir: str, owner: tuple[int, int]) -> None:
    """Files left by a run as root would stop the service. Links are never followed."""
    from .custody import hand_over

    if os.path.isdir(f"{data_dir}/member") and not os.path.islink(f"{data_dir}/member"):
        hand_over(f"{data_dir}/member", owner)
