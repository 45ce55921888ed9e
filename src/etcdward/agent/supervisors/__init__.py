"""The ways to keep etcd running. Each is one module here, named as in the spec."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from etcdward.agent.etcd import data
from etcdward.agent.os import processes
from etcdward.agent.os.processes import Process
from etcdward.agent.supervisors import process as plain
from etcdward.agent.supervisors import service_files, static_pod, systemd, sysv
from etcdward.protocol.facts import Trouble
from etcdward.protocol.site import Entry, Site


class Supervisor(Protocol):
    # Whether `auto` may choose it.
    IS_INIT: bool
    # How long it may take to get the process going.
    LAUNCH_SECONDS: int
    # Optional programs that it uses where the host has them.
    PROGRAMS: tuple[str, ...]

    def obstacles(self, site: Site) -> list[Trouble]:
        """What else it has been told to run that would collide with the member."""

    def wanted(self, site: Site) -> bool:
        """The member is meant to be running: it was started, and nobody has stopped it on purpose."""

    def revive(self, site: Site) -> None:
        """Start a wanted member that has died, sooner than the supervisor would by itself."""

    def available(self, site: Site) -> bool:
        """It is running on this host."""

    def holds(self, site: Site, process: Process) -> Process | None:
        """The process, if this supervisor started it for this member; its program is named by its path on the host."""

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


@runtime_checkable
class RunsImages(Protocol):
    """A supervisor that runs an image in place of the host's release, and does so as soon as its files appear."""

    def rehearse(self, site: Site, entries: Sequence[Entry]) -> None:
        """Refuse unless the image can be had and holds the right etcd. Disturbs no running process."""

    def stamped(self, site: Site, entries: Sequence[Entry]) -> list[Entry]:
        """The service files as they are to be written: see `as_rendered`."""

    def seed(self, site: Site, entries: Sequence[Entry], bootstrap: list[str]) -> None:
        """Run etcd just until it has its first data, or fails, without writing the service files."""


@runtime_checkable
class CountsExits(Protocol):
    def exits(self, site: Site, since: float) -> list[float]:
        """The times at which it found etcd gone, and started it again."""


@runtime_checkable
class KnowsWhoStarted(Protocol):
    def started_on_purpose(self, site: Site) -> bool:
        """Someone had it start the running process, which is no new try after an exit."""


def named(name: str) -> Supervisor:
    known: dict[str, Supervisor] = {"systemd": systemd, "sysv": sysv, "static-pod": static_pod, "process": plain}
    return known[name]


def candidates(site: Site) -> dict[str, Supervisor]:
    return {name: named(name) for name in site.supervisors}


def find_member(site: Site) -> tuple[Process | None, str | None]:
    """The etcd that one of our supervisors holds, and which one; or else any etcd that uses our data."""
    running = processes.etcd_processes()
    for process in running:
        for name, supervisor in candidates(site).items():
            held = supervisor.holds(site, process)
            if held and _set_up_by_us(site, name):
                return held, name
    if not running:
        return None, None
    from etcdward.agent.etcd.running import using

    stranger = using(site, running, data.location(site))
    # One of ours that was exiting meanwhile is held by nobody, and is no stranger.
    return (stranger if stranger and processes.inspect(stranger.pid) else None), None


def _set_up_by_us(site: Site, name: str) -> bool:
    """Another tool's service may have the very name that ours would."""
    return bool(site.folder) or os.path.exists(site.ledger) or any(map(service_files.is_ours, site.supervisors[name]))


def installed(site: Site) -> dict[str, Supervisor]:
    """Those that hold the member, or could start it."""
    held_by = find_member(site)[1]
    return {
        name: supervisor
        for name, supervisor in candidates(site).items()
        if name == held_by or supervisor.enabled(site) or any(map(os.path.lexists, site.supervisors[name]))
    }
