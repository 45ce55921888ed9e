"""A member's counters and histograms, all of which run from the start of its process."""

from __future__ import annotations

import re
import time
from typing import Any

from .. import probes
from ..processes import Process
from ..site import Site

_COUNTS = {
    "revision": "etcd_debugging_mvcc_current_revision",
    "compacted": "etcd_debugging_mvcc_compact_revision",
    "compactions": "etcd_debugging_mvcc_db_compaction_total_duration_milliseconds_count",
    "leader_changes": "etcd_server_leader_changes_seen_total",
    "defragmenting": "etcd_disk_defrag_inflight",
}
_TIMINGS = {"fsync": "etcd_disk_wal_fsync_duration_seconds", "commit": "etcd_disk_backend_commit_duration_seconds"}


def read(site: Site, process: Process) -> dict[str, Any] | None:
    try:
        text = probes.request(probes.metrics_url(process), "/metrics", probes.client_identity(site, process))[2]
    except OSError:
        return None
    return parse(text, time.time(), time.monotonic())


def parse(text: str, now: float, monotonic: float) -> dict[str, Any] | None:
    values = {name: float(value) for name, value in re.findall(r"(?m)^((?:etcd|process)_\S+) ([-+.\de]+)$", text)}
    if f"{_TIMINGS['fsync']}_count" not in values:
        return None
    return {
        "at": monotonic,
        "uptime": now - values.get("process_start_time_seconds", 0),
        **{field: int(values.get(name, 0)) for field, name in _COUNTS.items()},
        **{field: _timings(values, name) for field, name in _TIMINGS.items()},
    }


def _timings(values: dict[str, float], name: str) -> dict[str, Any]:
    count = int(values.get(f"{name}_count", 0))
    bounds = ((re.fullmatch(rf'{name}_bucket\{{le="([\d.]+)"\}}', key), value) for key, value in values.items())
    return {
        "count": count,
        "seconds": values.get(f"{name}_sum", 0),
        "slower": [(float(bound[1]), count - int(value)) for bound, value in bounds if bound],
    }
