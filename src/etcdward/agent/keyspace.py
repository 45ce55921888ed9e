"""Work on the cluster's keys and on this member's database file."""

from __future__ import annotations

import json

from . import data, etcdctl, room
from .failure import Failure
from .site import Site

# Rewriting 8 GiB on a slow disk.
_BULK_SECONDS = 1800


def read_prefix(site: Site, prefix: str) -> list[tuple[str, str, int]]:
    """Each key and value, in base64, with the revision that last changed it."""
    answer = json.loads(etcdctl.request(site, "get", "--prefix", "-w", "json", "--", prefix, seconds=120))
    return [(kv["key"], kv.get("value", ""), kv["mod_revision"]) for kv in answer.get("kvs", [])]


def put_unchanged(site: Site, keys: list[tuple[str, str, int]]) -> bool:
    """Put keys and values, given in hex, in one transaction; unless any has changed since its revision."""
    tests = "".join(f'mod({_quoted(key)}) = "{revision}"\n' for key, _, revision in keys)
    puts = "".join(f"put -- {_quoted(key)} {_quoted(value)}\n" for key, value, _ in keys)
    answer = etcdctl.request(site, "txn", "--interactive=false", "-w", "json", stdin=f"{tests}\n{puts}\n\n", seconds=30)
    return bool(json.loads(answer).get("succeeded"))


def _quoted(hexadecimal: str) -> str:
    """Every byte is escaped, so that none means anything to etcdctl's parser."""
    return '"' + "".join(f"\\x{hexadecimal[at : at + 2]}" for at in range(0, len(hexadecimal), 2)) + '"'


def compact(site: Site, revision: int) -> None:
    """Returns once this member has dropped the history, even if another member was asked first."""
    try:
        etcdctl.request(site, "compact", "--physical", str(revision), seconds=_BULK_SECONDS)
    except Failure as failure:
        if "has been compacted" not in " ".join(failure.evidence):
            raise


def defragment(site: Site, size_in_use: int) -> None:
    """etcd writes a second copy of the database, and dies if the disk fills meanwhile."""
    remedy = "Make room there, then run the command again."
    room.require(data.location(site), size_in_use, "defragmenting", remedy, log_files=1)
    try:
        etcdctl.request(site, "defrag", seconds=_BULK_SECONDS)
    except Failure as failure:
        # It may still be at work, and must not be asked a second time.
        failure.kind = "failed"
        raise
