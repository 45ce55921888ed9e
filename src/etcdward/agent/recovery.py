"""Making a member's data anew, from a snapshot or from a copy of what it had.

The data folder is the service user's, so the programs that work in it run as that user and not as root.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable

from etcdward.agent.etcd import data, probes, relocate, throwaway, wal_moving
from etcdward.agent.etcd.data import STAGED_PREFIX
from etcdward.agent.failure import Failure
from etcdward.agent.os import account, commands, custody, files, http, machine, room
from etcdward.agent.os.children import die_with_parent
from etcdward.protocol import bolt
from etcdward.protocol.backup import Reading
from etcdward.protocol.operations import Restoring
from etcdward.protocol.site import Site

_READING = "member.incoming-reading"
_SNAPSHOT = "member.incoming-snapshot"
_PARTIAL = "member.incoming-partial"
_TRIAL = "member.incoming-trial"
# Upstream's figure: a week of writes at 1,500 a second.
_LEAST_BUMP = 1_000_000_000
# A program that copies data is given time to start on a busy host, and half the speed of a slow disk.
_LEAST_SECONDS, _SLOWEST_BYTES_A_SECOND = 120, 5_000_000


def _run(site: Site, argv: list[str], attempt: str, size: int = 0) -> None:
    """`size` is how many bytes the program has to copy."""
    seconds = _LEAST_SECONDS + size // _SLOWEST_BYTES_A_SECOND
    ids = account.ids_of(site.user, site.user) if site.user else None
    result = commands.attempt(argv, seconds, ids=ids, umask=0o077, preexec=die_with_parent())
    if result.returncode == commands.TIMED_OUT:
        message = f"could not {attempt}: {argv[0]} had not finished after {seconds} s, and was killed"
        raise Failure(message, "Check the host's disk and load, then run the command again.")
    if result.returncode:
        lines = result.stderr.splitlines()
        evidence = [line for line in lines if line.startswith(("Error", "panic"))] or lines[-3:]
        raise Failure(f"could not {attempt}", "Check the host's disk, or use another backup.", evidence)


def _need_room(folder: str, needed: int) -> None:
    remedy = "Make room there, for instance by deleting member.set-aside-* folders that you no longer need."
    room.require(folder, needed, "another copy of the data", remedy, log_files=2)


def read_survivor(site: Site, program: str) -> Reading:
    """Start a copy alone, which applies its log to its database. The member's own files are only read."""
    home = data.location(site)
    copy = f"{home}/{_READING}"
    files.discard(home, _READING)
    wal_moving.settle(home)
    size = relocate.size_of(f"{home}/member/snap") + relocate.size_of(f"{home}/member/wal/.")
    _need_room(home, size)
    if site.user:
        data.give_to(home, site.user, site.wal_dir)
    _run(site, ["mkdir", copy], "make a folder for a copy of the data")
    try:
        # With the log itself in place of a link to it, or the copy would write to the member's own.
        _run(site, ["cp", "-RL", f"{home}/member", copy], "copy the data", size)
        with throwaway.running(site, program, copy, ["--force-new-cluster"]) as alone:
            facts = probes.parse_metrics(http.request(alone.metrics_url, "/metrics", timeout=30)[2])
    except throwaway.BadData as failure:
        files.discard(home, _READING)
        return Reading(problem="; ".join(failure.evidence) or failure.message)
    except Failure as failure:
        remedy = (
            "Check the host's memory and disk, and run the command again. "
            f"To recover without its data, power it off and add --fenced {site.name}."
        )
        message = f"its data may be the newest, but was not read: {failure.message}"
        raise Failure(message, remedy, failure.evidence) from failure
    return Reading(facts["revision"], facts["applied"])


def discard_reading(site: Site) -> None:
    files.discard(data.location(site), _READING)


def stage(site: Site, how: Restoring, upload: Iterable[bytes] | None = None) -> None:
    """From the upload or, with none, from the copy that `read_survivor` left.

    Data gets its staged name only once the etcd beside `tool` has served its twin, so untried data is never ready.
    """
    machine.require_mounts(site)
    if site.wal_dir:
        # The new log moves there when the member starts, and by then the old members have been stopped.
        room.require(site.wal_dir, room.LOG_FILE_BYTES, "a new write-ahead log", "Make room there.", log_files=2)
    files.write(site, [how.data_folder])
    home = site.data_dir
    files.discard(home, STAGED_PREFIX, _SNAPSHOT, _TRIAL, _PARTIAL)
    source = f"{data.location(site)}/{_READING}/member/snap/db" if upload is None else f"{home}/{_SNAPSHOT}"
    try:
        size = os.path.getsize(source) if upload is None else how.size
        _need_room(home, size if upload is None else 2 * size)
        if upload is not None:
            _receive(site, upload, source, how.sha256)
        rise = 0 if how.floor is None else max(how.floor - _last_stored_revision(source), _LEAST_BUMP)
        bump = [f"--bump-revision={rise}", "--mark-compacted"] if rise else []
        # The file's own checksum was checked on the operator's machine, and `_receive` checks that this is that file.
        restore = [how.tool, "snapshot", "restore", source, "--skip-hash-check", *bump]
        # The twin is a cluster of one, which knows no peer to dial and needs none for a quorum.
        _run(site, [*restore, f"--data-dir={home}/{_TRIAL}"], "restore the snapshot", size)
        _boot_on_trial(site, f"{os.path.dirname(how.tool)}/etcd", f"{home}/{_TRIAL}")
        files.discard(home, _TRIAL)
        membership = [*how.flags, f"--initial-cluster-token={how.token}", f"--name={site.name}"]
        _run(site, [*restore, f"--data-dir={home}/{_PARTIAL}", *membership], "restore the snapshot", size)
        with files.open_plain(f"{home}/{_PARTIAL}/member/snap/db") as database:
            os.fsync(database.fileno())
        files.move(f"{home}/{_PARTIAL}", f"{home}/{STAGED_PREFIX}{how.token}")
    finally:
        files.discard(home, _SNAPSHOT, _TRIAL, _PARTIAL)


def _last_stored_revision(snapshot: str) -> int:
    """etcd adds the rise to this. A compaction can leave it far below the snapshot's revision."""
    try:
        with files.open_plain(snapshot) as file:
            return bolt.last_stored_revision(bolt.Database(file.fileno()))
    except bolt.DAMAGE as error:
        raise Failure("the snapshot is damaged", "Use another backup.", [str(error)], "refused") from None


def _boot_on_trial(site: Site, program: str, data_dir: str) -> None:
    try:
        with throwaway.running(site, program, data_dir):
            pass
    except throwaway.BadData as failure:
        remedy = (
            "If a later etcd wrote the data, set etcd.version in the spec to that one. Otherwise use another backup."
        )
        message = f"the restored data was tried first, and {program} cannot start on it"
        raise Failure(message, remedy, failure.evidence, "refused") from None
    except Failure as failure:
        remedy = "Free memory and disk on the host, if need be by stopping its member, and run the command again."
        raise Failure(f"the restored data could not be tried: {failure.message}", remedy, failure.evidence) from None


def _receive(site: Site, upload: Iterable[bytes], path: str, sha256: str) -> None:
    digest = hashlib.sha256()
    with custody.pinned(os.path.dirname(path)) as folder:
        descriptor = os.open(f"{folder}/{_SNAPSHOT}", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    with open(descriptor, "wb") as file:
        os.fchown(file.fileno(), *account.ids_of(site.user, site.user))
        for chunk in upload:
            file.write(chunk)
            digest.update(chunk)
    if digest.hexdigest() != sha256:
        raise Failure("the snapshot was damaged on its way to the host", "Run the command again.")


def activate(site: Site, token: str) -> None:
    home, staged = site.data_dir, f"{site.data_dir}/{STAGED_PREFIX}{token}"
    if data.wal_files(home):
        raise Failure(f"{home} holds data again", "Run the command again.", kind="retry")
    data.set_aside(home)
    data.write_ledger(site, member_id=data.identity(staged).member_id, data_dir=home)
    files.move(f"{staged}/member", f"{home}/member")
    files.discard(home, STAGED_PREFIX, _READING)
