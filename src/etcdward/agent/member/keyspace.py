"""Work on the cluster's keys and on this member's database file."""

from __future__ import annotations

import json

from etcdward.agent.etcd import data
from etcdward.agent.failure import Failure
from etcdward.agent.member import requests
from etcdward.agent.os import room
from etcdward.protocol.facts import KeyHash
from etcdward.protocol.site import Site

# Rewriting 8 GiB on a slow disk.
_BULK_SECONDS = 1800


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
