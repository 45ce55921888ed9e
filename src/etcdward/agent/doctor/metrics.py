"""A member's counters and histograms, all of which run from the start of its process."""

from __future__ import annotations

import re
import time

from etcdward.agent.etcd import credentials, endpoints
from etcdward.agent.os import http
from etcdward.agent.os.processes import Process
from etcdward.protocol.doctor import Counters, Timings
from etcdward.protocol.site import Site
from etcdward.protocol.values import replace

_COUNTS = {
    "revision": "etcd_debugging_mvcc_current_revision",
    "compacted": "etcd_debugging_mvcc_compact_revision",
    "compactions": "etcd_debugging_mvcc_db_compaction_total_duration_milliseconds_count",
    "leader_changes": "etcd_server_leader_changes_seen_total",
}
_FSYNC, _COMMIT = "etcd_disk_wal_fsync_duration_seconds", "etcd_disk_backend_commit_duration_seconds"


def read(site: Site, process: Process) -> Counters | None:
    try:
        text = http.request(endpoints.metrics_url(process), "/metrics", credentials.client_identity(site, process))[2]
    except OSError:
        return None
    return parse(text, time.time(), time.monotonic())


def parse(text: str, now: float, monotonic: float) -> Counters | None:
    values = {name: float(value) for name, value in re.findall(r"(?m)^((?:etcd|process)_\S+) ([-+.\de]+)$", text)}
    if f"{_FSYNC}_count" not in values:
        return None
    counters = Counters(
        at=monotonic,
        uptime=now - values.get("process_start_time_seconds", 0),
        defragmenting=bool(values.get("etcd_disk_defrag_inflight")),
        fsync=_timings(values, _FSYNC),
        commit=_timings(values, _COMMIT),
    )
    return replace(counters, **{field: int(values.get(name, 0)) for field, name in _COUNTS.items()})


def _timings(values: dict[str, float], name: str) -> Timings:
    count = int(values.get(f"{name}_count", 0))
    bounds = ((re.fullmatch(rf'{name}_bucket\{{le="([\d.]+)"\}}', key), value) for key, value in values.items())
    slower = tuple((float(bound[1]), count - int(value)) for bound, value in bounds if bound)
    return Timings(count, values.get(f"{name}_sum", 0), slower)
