"""A backup from snapshot to published, beside a bare `etcdctl snapshot save`: `snapshot.py [MEGABYTES...]`.

One member on loopback, with mutual TLS, is filled to 100 MB and then to 4 GB. Ours is the agent's whole operation:
proof of quorum, snapshot, live hash, checksum and manifest. The two run in pairs, to the same disk, and each
pair gives a ratio. Then ours encrypts, and the bare snapshot is put through `age` and synced. Memory is the peak
resident size of the command or its agent, whichever is larger, during an encrypted `backup now` and `backup fetch`.
etcd's own programs and age are not counted.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.pairs import in_pairs
from etcdward.core.hosts.agents import Agents
from etcdward.core.hosts.world import World
from etcdward.features.backup.plan import settings_of
from etcdward.spec.file import load_spec
from tests.support.age import age_key
from tests.support.bulk import fill
from tests.support.cluster import LoopbackCluster
from tests.support.mirror import load_mirror

ROUNDS = 8
MOST_RATIO = 1.2
SIZES = [100, 4000]
# Without raft snapshots, etcd would keep all that is written in memory as well.
FLAGS = {"quota-backend-bytes": 8 << 30, "snapshot-count": 1000}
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


def watched(process, interval=0.01):
    peak = 0
    while process.returncode is None:
        peak = max(peak, peak_mib(process.pid))
        time.sleep(interval)
    process.wait()
    return peak


def save_snapshot(cluster, path):
    cluster.etcdctl("snapshot", "save", path, env={"ETCDCTL_COMMAND_TIMEOUT": "20m"})


def compare(cluster, recipients):
    scratch = cluster.folder / "scratch.db"

    def save():
        save_snapshot(cluster, scratch)
        for recipient in recipients:
            subprocess.run(["age", "-r", recipient, "-o", f"{scratch}.age", scratch], check=True)
            subprocess.run(["sync", f"{scratch}.age"], check=True)

    def back_up():
        agents.on("a", 3600).take_backup(settings_of(agents.spec), "manual", len)

    def on_a_quiet_disk(action):
        delete_backups(cluster)
        # Two backups cannot share a second.
        time.sleep(1)
        return timed(action)

    with Agents(load_spec(cluster.spec_path), World()) as agents:
        agents.observe()
        cluster.client_settings()
        return in_pairs(lambda: on_a_quiet_disk(save), lambda: on_a_quiet_disk(back_up), ROUNDS)


def delete_backups(cluster):
    for path in [*cluster.folder.glob("scratch.*"), *cluster.folder.glob("members/a/backups/2*")]:
        path.unlink()
    os.sync()


def measure(cluster, encryption):
    times, scratch = [], cluster.folder / "scratch.db"
    for keys in ({}, encryption):
        cluster.spec["backup"] = {**cluster.spec["backup"], "encrypt_to": [], **keys}
        cluster.spawn("apply").wait()
        times.append(compare(cluster, keys.get("encrypt_to", ())))
    delete_backups(cluster)
    peaks = [watched(cluster.spawn("backup", *words)) for words in (["now"], ["fetch", "latest", "-o", scratch])]
    size = scratch.stat().st_size
    delete_backups(cluster)
    return size / 1e6, times, peaks


def main(sizes):
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as folder,
        LoopbackCluster(folder, load_mirror(), Path(folder, "cache"), "a") as cluster,
    ):
        cluster.spec["etcd"]["flags"] = FLAGS
        cluster.spawn("apply", "--create").wait()
        encryption, rows = age_key(cluster) | {"compress": False}, []
        for before, size in zip([0, *sizes], sizes, strict=False):
            fill(cluster, size - before)
            rows.append(row := measure(cluster, encryption))
            for kind, pairs in zip(("plain", "encrypted"), row[1], strict=True):
                print(f"{row[0]:7.0f} MB {kind:10}{pairs}")
            print("  peak memory: now {:.0f} MiB, fetch {:.0f} MiB".format(*row[2]), flush=True)
    growth = max(last - first for first, last in zip(rows[0][2], rows[-1][2], strict=True))
    return growth > MOST_GROWTH_MIB or any(pairs.ratio > MOST_RATIO for pairs in rows[-1][1])


if __name__ == "__main__":
    sys.exit(main(sorted(map(int, sys.argv[1:])) or SIZES))
