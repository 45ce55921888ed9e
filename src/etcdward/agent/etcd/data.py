"""A member's data folder: whose it is, where it is, and how it is set aside."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from etcdward.agent.etcd import wal_link
from etcdward.agent.failure import Failure
from etcdward.agent.os import account, files, machine
from etcdward.agent.os.custody import hand_over
from etcdward.protocol import bolt
from etcdward.protocol.facts import Data, Staged, Volume
from etcdward.protocol.protobuf import protobuf_fields
from etcdward.protocol.site import Site
from etcdward.protocol.stored import Ledger, RecordedMember, RecordWithMember

ASIDE_PREFIX = "member.set-aside-"
STAGED_PREFIX = "member.incoming-restored-"
_METADATA_RECORD, _CHECKSUM_RECORD, _SNAPSHOT_RECORD = 1, 4, 5
_FIRST_WAL = "0000000000000000-0000000000000000.wal"
_BLANK_DB_PAGES = 8


class Ids(NamedTuple):
    """None where the log is damaged."""

    member_id: str | None = None
    cluster_id: str | None = None


def _parse_ledger(site: Site) -> Ledger | None:
    text = files.read_text(site.ledger)
    ledger = Ledger(1) if text is None else files.understood(text, Ledger)
    if ledger is None and files.is_newer(text):
        raise Failure(f"{site.ledger} was written by a newer etcdward", "Upgrade etcdward.", kind="refused")
    return ledger if ledger and bool(ledger.moving_to) == bool(ledger.aside) else None


def ledger_is_damaged(site: Site) -> bool:
    return _parse_ledger(site) is None


def read_ledger(site: Site) -> Ledger:
    """Without a sound one, the data is where the member last served from, if any is there."""
    if ledger := _parse_ledger(site):
        return ledger
    last = _last_served(site)
    return Ledger(1, data_dir=last.data_dir if last and wal_files(last.data_dir) else None)


def _last_served(site: Site) -> RecordedMember | None:
    record = files.load(site.record, RecordWithMember)
    return record.good.member if record else None


def write_ledger(
    site: Site, member_id: str | None, data_dir: str, moving_to: str | None = None, aside: str | None = None
) -> None:
    files.replace(site.ledger, files.json_text(Ledger(1, member_id, data_dir, moving_to, aside)))


def location(site: Site) -> str:
    """A move counts from the moment the old copy is set aside: until then the old copy may have gone on changing."""
    ledger = read_ledger(site)
    moved_to = ledger.moving_to if ledger.aside and os.path.isdir(ledger.aside) else None
    return moved_to or ledger.data_dir or site.data_dir


def wal_files(data_dir: str) -> list[str]:
    return wal_files_in(wal_link.log_folder(data_dir))


def wal_files_in(folder: str) -> list[str]:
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


def describe(site: Site, log: str | None = None) -> Data:
    """`log` is the wal-dir of an etcd that has yet to be taken over."""
    path, started_as = location(site), read_ledger(site).member_id
    try:
        log, wal_dir = log or wal_link.log_folder(path), wal_link.wal_dir_of(path)
        if found := wal_files_in(log):
            return Data("present", path, *identity_in(found[-1]), started_as, wal_dir=wal_dir)
        database = f"{path}/member/snap/db"
        # Beside a blank log, the database was only allocated, however large it is.
        orphaned = os.path.exists(database) and not os.path.exists(f"{log}/{_FIRST_WAL}")
        if orphaned and not _is_blank_database(database):
            problem = "it has a database but no write-ahead log"
            problem += f" in {wal_dir}; see whether that volume is mounted" if wal_dir else ""
            return Data("unknown", path, started_as=started_as, problem=problem, wal_dir=wal_dir)
        nested = (f"{path}/{name}" for name in files.names_in(path))
        return Data("absent", path, started_as=started_as, nested=next(filter(wal_files, nested), None))
    except OSError as error:
        return Data("unknown", path, started_as=started_as, problem=str(error))


def _is_blank_database(path: str) -> bool:
    """A first start that fails leaves one of a few pages. From 3.5 on its file is 16 MiB long all the same."""
    page = os.sysconf("SC_PAGE_SIZE")
    if os.path.getsize(path) <= _BLANK_DB_PAGES * page:
        return True
    with files.open_plain(path) as file:
        heads = [bolt.head_of(file.read(page)) for _ in range(2)]
    return all(head.is_database and head.pages <= _BLANK_DB_PAGES for head in heads)


def identity(data_dir: str) -> Ids:
    return identity_in(wal_files(data_dir)[-1])


def identity_in(wal: str) -> Ids:
    """Every WAL file opens with a checksum record and then the member's and cluster's IDs."""
    with files.open_plain(wal) as file:
        head = file.read(512)
    try:
        for record in _frames(head):
            if record.get(1) == _METADATA_RECORD:
                metadata = protobuf_fields(record[3])
                return Ids(f"{metadata[1]:x}", f"{metadata[2]:x}")
    except (IndexError, KeyError, TypeError, ValueError):
        pass
    return Ids()


def _frames(head: bytes) -> Iterator[dict[int, Any]]:
    while head:
        length, padding = int.from_bytes(head[:7], "little"), head[7] & 7
        yield protobuf_fields(head[8 : 8 + length])
        head = head[8 + length + padding :]


def aside_name(data_dir: str) -> str:
    """Inside the data folder, since that may be a mount point and a rename cannot leave it."""
    stem = f"{data_dir}/{ASIDE_PREFIX}"
    return stem + unused_stamp(stem)


def unused_stamp(*stems: str) -> str:
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    stamps = (now, *(f"{now}-{n}" for n in range(2, 1000)))
    return next(stamp for stamp in stamps if not any(os.path.lexists(stem + stamp) for stem in stems))


def set_aside(data_dir: str) -> str | None:
    if not os.path.lexists(f"{data_dir}/member"):
        return None
    aside = aside_name(data_dir)
    files.move(f"{data_dir}/member", aside)
    return aside


def give_to(data_dir: str, user: str, wal_dir: str | None = None) -> None:
    give_to_ids(data_dir, account.ids_of(user, user), wal_dir)


def give_to_ids(data_dir: str, owner: tuple[int, int], wal_dir: str | None = None) -> None:
    """Files left by a run as root would stop the service. No link is followed, but the log's into `wal_dir`."""
    if os.path.isdir(f"{data_dir}/member") and not os.path.islink(f"{data_dir}/member"):
        hand_over(f"{data_dir}/member", owner)
    log = wal_link.target_of(f"{data_dir}/member/wal")
    if log and log.wal_dir == wal_dir and os.path.isdir(log.path):
        hand_over(log.path, owner)


def has_recorded_address(site: Site) -> bool:
    """False on a copy of the member's host, and on a host whose address has changed."""
    last = _last_served(site)
    if last is None or last.address == site.address:
        return True
    listen = [last.listen] if last.listen and last.listen not in ("0.0.0.0", "::") else []
    return any(map(machine.owns, (*machine.resolve(last.address), *listen)))


def staged(site: Site) -> Staged | None:
    with contextlib.suppress(OSError):
        for name in files.names_in(site.data_dir):
            folder = f"{site.data_dir}/{name}"
            ids = identity(folder) if name.startswith(STAGED_PREFIX) and wal_files(folder) else Ids()
            if ids.member_id and ids.cluster_id:
                return Staged(name[len(STAGED_PREFIX) :], ids.member_id, ids.cluster_id)
    return None


def tightest_volume(site: Site) -> Volume:
    """Of those that the member writes to now. It exits when either is full or read-only."""
    path = location(site)
    volumes = (machine.volume(folder, None) for folder in filter(None, (path, wal_link.wal_dir_of(path))))
    return min(volumes, key=lambda volume: (not volume.read_only, volume.free))
