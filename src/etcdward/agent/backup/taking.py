"""Taking a backup: prove quorum, check for room, save, check, publish, and only then prune."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Sequence
from concurrent import futures
from typing import NamedTuple

from etcdward.agent.backup import contents, copying, state, store
from etcdward.agent.etcd import data, probes
from etcdward.agent.failure import Failure
from etcdward.agent.member import requests
from etcdward.agent.os import files
from etcdward.agent.os.children import die_with_parent
from etcdward.agent.os.processes import Process
from etcdward.protocol import bolt, packing
from etcdward.protocol.backup import BackupSettings, Manifest, Packed
from etcdward.protocol.facts import Health, KeyHash
from etcdward.protocol.site import Site

Progress = Callable[[int, int], object]
# Counting millions of keys takes seconds; a member without quorum gives up after 7.
_COUNT_SECONDS = 30
# Only a compaction at just the wrong moment costs a try.
_TRIES = 3


class _Checked(NamedTuple):
    size: int
    sha256: str
    last_revision: int


def take(
    site: Site, settings: BackupSettings, reason: str, progress: Progress = lambda *_: None, also_to: Sequence[str] = ()
) -> Manifest:
    """`also_to` are further recipients, if it is encrypted. A spec with none turns that off only by `apply`."""
    here, applied = store.Folder(state.folder(site)), state.read(site).settings or settings
    encrypt_to = settings.encrypt_to or applied.encrypt_to
    recipients = [*encrypt_to, *also_to] if encrypt_to else []
    with state.job(site, "take"):
        here.sweep()
        for _ in range(_TRIES):
            try:
                if manifest := _attempt(site, here, settings, recipients, reason, progress):
                    _publish(here, manifest)
            finally:
                here.sweep()
            if manifest:
                state.note_done(site, "take", manifest)
                copying.prune(site, here, store.manifests(here), settings, manifest.id)
                return manifest
    raise Failure("the cluster was compacted during each try at a backup", "Try again.", kind="retry")


def _attempt(
    site: Site, here: store.Folder, settings: BackupSettings, recipients: Sequence[str], reason: str, progress: Progress
) -> Manifest | None:
    process = requests.running_member(site)
    member = _fit_member(site, process)
    size = os.path.getsize(f"{data.location(site)}/member/snap/db")
    size = min(size, member.size or size)
    try:
        contents.require_room(site, here.path, size)
    except Failure:
        # `keep` may have been lowered for this very reason.
        copying.prune(site, here, store.manifests(here), settings, None)
        contents.require_room(site, here.path, size)
    began, backup = _fresh_id(site, here)
    live, name = _prove_quorum(site), f"{backup}.partial"
    hashed = _save(site, f"{here.path}/{name}", live.revision, lambda done: progress(min(done, size), size))
    if hashed is None:
        return None
    finished = time.time()
    checked, packed = _check_and_pack(site, here, name, settings.compress, recipients)
    return Manifest(
        id=backup,
        time=began,
        member=site.name,
        cluster=settings.cluster,
        etcd_version=str(member.version),
        reason=reason,
        omits_v2=process.flag("enable-v2") == "true",
        hash=hashed.hash,
        compact_revision=hashed.compacted,
        finished=finished,
        format=2 if packed else 1,
        packed=packed,
        continuous=settings.continuous,
        **live._asdict(),
        **checked._asdict(),
    )


def _check(site: Site, here: store.Folder, name: str) -> _Checked:
    size, sha256, whole = contents.checksum(here.read(name))
    if not whole:
        message = f"the snapshot was cut short or damaged: its {size} bytes do not match their own checksum"
        raise Failure(message, f"Check the host's disk and `etcdward logs {site.name}`, then try again.")
    with open(f"{here.path}/{name}", "rb") as file:
        return _Checked(size, sha256, bolt.revision_of(bolt.Database(file.fileno())))


def _check_and_pack(
    site: Site, here: store.Folder, name: str, compress: bool, recipients: Sequence[str]
) -> tuple[_Checked, Packed | None]:
    """If it is packed, NAME.part takes the place of NAME."""
    plain, ending = f"{here.path}/{name}", packing.ending(compress, recipients)
    if not ending:
        return _check(site, here, name), None
    contents.require_room(site, here.path, os.path.getsize(plain))
    with open(f"{plain}.part", "xb", opener=files.privately) as file, futures.ThreadPoolExecutor(2) as pool:
        # Packing leaves a processor free for this.
        checking = pool.submit(_check, site, here, name)
        packing.pack_file(plain, file, compress, recipients, die_with_parent())
        checked = checking.result()
        # These two wait for the disk, each about as long as the checksum takes.
        waiting = [pool.submit(os.fsync, file.fileno()), pool.submit(os.unlink, plain)]
        size, sha256, _ = contents.checksum(here.read(f"{name}.part"))
        for each in waiting:
            each.result()
    return checked, Packed(ending, size, sha256)  # type: ignore[arg-type]


def _publish(here: store.Folder, manifest: Manifest) -> None:
    saved = f"{here.path}/{manifest.id}.partial{'.part' if manifest.packed else ''}"
    files.rename(saved, f"{here.path}/{manifest.file}")
    try:
        files.replace(f"{here.path}/{manifest.id}.json", store.manifest_text(manifest))
    except OSError:
        here.delete(manifest.file)
        raise


def _fresh_id(site: Site, here: store.Folder) -> tuple[float, str]:
    while True:
        now = time.time()
        backup = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime(now))}-{site.name}"
        if not any(name.startswith(f"{backup}.db") for name in files.names_in(here.path)):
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


def _save(site: Site, path: str, revision: int, progress: Callable[[int], object]) -> KeyHash | None:
    """Returns the hash of the keys, unless a compaction came between."""

    def run(*arguments: str) -> str:
        return requests.request(site, *arguments, seconds=contents.BULK_SECONDS)

    def written() -> int:
        with contextlib.suppress(FileNotFoundError):
            return os.path.getsize(f"{path}.part")
        return 0

    with futures.ThreadPoolExecutor(2) as pool:
        saving = pool.submit(run, "snapshot", "save", path)
        # Hashed once the snapshot has begun, the history is compacted no less than the snapshot's, and a trial
        # restore can compact to match.
        while not written() and not futures.wait([saving], 0.005).done:
            pass
        hashing = pool.submit(contents.hash_at, run, revision)
        while not futures.wait([saving], 0.1).done:
            progress(written())
        saving.result()
        return hashing.result()
