"""The backup operations, as the agent offers them."""

from __future__ import annotations

import contextlib
import os
import time

from etcdward.agent.backup import copying, state, store, taking, trial, upkeep
from etcdward.agent.failure import Failure
from etcdward.agent.os import files
from etcdward.protocol import packing
from etcdward.protocol.backup import BackupSettings, BackupState, Listing, Manifest, SealedHeader, Trial
from etcdward.protocol.operations import Download
from etcdward.protocol.site import Site
from etcdward.protocol.values import replace


def configure(site: Site, settings: BackupSettings | None, ca_copy: SealedHeader | None, sealed: str | None) -> None:
    """`ca_copy` describes the encrypted copy of the CA that the host should hold; `sealed` is its text, if new."""
    if settings and settings.encrypt_to:
        try:
            with files.in_memory() as nothing, files.in_memory() as encrypted:
                packing.pack(nothing, encrypted, False, settings.encrypt_to)
        except packing.PackingError as error:
            raise Failure(
                f"backups cannot be encrypted: {error.cause}", error.remedy, error.evidence, "refused"
            ) from None

    def change(known: BackupState) -> BackupState:
        if sealed:
            files.replace(state.ca_copy_path(site), sealed)
        elif not ca_copy:
            files.unlink(state.ca_copy_path(site))
        if (known.settings and known.settings.to) != (settings and settings.to):
            known = replace(known, done=state.without(known.done, "copy"), off_host=True)
        if settings and settings.encrypt_to not in ((), known.settings and known.settings.encrypt_to):
            known = replace(known, done=state.without(known.done, "take"))
        if known.settings != settings:
            known = replace(known, since=time.time(), failed={}, offered=None)
        return replace(known, settings=settings, ca_copy=ca_copy)

    state.update(site, change)


def now(site: Site, settings: BackupSettings, reason: str, download: Download) -> Manifest:
    """`download` is sent lines of "DONE TOTAL", in bytes."""
    return taking.take(site, settings, reason, lambda *sizes: download(b"%d %d\n" % sizes))


def _place(site: Site, to: BackupSettings | None) -> store.Store:
    return store.Folder(state.folder(site)) if to is None else store.destination(site, to)


def copy(site: Site, to: BackupSettings, backup: str) -> bool:
    """Whether the destination is off this host."""
    return copying.copy(site, to, store.destination(site, to), backup)


def verify(site: Site, to: BackupSettings | None, backup: str, boot: bool) -> Trial:
    return trial.verify(site, _place(site, to), backup, boot)


def remove(site: Site, delete_data: bool) -> None:
    """Backups outlive their cluster unless its data is to be deleted. The destination is never touched."""
    here, cluster = store.Folder(state.folder(site)), state.recorded_cluster(site).name
    if delete_data:
        store.drop(here, [manifest for manifest in store.manifests(here) if manifest.cluster == cluster])
        others = tuple({f"{manifest.cluster_id}-" for manifest in store.manifests(here)})
        here.changes().delete(*(name for name in files.names_in(here.changes().path) if not name.startswith(others)))
    files.discard(here.path, ".trial", store.SCRATCH_PREFIX)
    here.sweep()
    locks = [f"{here.path}/.{job}.lock" for job in ("take", "copy", "verify", "join")]
    passing = [site.run_file(name) for name in ("recording.json", "recorder", "trial-recipient")]
    files.remove(site, [*locks, *passing, state.ca_copy_path(site), state.path(site), state.lock_path(site)])
    for folder in (here.changes().path, here.path):
        with contextlib.suppress(OSError):
            os.rmdir(folder)


def catalog(site: Site, to: BackupSettings | None) -> Listing:
    if to is None:
        upkeep.flush(site)
    found = store.manifests(place := _place(site, to))
    held = store.segments_in(place) if any(each.continuous for each in found) else []
    recording = None if to else state.recording(site)
    return Listing(found, store.unreadable(place, found), [each.name for each in held], recording)


def send(site: Site, to: BackupSettings | None, file: str, download: Download) -> None:
    for chunk in _place(site, to).read(file):
        download(chunk)


def send_authority(site: Site, to: BackupSettings) -> tuple[str, str] | None:
    """The name and text of the newest encrypted copy of the CA."""
    place = store.destination(site, to)
    name = max(store.ca_copies(place), default=None)
    return (name, b"".join(place.read(name)).decode(errors="replace")) if name else None


def send_segments(site: Site, to: BackupSettings | None, names: list[str], download: Download) -> list[int]:
    """One after another. Returns the size of each, which is 0 for one that is gone."""
    state.claim(site, state.folder(site))
    sizes = [0] * len(names)
    with _place(site, to).changes().at_hand(names, state.folder(site)) as folder:
        for at, name in enumerate(names):
            with contextlib.suppress(FileNotFoundError):
                for chunk in store.Folder(folder).read(name):
                    download(chunk)
                    sizes[at] += len(chunk)
    return sizes
