"""A trial restore: boot a backup, and compare it with what the live cluster said when it was taken."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from etcdward.agent.backup import contents, state, store, upkeep
from etcdward.agent.backup.copying import condemn, rewrite
from etcdward.agent.etcd import releases, throwaway
from etcdward.agent.failure import Failure
from etcdward.agent.os import files, machine
from etcdward.protocol import bolt, changes, packing, segments
from etcdward.protocol.backup import Manifest, Trial
from etcdward.protocol.changes import GapError
from etcdward.protocol.replay import History, write
from etcdward.protocol.segments import Segment
from etcdward.protocol.site import Site
from etcdward.protocol.values import replace


def verify(site: Site, place: store.Store, backup: str, boot: bool = True, identity: str | None = None) -> Trial:
    """Without `boot`, only the checksums: for a copy whose twin has been booted. `identity` decrypts it."""
    local = place.path == state.folder(site)
    with state.job(site, "verify"), scratch_folder(site) as scratch:
        found = store.manifests(place)
        manifest = next((each for each in found if each.id == backup), None)
        if manifest is None:
            raise Failure(f"{backup} is no longer in {place.path}", "See `etcdward backup list`.")
        caveat, replayed = None, 0
        if boot:
            with unpacked(site, place, manifest, identity, scratch) as snapshot:
                flaw, caveat = boot_and_compare(site, snapshot, manifest, scratch)
        else:
            flaw = _file_flaw(place, manifest)
        if flaw:
            raise condemn(site, place, manifest, flaw)
        if manifest.continuous:
            upkeep.check(place, manifest.cluster_id, _previous(found, manifest), scratch)
        if boot and local and not manifest.encrypted and (earlier := _previous(found, manifest)):
            replayed = replay(site, earlier, manifest, None, scratch)
        if boot:
            manifest = _passed(site, manifest, local)
        return Trial(manifest, caveat, replayed)


def try_upload(site: Site, manifest: Manifest, upload: Iterable[bytes]) -> Trial:
    """For an encrypted backup, which only the operator can open."""
    with state.job(site, "verify"), scratch_folder(site) as scratch, open(f"{scratch}/snapshot", "w+b") as snapshot:
        contents.require_room(site, scratch, 2 * manifest.size, log_files=2)
        snapshot.writelines(upload)
        snapshot.flush()
        flaw, caveat = boot_and_compare(site, snapshot, manifest, scratch)
        if flaw:
            raise Failure(f"{manifest.id} does not restore: {flaw}", "Take a new backup: etcdward backup now")
        return Trial(_passed(site, manifest, True), caveat)


def _passed(site: Site, manifest: Manifest, local: bool) -> Manifest:
    manifest, here = replace(manifest, verified=time.time(), damaged=None), store.Folder(state.folder(site))
    # Unless it was pruned meanwhile. The destination may be one that this host can only read.
    if local and os.path.exists(f"{here.path}/{manifest.file}"):
        rewrite(site, here, manifest)
    if manifest.cluster == state.recorded_cluster(site).name:
        state.note_done(site, "verify", manifest)
    return manifest


@contextlib.contextmanager
def scratch_folder(site: Site) -> Iterator[str]:
    scratch = f"{state.folder(site)}/.trial"
    shutil.rmtree(scratch, ignore_errors=True)
    os.mkdir(scratch, 0o700)
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _previous(found: list[Manifest], manifest: Manifest) -> Manifest | None:
    """The newest backup from which changes should lead to this one."""
    alike = (each for each in found if each.cluster_id == manifest.cluster_id and each.continuous)
    earlier = [each for revision, each in segments.bases(alike) if revision < manifest.revision]
    return earlier[-1] if earlier and manifest.continuous else None


def _file_flaw(place: store.Store, manifest: Manifest) -> str | None:
    if manifest.file not in place.sizes():
        return "its snapshot is missing"
    return contents.flaw(place.read(manifest.file), *manifest.file_sums)


@contextlib.contextmanager
def unpacked(
    site: Site, place: store.Store, manifest: Manifest, identity: str | None, scratch: str
) -> Iterator[BinaryIO]:
    """The snapshot, once it is known to be whole. It is held open, since the backup may be pruned meanwhile."""
    if manifest.file not in place.sizes():
        raise condemn(site, place, manifest, "its snapshot is missing")
    copies = 1 + bool(manifest.packed) + isinstance(place, store.Remote)
    contents.require_room(site, scratch, manifest.size * copies, log_files=2)
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(place.at_hand([manifest.file], scratch))
        file = stack.enter_context(files.open_plain(f"{folder}/{manifest.file}"))
        flaw = contents.flaw(_chunks(file), *manifest.file_sums)
        if manifest.packed and not flaw:
            with packing.unpacked(file, manifest.packed.ending, identity) as content:
                file = stack.enter_context(tempfile.TemporaryFile(dir=scratch))
                shutil.copyfileobj(content, file, store.CHUNK)
            flaw = contents.flaw(_chunks(file), manifest.size, manifest.sha256)
        if flaw:
            raise condemn(site, place, manifest, flaw)
        yield file


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    file.seek(0)
    return iter(lambda: file.read(store.CHUNK), b"")


def boot_and_compare(site: Site, snapshot: BinaryIO, manifest: Manifest, scratch: str) -> tuple[str | None, str | None]:
    """What is wrong with it, and what could not be compared."""
    release_dir, data_dir = _release_for(site, manifest.etcd_version), f"{scratch}/data"
    contents.unpack(release_dir, f"/proc/{os.getpid()}/fd/{snapshot.fileno()}", data_dir)
    throwaway.switch_auth_off(data_dir)
    try:
        with throwaway.running(site, f"{release_dir}/etcd", data_dir) as urls:
            same_release = f"-v{manifest.etcd_version}-" in os.path.basename(release_dir)
            return compare(contents.etcdctl_for(release_dir, urls.client_url), manifest, same_release)
    finally:
        files.discard(scratch, "data")


def replay(site: Site, base: Manifest, expected: Manifest, identity: str | None, scratch: str) -> int:
    """Add the recorded changes to `base`, and compare with what the cluster said later. Returns how many there were."""
    here, after = store.Folder(state.folder(site)), base.last_revision or 0
    upkeep.flush(site)
    with contextlib.ExitStack() as stack:
        with upkeep.held_still(site):
            chain = segments.chain(store.segments_in(here), base.cluster_id, after, expected.revision)
            if not chain or chain[-1].last < expected.revision or (base.encrypted and not identity):
                return 0
            # Linked, so that joining or pruning them meanwhile does no harm.
            for each in chain:
                os.link(f"{here.changes().path}/{each.name}", f"{scratch}/{each.name}")
        contents.require_room(site, scratch, 2 * max(base.size, expected.size), log_files=2)
        snapshot = stack.enter_context(unpacked(site, here, base, identity, scratch))
        made = stack.enter_context(tempfile.TemporaryFile(dir=scratch))
        try:
            history = History(bolt.Database(snapshot.fileno()), _records(chain, identity, scratch), expected.revision)
            write(made, history, history, compacted=False)
        except (GapError, *bolt.DAMAGE) as error:
            flaw: str | None = str(error)
        else:
            flaw = boot_and_compare(site, made, expected, scratch)[0]
    if flaw:
        upkeep.set_aside(here, chain)
        remedy = "They have been set aside on this host, and recording goes on from a new backup. Report this as a bug."
        raise Failure(f"the changes recorded after {base.id} do not replay to what the cluster had: {flaw}", remedy)
    return expected.revision - after


def _records(chain: list[Segment], identity: str | None, scratch: str) -> Iterator[changes.Record]:
    for each in chain:
        with open(f"{scratch}/{each.name}", "rb") as file:
            yield from changes.records(file, os.fstat(file.fileno()).st_size, identity, scratch)


def _release_for(site: Site, version: str) -> str:
    """The one that took the snapshot, or else the newest here."""
    intact = releases.intact(site)
    if not intact:
        raise Failure("this host has no etcd to try the backup with", "Run `etcdward apply`.", kind="refused")
    own = f"etcd-v{version}-linux-{machine.arch()}"
    newest = max(intact, key=lambda name: [int(part) for part in name.split("-")[1][1:].split(".")])
    return f"{site.install_dir}/{own if own in intact else newest}"


def compare(run: contents.Etcdctl, manifest: Manifest, same_release: bool) -> tuple[str | None, str | None]:
    revision = manifest.revision
    newest = contents.count(run).revision
    if newest < revision:
        return f"it ends at revision {newest}, and the cluster was at {revision}", None
    keys = contents.count(run, revision).keys
    if keys != manifest.keys:
        return f"it has {keys} keys at revision {revision}, and the cluster had {manifest.keys}", None
    found = contents.hash_at(run, revision)
    if found and found.compacted < manifest.compact_revision:
        run("compaction", "--physical", str(manifest.compact_revision))
        found = contents.hash_at(run, revision)
    if not found or found.compacted != manifest.compact_revision:
        return None, "its history is compacted to another point than the cluster's was"
    if found.hash == manifest.hash:
        return None, None
    if not same_release:
        return None, f"releases differ in how they hash, and etcd {manifest.etcd_version} is not on this host"
    return f"its hash at revision {revision} is {found.hash}, and the cluster's was {manifest.hash}", None
