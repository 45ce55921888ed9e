"""Work on the cluster's keys and on this member's database file."""

from __future__ import annotations

import json
from base64 import b64decode

from etcdward.agent.etcd import data
from etcdward.agent.failure import Failure
from etcdward.agent.member import requests
from etcdward.agent.os import room
from etcdward.protocol.backup import LiveKey
from etcdward.protocol.facts import KeyHash
from etcdward.protocol.site import Site

# Rewriting 8 GiB on a slow disk.
_BULK_SECONDS = 1800


def read_prefix(site: Site, prefix: str) -> list[LiveKey]:
    answer = json.loads(requests.request(site, "get", "--prefix", "-w", "json", "--", prefix, seconds=120))
    return [
        LiveKey(b64decode(kv["key"]), b64decode(kv.get("value", "")), kv["mod_revision"])
        for kv in answer.get("kvs", [])
    ]


def put_unchanged(site: Site, keys: list[LiveKey]) -> bool:
    """Put them in one transaction, unless any has changed since its revision."""
    tests = "".join(f'mod({_quoted(each.key)}) = "{each.revision}"\n' for each in keys)
    puts = "".join(f"put -- {_quoted(each.key)} {_quoted(each.value)}\n" for each in keys)
    script = f"{tests}\n{puts}\n\n"
    answer = requests.request(site, "txn", "--interactive=false", "-w", "json", stdin=script, seconds=30)
    return bool(json.loads(answer).get("succeeded"))


def _quoted(text: bytes) -> str:
    """Every byte is escaped, so that none means anything to etcdctl's parser."""
    return '"' + "".join(f"\\x{byte:02x}" for byte in text) + '"'


def compact(site: Site, revision: int) -> None:
    """Returns once this member has dropped the history, even if another member was asked first."""
    try:
        requests.request(site, "compact", "--physical", str(revision), seconds=_BULK_SECONDS)
    except Failure as failure:
        if "has been compacted" not in " ".join(failure.evidence):
            raise


def defragment(site: Site, size_in_use: int) -> None:
    """etcd writes a second copy of the database, and dies if the disk fills meanwhile."""
    remedy = "Make room there, then run the command again."
    room.require(data.location(site), size_in_use, "defragmenting", remedy, log_files=1)
    try:
        requests.request(site, "defrag", seconds=_BULK_SECONDS)
    except Failure as failure:
        # It may still be at work, and must not be asked a second time.
        failure.kind = "failed"
        raise


def hash_keys(site: Site, revision: int) -> KeyHash:
    """At a revision, or with 0 at the newest."""
    answer = requests.request(site, "endpoint", "hashkv", f"--rev={revision}", "-w", "json", seconds=600)
    hashed = json.loads(answer)[0]["HashKV"]
    return KeyHash(revision or hashed["header"]["revision"], hashed.get("compact_revision", 0), hashed.get("hash", 0))
