"""An etcd that something else installed, and its takeover. Every observation imports this, so it imports little."""

from __future__ import annotations

import os
from typing import Any

from .. import files
from ..failure import Failure
from ..processes import Process
from ..site import Site

NOTE_FORMAT = 1
_NOTE = {
    "format": NOTE_FORMAT,
    "keeper": {"kind": str, "name": str, "label": str, "files": [files.PATH], "checks": [files.PATH]},
    "paths": [files.PATH],
    "trust": str,
    "data": {"path": files.PATH, "ids": [int, int], "mode": int},
    "runs_as": [int, int],
}


def note_path(site: Site) -> str:
    return f"{site.config_dir}/takeover.json"


def archive_path(site: Site) -> str:
    return f"{site.config_dir}/before-etcdward"


def finished_note(site: Site) -> dict[str, Any] | None:
    note: dict[str, Any] | None = files.understood(files.read_text(f"{archive_path(site)}/takeover.json"), _NOTE)
    return note


def read_note(site: Site) -> dict[str, Any] | None:
    """It exists from before the first change to the host until the member has served under our service."""
    text = files.read_text(note_path(site))
    note: dict[str, Any] | None = files.understood(text, _NOTE)
    if text is None or note:
        return note
    remedy = "Upgrade etcdward. If the file is damaged, see that the old service runs, then delete it."
    raise Failure(f"{note_path(site)} is damaged or from a newer etcdward", remedy, kind="refused")


def using(site: Site, strangers: list[Process], data_dir: str) -> Process | None:
    """The one that has this data, however it was told so."""
    from .. import custody, releases
    from .running import with_settings

    for process in map(with_settings, strangers):
        named = os.path.realpath(process.flag("data-dir") or "") == os.path.realpath(data_dir)
        if named and custody.could_use(process, data_dir):
            intact = [name for name, release in releases.installed(site).items() if release["intact"]]
            return process._replace(tools=f"{site.install_dir}/{intact[-1]}" if intact else None)
    return None


def report(site: Site, process: Process | None, serves: bool) -> dict[str, Any] | None:
    """`paths` are its files, which our supervisors need not mind."""
    note = read_note(site)
    noted = note and {"keeper": note["keeper"]["label"], "noted": True, "trust": note["trust"], "paths": note["paths"]}
    if process is None or process.settings is None or (not note and os.path.exists(site.ledger)):
        return noted
    from . import credentials, handover

    auth = {"auth": credentials.auth_is_on(process)} if serves else {}
    if note and noted:
        # The other tool may have restarted it with other settings since.
        return {**noted, **auth, "obstacles": handover.obstacles_to(site, process, note["keeper"])}
    return {**handover.first_sight(site, process), **auth}


def note(site: Site) -> str:
    from . import handover

    return handover.write_note(site)


def take(site: Site, **start: Any) -> dict[str, Any]:
    from . import handover

    return handover.take(site, start)


def give_back(site: Site) -> None:
    from . import handover

    handover.give_back(site)


def finish(site: Site) -> str:
    from . import handover

    return handover.finish(site)


def survey(site: Site) -> list[dict[str, Any]]:
    from . import surveying

    return surveying.every_etcd(site)


def read_keys(site: Site, pid: int) -> dict[str, str]:
    from . import surveying

    return surveying.keys_of(pid)
