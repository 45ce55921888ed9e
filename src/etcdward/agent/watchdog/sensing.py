"""Taking a sample of the member, from /proc and its metrics port. Nothing here touches the data volume."""

from __future__ import annotations

import contextlib
import os
import socket
import time
from typing import Any, NamedTuple

from etcdward.agent import supervisors
from etcdward.agent.etcd import credentials, endpoints
from etcdward.agent.os import files, http, processes
from etcdward.agent.os.processes import Process
from etcdward.agent.watchdog import succession
from etcdward.agent.watchdog.policy import Sample
from etcdward.protocol.site import Site
from etcdward.protocol.watchdog import Life

# The numbers of fsync, fdatasync and pwrite64. A local disk shows as state D; one behind FUSE, say, only by these.
_DISK_CALLS = {
    "x86_64": ("74", "75", "18"),
    "aarch64": ("82", "83", "68"),
    "ppc64le": ("118", "148", "180"),
    "s390x": ("118", "148", "181"),
}.get(os.uname().machine, ())
_LIVES_KEPT = 20
_LOCAL_READ = '{"key": "AA==", "serializable": true, "count_only": true}'


class Sensor:
    def __init__(self, site: Site, patience: float, read_every: float) -> None:
        self._site, self._patience, self._read_every = site, patience, read_every
        self._next_read = 0.0
        self.process: Process | None = None
        # The supervisor that holds the process or, without one, that means to.
        self.supervisor: supervisors.Supervisor | None = None
        # The member, while something else runs it.
        self.stranger: Process | None = None
        # When each of the latest processes began and ended, of those that nobody stopped.
        self.lives: list[Life] = []
        self._began = 0.0

    def died(self) -> bool:
        return self.process is not None and processes.ended(self.process.pid)

    def changed(self) -> bool:
        """One that exits at every start may live for less than the time between two looks."""
        awaited = self.process is None and self.supervisor is not None
        return self.died() or (awaited and supervisors.find_member(self._site)[1] is not None)

    def sample(self) -> Sample:
        at, died = time.monotonic(), self.died()
        if self.process is None or died:
            life = (self._began, time.time())
            self._find()
            if died and self.supervisor:
                self.lives = [*self.lives, life][-_LIVES_KEPT:]
            knows = self.supervisor if isinstance(self.supervisor, supervisors.KnowsWhoStarted) else None
            if self.lives and self.process and knows and knows.started_on_purpose(self._site):
                # A restart by hand can be over between two looks. It is a new beginning, as one of ours is.
                self.lives = []
        if self.process is None:
            return Sample(at, wanted=self.supervisor is not None, successor=self._successor_of_stranger())
        threads = activity(self.process.pid)
        seen = Sample(at, self.process.pid, **threads._asdict())
        # Waiting for the answer of a suspended process would only put off its restart.
        return seen._replace(metrics="hung") if threads.suspended else self._ask(self.process, seen)

    def _find(self) -> None:
        """An etcd that none of our supervisors holds is not ours to touch, nor to start a second beside."""
        self.process = None
        process, held_by = supervisors.find_member(self._site)
        self.process, self.stranger = (process, None) if held_by else (None, process)
        if process:
            self._began = processes.started_at(process.pid) or time.time()
            self.supervisor = supervisors.named(held_by) if held_by else None
            return
        installed = supervisors.installed(self._site).values()
        self.supervisor = next((s for s in installed if s.available(self._site) and s.wanted(self._site)), None)

    def _successor_of_stranger(self) -> int:
        with contextlib.suppress(OSError):
            if process := self.stranger:
                identity = credentials.client_identity(self._site, process)
                return succession.noticed(http.request(endpoints.metrics_url(process), "/metrics", identity)[2])
        return 0

    def _ask(self, process: Process, seen: Sample) -> Sample:
        try:
            text = http.request(endpoints.local_url(process, "metrics"), "/metrics", timeout=self._patience)[2]
        except socket.timeout:
            return seen._replace(metrics="hung")
        except OSError:
            return seen
        found = seen._replace(metrics="answered", **read_metrics(text))
        # Without a leader, or while occupied, the read may hang and would prove nothing.
        worth_reading = found.has_leader and found.occupied is False and time.monotonic() >= self._next_read
        return found._replace(read_hung=worth_reading and self._read_hangs(process))

    def _read_hangs(self, process: Process) -> bool:
        """Any answer will do, even a refusal: only silence is a symptom."""
        try:
            if http.request(endpoints.local_url(process, "metrics"), "/livez", timeout=self._patience)[0] == 404:
                # Before 3.5.11, and 3.4's /health never reads the store.
                client, identity = (
                    endpoints.local_url(process, "client"),
                    credentials.client_identity(self._site, process),
                )
                http.request(client, "/v3/kv/range", identity, _LOCAL_READ, self._patience)
        except socket.timeout:
            return True
        except OSError:
            pass
        self._next_read = time.monotonic() + self._read_every
        return False


def read_metrics(text: str) -> dict[str, Any]:
    def value(name: str) -> float:
        """The sum over all labels. Searching for a few names is many times quicker than parsing every line."""
        total, at = 0.0, 0
        while (at := text.find(f"\n{name}", at) + 1) > 0:
            line = text[at : text.find("\n", at)]
            if line[len(name) : len(name) + 1] in (" ", "{"):
                with contextlib.suppress(ValueError):
                    total += float(line.rpartition(" ")[2])
        return total

    defragmenting = "etcd_disk_defrag_inflight"
    chores = (
        defragmenting,
        "etcd_server_snapshot_apply_in_progress_total",
        "etcd_network_snapshot_receive_inflights_total",
    )
    return {
        "has_leader": bool(value("etcd_server_has_leader")),
        "leader": bool(value("etcd_server_is_leader")),
        "occupied": any(map(value, chores)) or (False if f"\n{defragmenting} " in text else None),
        "applied": int(value("etcd_server_proposals_applied_total")),
        "syncs": int(value("etcd_disk_wal_fsync_duration_seconds_count")),
        "sync_seconds": value("etcd_disk_wal_fsync_duration_seconds_sum"),
        "successor": succession.noticed(text),
    }


def _fields(path: str) -> list[str]:
    """The words of a /proc file, after the program's name if it has one. Empty once the thread has ended."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(1024).decode(errors="replace").rpartition(") ")[2].split()
    except OSError:
        return []


class Activity(NamedTuple):
    cpu: int
    suspended: bool
    runnable: bool
    on_disk: bool


def activity(pid: int) -> Activity:
    cpu, states, on_disk = 0, set(), False
    with contextlib.suppress(ProcessLookupError):
        for thread in files.names_in(f"/proc/{pid}/task"):
            if stat := _fields(f"/proc/{pid}/task/{thread}/stat"):
                states.add(stat[0])
                cpu += int(stat[11]) + int(stat[12])
                # A suspended thread still shows the last call that it made.
                call = _fields(f"/proc/{pid}/task/{thread}/syscall") if stat[0] in "St" else []
                on_disk = on_disk or stat[0] == "D" or (bool(call) and call[0] in _DISK_CALLS)
    return Activity(cpu, states == {"T"}, "R" in states, on_disk)
