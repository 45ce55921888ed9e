"""A trial restore: boot a backup, and compare it with what the live cluster said when it was taken."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Iterator
from typing import BinaryIO

from etcdward.agent.backup import contents, state, store
from etcdward.agent.backup.copying import condemn, rewrite
from etcdward.agent.etcd import releases, throwaway
from etcdward.agent.failure import Failure
from etcdward.agent.os import files, machine
from etcdward.protocol.backup import Manifest, Trial
from etcdward.protocol.site import Site
from etcdward.protocol.values import replace


def verify(site: Site, place: store.Store, backup: str, boot: bool = True) -> Trial:
    """Without `boot`, only the checksum: for a copy whose twin has been booted."""
    local, scratch = place.path == state.folder(site), f"{state.folder(site)}/.trial"
    with state.job(site, "verify"):
        manifest = next((each for each in store.manifests(place) if each.id == backup), None)
        if manifest is None:
            raise Failure(f"{backup} is no longer in {place.path}", "See `etcdward backup list`.")
        shutil.rmtree(scratch, ignore_errors=True)
        os.mkdir(scratch, 0o700)
        try:
            flaw, caveat = _examine(site, place, manifest, scratch if boot else None)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        if flaw:
            raise condemn(site, place, manifest, flaw)
        if boot:
            manifest = replace(manifest, verified=time.time(), damaged=None)
            # Unless it was pruned meanwhile. The destination may be one that this host can only read.
            if local and os.path.exists(f"{place.path}/{backup}.db"):
                rewrite(site, place, manifest)
            if manifest.cluster == state.recorded_cluster(site).name:
                state.note_done(site, "verify", manifest)
        return Trial(manifest, caveat)


def _examine(site: Site, place: store.Store, manifest: Manifest, scratch: str | None) -> tuple[str | None, str | None]:
    """What is wrong with it, and what could not be compared."""
    name = f"{manifest.id}.db"
    if name not in place.sizes():
        return "its snapshot is missing", None
    if scratch is None:
        return contents.flaw(place.read(name), manifest), None
    release_dir, snapshot = _release_for(site, manifest.etcd_version), f"{scratch}/{name}"
    local = place.path == state.folder(site)
    contents.require_room(site, scratch, manifest.size * (1 if local else 2), log_files=2)
    # Through a descriptor, since the backup may be pruned meanwhile.
    with files.open_plain(f"{place.path}/{name}") if local else open(snapshot, "w+b") as file:
        chunks = iter(lambda: file.read(store.CHUNK), b"") if local else _saving(place.read(name), file)
        if flaw := contents.flaw(chunks, manifest):
            return flaw, None
        file.flush()
        contents.unpack(release_dir, f"/proc/{os.getpid()}/fd/{file.fileno()}", f"{scratch}/data")
    files.unlink(snapshot)
    throwaway.switch_auth_off(f"{scratch}/data")
    with throwaway.running(site, f"{release_dir}/etcd", f"{scratch}/data") as urls:
        same_release = f"-v{manifest.etcd_version}-" in os.path.basename(release_dir)
        return compare(contents.etcdctl_for(release_dir, urls.client_url), manifest, same_release)


def _saving(chunks: Iterator[bytes], file: BinaryIO) -> Iterator[bytes]:
    for chunk in chunks:
        file.write(chunk)
        yield chunk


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
