"""Rates, from two readings of each member's counters."""

from etcdward.core.cluster.situation import Situation
from etcdward.core.times import timestamp
from etcdward.features.health.reports import Frame
from etcdward.features.health.status import status_of
from etcdward.protocol.doctor import Counters


def frame_of(s: Situation, before: dict[str, Counters], now: dict[str, Counters]) -> Frame:
    rates, fsync_ms = {}, dict[str, float | None]()
    for key, last in now.items():
        first = before.get(key)
        # A process that has started in between counts from nothing, and after a restore from another revision.
        if first is None or not 0 < last.at - first.at < last.uptime or last.fsync.count < first.fsync.count:
            continue
        syncs = last.fsync.since(first.fsync)
        fsync_ms[key] = round(syncs.seconds / syncs.count * 1000, 2) if syncs.count else None
        rates[key] = round(max(last.revision - first.revision, 0) / (last.at - first.at), 1)
    # A follower that catches up applies faster than clients write.
    writes = rates.get(s.host_of(s.leader) or "") if s.leader else None
    return Frame(timestamp(s.observation.now), status_of(s), writes, fsync_ms)
