"""Timing the data's disk: by etcd's own syncs while we watch, and by syncing a file as etcd syncs its log."""

from __future__ import annotations

import os
import tempfile
import threading
import time

from etcdward.agent.doctor import metrics
from etcdward.agent.etcd import data, wal_link
from etcdward.agent.os import custody
from etcdward.agent.os.processes import Process
from etcdward.agent.watchdog.sensing import activity
from etcdward.protocol.doctor import Examination, Probe
from etcdward.protocol.site import Site
from etcdward.protocol.values import replace

# A quick disk is done within the first. A slow one gets up to the second, to tell it from one that hiccups.
_WATCH_SECONDS, _LIMIT_SECONDS = 0.5, 5.0
_FEWEST, _MOST = 20, 500
# About one entry of the log; upstream's advice on measuring with fio uses the same size.
_ENTRY_BYTES = 2300
# Syncs slower than this on average are worth a longer look.
_SUSPECT_SECONDS = 0.02


def examine(site: Site, process: Process | None, probe: bool) -> Examination:
    deadline = time.monotonic() + _LIMIT_SECONDS
    home = data.location(site)
    folder = wal_link.wal_dir_of(home) or (process and process.flag("wal-dir")) or home
    samples: list[float] = []
    problems: list[str] = []
    # A daemon, since a sync cannot be interrupted and the answer must not wait for it.
    prober = threading.Thread(target=_probe, args=(folder, deadline, samples, problems), daemon=True)
    if probe:
        prober.start()
    watched = _watch(site, process, deadline) if process else Examination()
    if not probe:
        return watched
    prober.join(max(deadline - time.monotonic(), 0) + _WATCH_SECONDS)
    return replace(watched, probe=Probe(folder, tuple(samples), prober.is_alive(), next(iter(problems), None)))


def _probe(folder: str, deadline: float, samples: list[float], problems: list[str]) -> None:
    soonest = time.monotonic() + _WATCH_SECONDS
    while not os.path.isdir(folder):
        folder = os.path.dirname(folder) or "/"
    # Random, so that a volume that compresses has as much to write.
    entry = os.urandom(_ENTRY_BYTES)
    try:
        # The file never has a name, so not even a kill leaves it behind.
        with custody.pinned(folder) as held, tempfile.TemporaryFile(buffering=0, dir=held) as file:
            while len(samples) < _MOST and time.monotonic() < (deadline if _in_doubt(samples) else soonest):
                file.write(entry)
                start = time.monotonic()
                os.fdatasync(file.fileno())
                samples.append(time.monotonic() - start)
    except OSError as error:
        problems.append(f"{folder}: {error.strerror}")


def _in_doubt(samples: list[float]) -> bool:
    return len(samples) < _FEWEST or sum(samples) > len(samples) * _SUSPECT_SECONDS


def _watch(site: Site, process: Process, deadline: float) -> Examination:
    """etcd counts a sync only when it ends, so one that never does shows only as a thread that waits for the disk."""
    first = last = metrics.read(site, process)
    stuck = True
    while first and last:
        for _ in range(5):
            stuck = stuck and activity(process.pid).on_disk
            time.sleep(_WATCH_SECONDS / 5)
        last = metrics.read(site, process)
        if last is None:
            break
        syncs = last.fsync.since(first.fsync)
        stuck = stuck and not syncs.count and not last.defragmenting and last.commit == first.commit
        suspect = stuck or syncs.seconds > syncs.count * _SUSPECT_SECONDS
        if not suspect or time.monotonic() > deadline:
            return Examination(first, last, stuck)
    return Examination(first, first)
