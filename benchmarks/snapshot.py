"""A backup from snapshot to published, beside a bare `etcdctl snapshot save`: `snapshot.py [MEGABYTES...]`.

One member on loopback, with mutual TLS, is filled to 100 MB and then to 1 GB. Ours is the agent's whole operation:
proof of quorum, snapshot, live hash, checksum, manifest and pruning. The two run in turn, to the same disk, and the
medians are compared. Memory is the peak resident size of the command or its agent, whichever is larger, during
`backup now` and `backup fetch`. etcd's own programs are not counted.
"""

import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

from etcdward.core.hosts.agents import Agents
from etcdward.core.hosts.world import World
from etcdward.features.backup.plan import settings_of
from etcdward.spec.file import load_spec
from tests.support.bulk import fill
from tests.support.cluster import LoopbackCluster
from tests.support.mirror import load_mirror

ROUNDS = 5
MOST_RATIO = 1.5
MOST_GROWTH_MIB = 8


def timed(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def peak_mib(pid):
    """The largest peak among a process and the Pythons below it; 0 once they have ended."""
    try:
        status = Path(f"/proc/{pid}/status").read_text()
        below = [
            child for task in Path(f"/proc/{pid}/task").iterdir() for child in (task / "children").read_text().split()
        ]
    except OSError:
        return 0
    own = re.match(r"Name:\tpython.*VmHWM:\s+(\d+)", status, re.DOTALL)
    return max([int(own[1]) / 1024 if own else 0, *map(peak_mib, below)])


def watched(process):
    peak = 0
    while process.returncode is None:
        peak = max(peak, peak_mib(process.pid))
        time.sleep(0.01)
    process.wait()
    return peak


def measure(cluster):
    bare, ours, scratch = [], [], cluster.folder / "scratch.db"
    with Agents(load_spec(cluster.spec_path), World()) as agents:
        agents.observe()
        for _ in range(ROUNDS):
            bare.append(timed(lambda: cluster.etcdctl("snapshot", "save", scratch)))
            size = scratch.stat().st_size
            scratch.unlink()
            # Two backups cannot share a second.
            time.sleep(1)
            ours.append(timed(lambda: agents.on("a", 3600).take_backup(settings_of(agents.spec), "manual", len)))
    peaks = [watched(cluster.spawn("backup", *words)) for words in (["now"], ["fetch", "latest", "-o", scratch])]
    scratch.unlink()
    return size / 1e6, statistics.median(bare), statistics.median(ours), *peaks


def main(sizes):
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as folder,
        LoopbackCluster(folder, load_mirror(), Path(folder, "cache"), "a") as cluster,
    ):
        cluster.spawn("apply", "--create").wait()
        rows = []
        for before, size in zip([0, *sizes], sizes, strict=False):
            fill(cluster, size - before)
            rows.append(measure(cluster))
    print(f"{'snapshot':>10}{'etcdctl':>10}{'etcdward':>10}{'ratio':>8}{'peak, now':>12}{'peak, fetch':>13}")
    for size, bare, ours, now, fetch in rows:
        print(f"{size:7.0f} MB{bare:9.2f}s{ours:9.2f}s{ours / bare:7.2f}x{now:8.0f} MiB{fetch:9.0f} MiB")
    growth = max(last - first for first, last in zip(rows[0][3:], rows[-1][3:], strict=True))
    return growth > MOST_GROWTH_MIB or any(ours / bare > MOST_RATIO for _, bare, ours, *_ in rows)


if __name__ == "__main__":
    sys.exit(main(sorted(map(int, sys.argv[1:])) or [100, 1000]))
