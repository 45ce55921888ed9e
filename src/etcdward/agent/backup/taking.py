"""Taking a backup: prove quorum, check for room, save, check, publish, and only then prune."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable
from concurrent import futures

from etcdward.agent.backup import contents, retention, state, store
from etcdward.agent.etcd import data, probes
from etcdward.agent.failure import Failure
from etcdward.agent.member import requests
from etcdward.agent.os import files
from etcdward.agent.os.processes import Process
from etcdward.protocol.backup import Manifest
from etcdward.protocol.facts import Health, KeyHash
from etcdward.protocol.site import Site

Progress = Callable[[int, int], None]
# Counting millions of keys takes seconds; a member without quorum gives up after 7.
_COUNT_SECONDS = 30
# Only a compaction at just the wrong moment costs a try.
_TRIES = 3


def take(site: Site, cluster: str, keep: int, reason: str, progress: Progress = lambda *_: None) -> Manifest:
    here = store.Folder(state.folder(site))
    with state.job(site, "take"):
        here.sweep()
        for _ in range(_TRIES):
            try:
                manifest = _attempt(site, here, cluster, keep, reason, progress)
            finally:
                here.sweep()
            if manifest:
                state.note_done(site, "take", manifest)
                _prune(here, cluster, keep, manifest.id)
                return manifest
    raise Failure("the cluster was compacted during each try at a backup", "Try again.", kind="retry")


def _prune(here: store.Folder, cluster: str, keep: int, spare: str | None = None) -> None:
    store.drop(here, retention.expired(store.manifests(here), cluster, keep, spare))


def _attempt(
    site: Site, here: store.Folder, cluster: str, keep: int, reason: str, progress: Progress
) -> Manifest | None:
    process = requests.running_member(site)
    member = _fit_member(site, process)
    size = os.path.getsize(f"{data.location(site)}/member/snap/db")
    size = min(size, member.size or size)
    try:
        contents.require_room(site, here.path, size)
    except Failure:
        # `keep` may have been lowered for this very reason.
        _prune(here, cluster, keep)
        contents.require_room(site, here.path, size)
    began, backup = _fresh_id(site, here)
    live = _prove_quorum(site)
    saved = _save(site, here, f"{backup}.partial", live.revision, lambda done: progress(min(done, size), size))
    hashed, length, sha256 = saved
    if hashed is None:
        return None
    manifest = Manifest(
        id=backup,
        time=began,
        member=site.name,
        cluster=cluster,
        etcd_version=str(member.version),
        reason=reason,
        omits_v2=process.flag("enable-v2") == "true",
        hash=hashed.hash,
        compact_revision=hashed.compacted,
        size=length,
        sha256=sha256,
        **live._asdict(),
    )
    files.rename(f"{here.path}/{backup}.partial", f"{here.path}/{backup}.db")
    try:
        files.replace(f"{here.path}/{backup}.json", store.manifest_text(manifest))
    except OSError:
        here.delete(f"{backup}.db")
        raise
    return manifest


def _fresh_id(site: Site, here: store.Folder) -> tuple[float, str]:
    while True:
        now = time.time()
        backup = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime(now))}-{site.name}"
        if not os.path.exists(f"{here.path}/{backup}.db"):
            return now, backup
        time.sleep(1 - now % 1)


def _fit_member(site: Site, process: Process) -> Health:
    """An isolated member gives a snapshot as readily as any, and stale or corrupt ones would push out the good."""
    health = probes.health(site, process).health
    if not (health and health.quorate) or health.learner:
        why = "is a learner" if health and health.learner else "is not in touch with a quorum"
        raise Failure(f"the member {why}, so its snapshot could be stale", "See `etcdward status`.", kind="retry")
    for alarm in health.alarms:
        if alarm.kind == "CORRUPT" and alarm.member_id in (None, "", health.member_id):
            raise Failure("etcd suspects this member's data of corruption", "See `etcdward status`.", kind="refused")
    return health


def _prove_quorum(site: Site) -> contents.Counted:
    live = contents.count(lambda *arguments: requests.request(site, *arguments, seconds=_COUNT_SECONDS))
    recorded = state.recorded_cluster(site).cluster_id
    if recorded not in (None, live.cluster_id):
        message = f"the member is in cluster {live.cluster_id}, not in the recorded {recorded}"
        raise Failure(message, "See `etcdward status`.", kind="refused")
    return live


def _save(
    site: Site, here: store.Folder, name: str, revision: int, progress: Callable[[int], None]
) -> tuple[KeyHash | None, int, str]:
    """The hash of the keys, unless a compaction came between, and the size and SHA-256 of the file."""

    def run(*arguments: str) -> str:
        return requests.request(site, *arguments, seconds=contents.BULK_SECONDS)

    def written() -> int:
        with contextlib.suppress(FileNotFoundError):
            return os.path.getsize(f"{here.path}/{name}.part")
        return 0

    with futures.ThreadPoolExecutor(2) as pool:
        saving = pool.submit(run, "snapshot", "save", f"{here.path}/{name}")
        # Hashed once the snapshot has begun, the history is compacted no less than the snapshot's, and a trial
        # restore can compact to match.
        while not written() and not futures.wait([saving], 0.005).done:
            pass
        hashing = pool.submit(contents.hash_at, run, revision)
        while not futures.wait([saving], 0.1).done:
            progress(written())
        saving.result()
        size, sha256, whole = contents.checksum(here.read(name))
        if not whole:
            message = f"the snapshot was cut short or damaged: its {size} bytes do not match their own checksum"
            raise Failure(message, f"Check the host's disk and `etcdward logs {site.name}`, then try again.")
        return hashing.result(), size, sha256
