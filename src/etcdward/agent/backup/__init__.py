"""The backup operations, as the agent offers them. Every observation imports this, so each imports what it needs."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable
from typing import Any

from .. import files
from ..site import Site
from . import state


def report(site: Site) -> state.State:
    return state.read(site)


def configure(site: Site, settings: dict[str, Any] | None, ca_copy: dict[str, str] | None, sealed: str | None) -> None:
    """`ca_copy` describes the encrypted copy of the CA that the host should hold; `sealed` is its text, if new."""
    with state.changing(site) as known:
        old, new = known["settings"] or {}, settings or {}
        if sealed:
            files.replace(state.ca_copy_path(site), sealed)
        elif not ca_copy:
            files.unlink(state.ca_copy_path(site))
        if old.get("to") != new.get("to"):
            known["done"].pop("copy", None)
            known.pop("off_host", None)
        if old != new:
            known.update(since=time.time(), failed={}, offered=None)
        known.update(settings=settings, ca_copy=ca_copy)


def now(
    site: Site, cluster: str, keep: int, reason: str, download: Callable[[bytes], None] | None = None
) -> dict[str, Any]:
    """`download` is sent lines of "DONE TOTAL", in bytes."""
    from . import taking

    return taking.take(site, cluster, keep, reason, lambda *sizes: download(b"%d %d\n" % sizes) if download else None)


def copy(site: Site, to: dict[str, Any], backup: str) -> bool:
    """Whether the destination is off this host."""
    from . import copying, store

    return copying.copy(site, to, store.destination(site, to), backup)


def verify(site: Site, to: dict[str, Any] | None, backup: str, boot: bool) -> dict[str, Any]:
    from . import store, trial

    return trial.verify(site, store.destination(site, to) if to else store.Folder(site.backup_dir), backup, boot)


def remove(site: Site, delete_data: bool) -> None:
    """Backups outlive their cluster unless its data is to be deleted. The destination is never touched."""
    import shutil

    from . import store

    here, cluster = store.Folder(site.backup_dir), state.charter(site).get("name")
    if delete_data:
        store.drop(here, [manifest for manifest in store.manifests(here) if manifest["cluster"] == cluster])
    shutil.rmtree(f"{here.path}/.trial", ignore_errors=True)
    here.sweep()
    locks = [f"{here.path}/.{job}.lock" for job in ("take", "copy", "verify")]
    files.remove(site, [*locks, state.ca_copy_path(site), state.path(site), state.lock_path(site)])
    with contextlib.suppress(OSError):
        os.rmdir(here.path)


def catalog(site: Site, to: dict[str, Any] | None) -> dict[str, Any]:
    """This host's backups or, given settings as `to`, the destination's."""
    from . import store

    place = store.destination(site, to) if to else store.Folder(site.backup_dir)
    found = store.manifests(place)
    return {"manifests": found, "unreadable": store.unreadable(place, found)}


def send(site: Site, to: dict[str, Any] | None, backup: str, download: Callable[[bytes], None]) -> None:
    from . import store

    for chunk in (store.destination(site, to) if to else store.Folder(site.backup_dir)).read(f"{backup}.db"):
        download(chunk)


def send_authority(site: Site, to: dict[str, Any]) -> tuple[str, str] | None:
    """The name and text of the newest encrypted copy of the CA."""
    from . import store

    place = store.destination(site, to)
    name = max(store.ca_copies(place), default=None)
    return (name, b"".join(place.read(name)).decode(errors="replace")) if name else None
