"""A three-member restore, beside the bare commands: `restore.py [MEGABYTES...]`.

Three members on loopback, with mutual TLS, are restored from a snapshot file of 100 MB and then of 4 GB, plain and
encrypted. Ours is the whole command. The bare script decrypts the file if need be, and then does, for all members in
parallel: stop etcd, copy the file, `etcdutl snapshot restore` and start; then it waits for one write. The two run in
pairs, each onto a new and empty cluster, and each pair gives a ratio. Memory is the peak resident size of the command
or an agent, whichever is larger; etcd's own programs and age are not counted. It needs 40 GB of disk.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.pairs import in_pairs
from benchmarks.snapshot import FLAGS, MOST_GROWTH_MIB, MOST_RATIO, SIZES, save_snapshot, timed, watched
from tests.support.age import age_key
from tests.support.bulk import fill
from tests.support.cluster import LoopbackCluster
from tests.support.mirror import load_mirror
from tests.support.process import command_line
from tests.support.waiting import wait_until

ROUNDS = 5


def bare_restore(cluster, snapshot):
    """Returns the processes that it started. The members' own data is left as it was."""
    urls = {name: f"https://127.0.0.1:{cluster.setting(name, 'peer_port')}" for name in cluster.members}
    if snapshot.suffix == ".age":
        sealed, snapshot = snapshot, snapshot.with_suffix("")
        subprocess.run(["age", "-d", "-i", cluster.folder / "backup.key", "-o", snapshot, sealed], check=True)
    peers = ",".join(f"{name}={url}" for name, url in urls.items())

    def restore(name):
        pid, copy, data = cluster.pid(name), cluster.folder / f"bare-{name}.db", cluster.folder / f"bare-{name}"
        argv = command_line(pid)
        os.kill(pid, signal.SIGTERM)
        wait_until(lambda: not cluster.pid(name), "etcd to stop", interval=0.01)
        shutil.copyfile(snapshot, copy)
        flags = [f"--name={name}", f"--initial-cluster={peers}", f"--initial-advertise-peer-urls={urls[name]}"]
        tool = [cluster.mirror.programs() / "etcdutl", "snapshot", "restore", copy, f"--data-dir={data}"]
        subprocess.run([*tool, *flags], check=True, capture_output=True)
        copy.unlink()
        return subprocess.Popen([*filter(None, argv), f"--data-dir={data}"], stderr=subprocess.DEVNULL)

    with ThreadPoolExecutor() as pool:
        started = list(pool.map(restore, cluster.members))
    wait_until(lambda: not cluster.etcdctl("put", "key", "value", expect=None).returncode, "a write", 300, 0.05)
    return started


def measure(cluster, snapshot):
    peaks, started = [], []

    def on_a_new_cluster(action):
        cluster.spawn("apply", "--create").wait()
        cluster.client_settings()
        os.sync()
        seconds = timed(action)
        while started:
            process = started.pop()
            process.kill()
            process.wait()
        for folder in cluster.folder.glob("bare-*"):
            shutil.rmtree(folder)
        if snapshot.suffix == ".age":
            snapshot.with_suffix("").unlink(missing_ok=True)
        cluster.spawn("destroy", "--confirm", "test", "--delete-data").wait()
        return seconds

    def bare():
        started.extend(bare_restore(cluster, snapshot))

    def ours():
        # Looking more often would take processor time from the command that is being timed.
        peaks.append(watched(cluster.spawn("restore", snapshot, "--confirm", "test"), interval=0.1))

    pairs = in_pairs(lambda: on_a_new_cluster(bare), lambda: on_a_new_cluster(ours), ROUNDS)
    size, kind = snapshot.stat().st_size / 1e6, "encrypted" if snapshot.suffix == ".age" else "plain"
    print(f"{size:5.0f} MB {kind:10}{pairs}\n    peak memory: {max(peaks):.0f} MiB", flush=True)
    return pairs.ratio, max(peaks)


def main(sizes):
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as folder,
        LoopbackCluster(Path(folder, "source"), load_mirror(), Path(folder, "cache"), "a") as source,
        LoopbackCluster(Path(folder, "target"), load_mirror(), Path(folder, "cache"), "abc") as cluster,
    ):
        for each in (source, cluster):
            each.spec["etcd"]["flags"] = FLAGS
        cluster.spec["backup"] |= (encryption := age_key(cluster) | {"compress": False})
        source.spawn("apply", "--create").wait()
        snapshots = [Path(folder, f"{size}.db") for size in sizes]
        for before, size, snapshot in zip([0, *sizes], sizes, snapshots, strict=False):
            fill(source, size - before)
            save_snapshot(source, snapshot)
        source.spawn("destroy", "--confirm", "test", "--delete-data").wait()
        rows = []
        for snapshot in snapshots:
            rows.append(measure(cluster, snapshot))
            subprocess.run(["age", "-r", *encryption["encrypt_to"], "-o", f"{snapshot}.age", snapshot], check=True)
            snapshot.unlink()
            os.sync()
            rows.append(measure(cluster, Path(f"{snapshot}.age")))
    return any(ratio > MOST_RATIO or peak - rows[0][1] > MOST_GROWTH_MIB for ratio, peak in rows[-2:])


if __name__ == "__main__":
    sys.exit(main([int(size) for size in sys.argv[1:]] or SIZES))
