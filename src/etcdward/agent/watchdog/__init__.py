"""The watchdog's operations, as the agent offers them. `loop` is the watchdog itself."""

from __future__ import annotations

import os
import time
from typing import Any

from .. import files
from ..failure import Failure
from ..site import Site
from .places import Places, text_of


def report(site: Site) -> dict[str, Any] | None:
    """None if the host has no trace of a watchdog."""
    places = Places(site)
    if not any(map(os.path.lexists, (places.folder, places.heartbeat, *places.service_files))):
        return None
    from .inspection import describe

    return describe(site, places)


def taken_paths(site: Site) -> list[str]:
    return Places(site).taken


def install(site: Site, init: str, entries: list[dict[str, Any]], sources: dict[str, str]) -> None:
    from . import service

    service.install(site, init, entries, sources)


def remove(site: Site) -> None:
    from . import service

    service.remove(site)


def pause(site: Site, length: float, by: str) -> float | None:
    """When the pause ends. `length` is in seconds, and zero ends it now."""
    places = Places(site)
    if not os.path.exists(places.settings):
        raise Failure("no watchdog is installed", "`etcdward apply` installs it, unless the spec turns it off.")
    if not length:
        files.unlink(places.pause)
        return None
    until = time.time() + length
    files.replace(places.pause, text_of(until=until, by=by))
    return until
