"""Copying backups off the host. A copy counts only once it has been read back."""

from __future__ import annotations

import contextlib
import os

from etcdward.agent.backup import contents, retention, state, store
from etcdward.agent.failure import Failure
from etcdward.agent.os import files, machine
from etcdward.protocol.backup import BackupSettings, BackupState, Manifest, SealedHeader
from etcdward.protocol.site import Site
from etcdward.protocol.values import replace

# Another host may be writing a younger one.
_ABANDONED_SECONDS = 86400


def copy(site: Site, settings: BackupSettings, there: store.Store, backup: str) -> bool:
    here, cluster = store.Folder(state.folder(site)), settings.cluster
    with state.job(site, "copy"):
        known = state.read(site)
        local = retention.sound(store.manifests(here), cluster)
        # Those from before encryption was turned on stay on the host.
        local = [manifest for manifest in local if manifest.encrypted or not settings.encrypt_to]
        newest = next((manifest for manifest in local if manifest.id == backup), None)
        if newest is None:
            raise Failure(f"{backup} is no longer on this host", "Take another: etcdward backup now")
        if isinstance(there, store.Folder):
            state.claim(site, there.path)
            there.sweep(_ABANDONED_SECONDS)
        # A share that is not mounted leaves a plain folder in its place.
        off_host = not isinstance(there, store.Folder) or machine.is_remote(there.path)
        found = store.manifests(there)
        wanted = retention.to_copy(newest, local, found, settings.every)
        # It is looked at again with each backup that this host sends, in case it was lost there.
        if known.ca_copy and (wanted or known.ca_copy.name not in (known.offered or ())):
            _copy_authority(site, there, known.ca_copy)
        for manifest in wanted:
            _copy_backup(site, there, manifest)
        found = sorted({each.id: each for each in [*found, *wanted]}.values(), key=lambda each: each.time)
        if (known.settings or settings).to == settings.to:
            ours = [each for each in retention.sound(found, cluster) if each.cluster_id == newest.cluster_id]
            state.note_done(site, "copy", ours[-1], offered=state.offer(known, backup), off_host=off_host)
        if wanted:
            prune(site, there, found, settings, backup)
    return off_host


def prune(site: Site, place: store.Store, found: list[Manifest], settings: BackupSettings, spare: str | None) -> None:
    """Only `apply` lowers `keep`, since a colleague's old checkout is a valid spec: what either would keep stays."""
    both = [settings, replace(state.read(site).settings or settings, cluster=settings.cluster)]
    held = store.segments_in(place) if any(each.continuous for each in found) else []
    first, second = (retention.expired(found, each, spare, held) for each in both)
    store.drop(place, [each for each in first if each in second])
    one, other = (set(retention.expired_segments(held, found, each)) for each in both)
    place.changes().delete(*(each.name for each in sorted(one & other)))


def _copy_backup(site: Site, there: store.Store, manifest: Manifest) -> None:
    name = manifest.file
    if isinstance(there, store.Folder):
        contents.require_room(site, there.path, manifest.file_sums[0])
    there.put(f"{state.folder(site)}/{name}", name)
    if flaw := contents.flaw(there.read(name), *manifest.file_sums):
        with contextlib.suppress(Failure):
            there.delete(name)
        if own := contents.flaw(store.Folder(state.folder(site)).read(name), *manifest.file_sums):
            raise condemn(site, store.Folder(state.folder(site)), manifest, own)
        message = f"the copy of {manifest.id} at {there.path} did not read back whole: {flaw}"
        raise Failure(message, "Check the destination and the network. The backup on this host is sound.")
    rewrite(site, there, manifest)


def rewrite(site: Site, place: store.Store, manifest: Manifest) -> None:
    note = f"{state.folder(site)}/.{manifest.id}.{os.getpid()}"
    try:
        files.replace(note, store.manifest_text(manifest))
        place.put(note, f"{manifest.id}.json")
    finally:
        files.unlink(note)


def condemn(site: Site, place: store.Store, manifest: Manifest, flaw: str) -> Failure:
    """From now on this copy counts for nothing, so the job that made it is due again."""
    with contextlib.suppress(Failure, OSError):
        rewrite(site, place, replace(manifest, damaged=flaw))

    def forget(known: BackupState) -> BackupState:
        jobs = ("take", "verify") if place.path == state.folder(site) else ("copy",)
        undone = (job for job in jobs if job in known.done and known.done[job].id == manifest.id)
        return replace(known, done=state.without(known.done, *undone), offered=None)

    with contextlib.suppress(OSError):
        state.update(site, forget)
    remedy = "Check that disk or service, and take a new backup: etcdward backup now"
    return Failure(f"the copy of {manifest.id} in {place.path} is damaged: {flaw}", remedy)


def _copy_authority(site: Site, there: store.Store, header: SealedHeader) -> None:
    """Copies of the same CA under an earlier passphrase go, as that may have leaked. Those of other CAs stay."""
    name, signer = header.name, header.authority.partition(".")[0]
    alike = [other for other in store.ca_copies(there) if signer in other]
    if any(other > name for other in alike):
        return
    text = (files.read_text(state.ca_copy_path(site)) or "").encode()
    if name not in alike or b"".join(there.read(name)) != text:
        there.put(state.ca_copy_path(site), name)
        if b"".join(there.read(name)) != text:
            there.delete(name)
            raise Failure(f"the copy of the CA at {there.path} did not read back whole", "Check the destination.")
    there.delete(*(other for other in alike if other != name))
