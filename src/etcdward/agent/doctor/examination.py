"""What `doctor` and `status --watch` need to know beyond an observation."""

from __future__ import annotations

import time
from concurrent.futures import ThreadPoolExecutor

from etcdward.agent import supervisors
from etcdward.agent.doctor import access, disk, elections, metrics, peer_port
from etcdward.agent.os import files, processes
from etcdward.protocol.doctor import Counters, Examination
from etcdward.protocol.facts import KeyHash
from etcdward.protocol.site import Site
from etcdward.protocol.values import replace


def clock(site: Site) -> float:
    return time.time()


def read_counters(site: Site) -> Counters | None:
    process = supervisors.find_member(site)[0]
    return metrics.read(site, process) if process else None


def examine(site: Site, peers: dict[str, str], probe: bool, churn_seconds: float) -> Examination:
    """`peers` are peer URLs by member name. With `probe`, the data's disk is timed with a temporary file."""
    process, held_by = supervisors.find_member(site)
    if process is None:
        return replace(disk.examine(site, None, probe), monit_running=_runs("monit"))
    with ThreadPoolExecutor(len(peers) + 1) as pool:
        disks = pool.submit(disk.examine, site, process, probe)
        trips = {name: pool.submit(peer_port.round_trip, process, url) for name, url in peers.items()}
        recent = elections.recent(site, process, held_by, churn_seconds)
        auth_enabled = access.auth_enabled(site, process)
        return replace(
            disks.result(),
            monit_running=_runs("monit"),
            elections=recent,
            tls=access.tls_files(process),
            auth_enabled=auth_enabled,
            trips={name: trip.result() for name, trip in trips.items()},
        )


def _runs(program: str) -> bool:
    pids = map(int, filter(str.isdigit, files.names_in("/proc")))
    return any(processes.read(pid, "comm") == f"{program}\n" and not processes.ended(pid) for pid in pids)


def hash_keys(site: Site, revision: int) -> KeyHash | None:
    process = supervisors.find_member(site)[0]
    return peer_port.hash_keys(process, revision) if process else None
