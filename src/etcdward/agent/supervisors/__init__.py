"""The ways to keep etcd running. Each is one module here, named as in the spec."""

from __future__ import annotations

import importlib
import os
from typing import Protocol

from .. import data, processes
from ..processes import Process
from ..site import Site


class Supervisor(Protocol):
    # Whether `auto` may choose it.
    IS_INIT: bool

    def available(self, site: Site) -> bool:
        """It is running on this host."""

    def holds(self, site: Site, process: Process) -> bool:
        """It started this etcd for this member."""

    def enabled(self, site: Site) -> bool:
        """It would start the member at boot."""

    def load(self, site: Site) -> None:
        """Take up the service files as just written, and enable the member. Disturbs no running process."""

    def unload(self, site: Site) -> None:
        """Disable the stopped member, and remove the supervisor's own files."""

    def start(self, site: Site) -> bool:
        """Launch etcd without waiting for it to serve. False if that failed outright."""

    def launching(self, site: Site) -> bool:
        """The last start has not failed yet."""

    def stop(self, site: Site) -> None:
        """Return once the process has ended. It stays stopped until the next start or boot."""

    def log(self, site: Site, after: str | None, lines: int) -> tuple[list[str], str]:
        """The last `lines` lines that follow the position `after`, and the position of the end."""


def named(name: str) -> Supervisor:
    return importlib.import_module(f".{name.replace('-', '_')}", __name__)


def candidates(site: Site) -> dict[str, Supervisor]:
    return {name: named(name) for name in site.supervisors}


def find_member(site: Site) -> tuple[Process | None, str | None]:
    """The etcd that one of our supervisors holds, and which one; or else any etcd that uses our data."""
    running = processes.etcd_processes()
    for process in running:
        for name, supervisor in candidates(site).items():
            if supervisor.holds(site, process):
                return process, name
    data_dir = data.location(site)
    return next((process for process in running if process.flag("data-dir") == data_dir), None), None


def installed(site: Site) -> dict[str, Supervisor]:
    """Those that hold the member, or could start it."""
    held_by = find_member(site)[1]
    return {
        name: supervisor
        for name, supervisor in candidates(site).items()
        if name == held_by or supervisor.enabled(site) or any(map(os.path.lexists, site.supervisors[name]))
    }
