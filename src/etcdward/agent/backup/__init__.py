"""The backup operations, as the agent offers them. Every observation imports this, so each imports what it needs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..site import Site


def catalog(site: Site, to: dict[str, Any] | None) -> list[dict[str, Any]]:
    """This host's backups or, given settings as `to`, the destination's."""
    from . import store

    return store.manifests(store.destination(to) if to else store.Folder(site.backup_dir))


def send(site: Site, to: dict[str, Any] | None, backup: str, download: Callable[[bytes], None]) -> None:
    from . import store

    for chunk in (store.destination(to) if to else store.Folder(site.backup_dir)).read(f"{backup}.db"):
        download(chunk)


def send_authority(site: Site, to: dict[str, Any]) -> tuple[str, str] | None:
    """The name and text of the newest encrypted copy of the CA."""
    from . import store

    place = store.destination(to)
    name = max((name for name in place.sizes() if name.startswith("ca-") and name.endswith(".sealed")), default=None)
    return (name, b"".join(place.read(name)).decode(errors="replace")) if name else None
