"""What a snapshot holds: checked against its checksums, unpacked, and measured as the live cluster is."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Iterable
from typing import NamedTuple

from etcdward.agent.etcd import data
from etcdward.agent.failure import Failure
from etcdward.agent.os import commands, room
from etcdward.protocol.facts import KeyHash
from etcdward.protocol.site import Site

# A slow disk moves 10 MB/s, and a database may be 8 GiB.
BULK_SECONDS = 1200
_TRAILER = 32

# Runs etcdctl with these arguments, and gives its output or raises Failure.
Etcdctl = Callable[..., str]


class Counted(NamedTuple):
    cluster_id: str
    revision: int
    keys: int


def checksum(chunks: Iterable[bytes]) -> tuple[int, str, bool]:
    """Size, SHA-256, and whether it ends with the SHA-256 of all that comes before, as a whole snapshot does."""
    digest, size, tail = hashlib.sha256(), 0, b""
    for chunk in chunks:
        size += len(chunk)
        pending = tail + chunk
        digest.update(memoryview(pending)[:-_TRAILER])
        tail = pending[-_TRAILER:]
    whole = size > _TRAILER and digest.digest() == tail
    digest.update(tail)
    return size, digest.hexdigest(), whole


def flaw(chunks: Iterable[bytes], size: int, sha256: str) -> str | None:
    found = checksum(chunks)
    if found[0] != size:
        return f"it has {found[0]} bytes, not {size}"
    return None if found[1] == sha256 else "it does not match its checksum"


def require_room(site: Site, folder: str, size: int, log_files: int = 0) -> None:
    """On the data's own disk, the member must be left room for a defragmentation and for its log."""
    database, purpose = f"{data.location(site)}/member/snap/db", "the backup"
    if os.path.exists(database) and os.stat(database).st_dev == os.stat(folder).st_dev:
        size, log_files, purpose = size + os.path.getsize(database), log_files + 4, "the backup beside etcd's own data"
    room.require(folder, size, purpose, "Make room on that disk, or lower backup.keep and apply.", log_files)


def unpack(release_dir: str, snapshot: str, data_dir: str) -> None:
    """Make a lone member's data folder from a snapshot."""
    program = next(path for path in (f"{release_dir}/etcdutl", f"{release_dir}/etcdctl") if os.path.exists(path))
    argv = [program, "snapshot", "restore", snapshot, f"--data-dir={data_dir}"]
    result = commands.attempt(argv, BULK_SECONDS)
    if result.returncode:
        raise Failure("etcd cannot restore the snapshot", "Use another backup.", result.stderr.splitlines()[-3:])


def etcdctl_for(release_dir: str, url: str) -> Etcdctl:
    """For a throwaway etcd with auth off."""

    def run(*arguments: str) -> str:
        argv = [f"{release_dir}/etcdctl", f"--endpoints={url}", f"--command-timeout={BULK_SECONDS}s", *arguments]
        result = commands.attempt(argv, BULK_SECONDS + 5)
        if result.returncode:
            message = f"the restored etcd turned down `{arguments[0]}`"
            raise Failure(message, "Use another backup.", result.stderr.splitlines()[-1:])
        return result.stdout

    return run


def count(run: Etcdctl, revision: int = 0) -> Counted:
    """A linearizable read: a member answers it only when it is in touch with a quorum and has caught up."""
    reply = json.loads(run("get", "", "--from-key", "--keys-only", "--limit=1", f"--rev={revision}", "-w", "json"))
    header = reply["header"]
    return Counted(f"{header['cluster_id']:x}", header["revision"], reply.get("count", 0))


def hash_at(run: Etcdctl, revision: int) -> KeyHash | None:
    """None if compaction has put that revision out of reach."""
    # An idle cluster is compacted up to its newest revision. Asked for that by number, some releases refuse, and
    # others repeat a hash from before the compaction; so it is asked for as "the newest".
    by_number = _unless_compacted(run, "get", "-", "--keys-only", f"--rev={revision - 1}") is not None
    answer = _unless_compacted(run, "endpoint", "hashkv", f"--rev={revision if by_number else 0}", "-w", "json")
    reply = answer and json.loads(answer)[0]["HashKV"]
    if not reply or not (by_number or reply["header"]["revision"] == revision):
        return None
    return KeyHash(revision, reply.get("compact_revision", 0), reply.get("hash", 0))


def _unless_compacted(run: Etcdctl, *arguments: str) -> str | None:
    try:
        return run(*arguments)
    except Failure as failure:
        if "compacted" not in " ".join(failure.evidence):
            raise
    return None
