"""What `doctor` and `status --watch` need to know beyond an observation. Nothing here leaves a trace."""

from __future__ import annotations

import time
from typing import Any

from .. import files, processes, supervisors
from ..site import Site
from . import metrics


def clock(site: Site) -> float:
    return time.time()


def pulse(site: Site) -> dict[str, Any] | None:
    process = supervisors.find_member(site)[0]
    return metrics.read(site, process) if process else None


def examine(site: Site, peers: dict[str, str], probe: bool, churn_seconds: float) -> dict[str, Any]:
    """`peers` are peer URLs by member name. With `probe`, the data's disk is timed with a temporary file."""
    from concurrent.futures import ThreadPoolExecutor

    from . import access, disk, elections, peer_port

    process, held_by = supervisors.find_member(site)
    found: dict[str, Any] = {"monit_running": _runs("monit")}
    if process is None:
        return {**found, **disk.examine(site, None, probe)}
    with ThreadPoolExecutor(len(peers) + 1) as pool:
        disks = pool.submit(disk.examine, site, process, probe)
        trips = {name: pool.submit(peer_port.round_trip, process, url) for name, url in peers.items()}
        return {
            **found,
            "elections": elections.recent(site, process, held_by, churn_seconds),
            "tls": access.tls_files(process),
            "auth_enabled": access.auth_enabled(site, process),
            "trips": {name: trip.result() for name, trip in trips.items()},
            **disks.result(),
        }


def _runs(program: str) -> bool:
    pids = map(int, filter(str.isdigit, files.names_in("/proc")))
    return any(processes.read(pid, "comm") == f"{program}\n" and not processes.ended(pid) for pid in pids)


def hash_keys(site: Site, revision: int) -> dict[str, Any] | None:
    from . import peer_port

    process = supervisors.find_member(site)[0]
    return peer_port.hash_keys(process, revision) if process else None
