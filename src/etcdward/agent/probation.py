"""The file that says which settings are on probation, and holds all that is needed to go back from them."""

from __future__ import annotations

import json
import os
import time
from typing import Any

from . import data, files, machine, supervisors
from .failure import Failure
from .site import Site

FORMAT = 1
_SHAPE = {
    "format": FORMAT,
    "launch": dict,
    "fallback": dict,
    "until": float,
    "went_back": (dict, None),
    "tried": {"*": str},
    "needs": [files.PATH],
    "start": {"supervisor": str, "entries": [dict], "data_folder": dict, "require_mount": (str, None)},
}


def read(site: Site) -> dict[str, Any] | None:
    """One that is damaged counts as absent: the member then stays as it is."""
    found: dict[str, Any] | None = files.understood(files.read_text(site.probation), _SHAPE)
    return found


def report(site: Site) -> dict[str, Any] | None:
    found = read(site)
    return found and {name: found[name] for name in ("launch", "fallback", "until", "went_back")}


def is_in_force(site: Site, found: dict[str, Any]) -> bool:
    """The service files are still those that it was written for."""
    tried = found["tried"].items()
    return all(supervisors.as_rendered(files.read_text(path) or "") == text for path, text in tried)


def note_going_back(site: Site, found: dict[str, Any], last_words: list[str]) -> None:
    went_back = {"at": time.time(), "last_words": last_words}
    files.replace(site.probation, json.dumps({**found, "went_back": went_back}) + "\n")


def require_fallback(site: Site, found: dict[str, Any]) -> None:
    missing = [path for path in found["needs"] if not os.path.exists(path)]
    if not supervisors.named(found["start"]["supervisor"]).available(site):
        missing.append(found["start"]["supervisor"])
    mount = found["start"]["require_mount"]
    if (mount and not machine.is_mounted(mount)) or not data.wal_files(data.location(site)):
        missing.append("its data")
    if missing:
        raise Failure(f"its earlier settings need {missing[0]}, which is gone", "See `etcdward status`.")
