"""A three-member restore, beside the bare commands: `restore.py [MEGABYTES...]`.

Three members on loopback, with mutual TLS, are restored from a snapshot file of 100 MB and then of 1 GB. Ours is the
whole command. The bare script does, for all members in parallel: stop etcd, copy the file, `etcdutl snapshot restore`
and start; then it waits for one write. Each runs once at each size. Memory is the peak resident size of the command
or an agent, whichever is larger; etcd's own programs are not counted.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.snapshot import MOST_GROWTH_MIB, timed, watched
from tests.support.bulk import fill
from tests.support.cluster import LoopbackCluster
from tests.support.mirror import load_mirror
from tests.support.process import command_line
from tests.support.waiting import wait_until

MOST_RATIO = 2.0


def bare_restore(cluster, snapshot):
    """Returns the processes that it started. The members' own data is left as it was."""
    urls = {name: f"https://127.0.0.1:{cluster.setting(name, 'peer_port')}" for name in cluster.members}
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
    ours = timed(lambda: peaks.append(watched(cluster.spawn("restore", snapshot, "--confirm", "test"))))
    cluster.client_settings()
    bare = timed(lambda: started.extend(bare_restore(cluster, snapshot)))
    for process in started:
        process.kill()
        process.wait()
    for folder in [*cluster.folder.glob("bare-*"), *cluster.folder.glob("members/*/data/member.set-aside-*")]:
        shutil.rmtree(folder)
    cluster.spawn("start").wait()
    return snapshot.stat().st_size / 1e6, bare, ours, peaks[0]


def main(sizes):
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as folder,
        LoopbackCluster(Path(folder, "source"), load_mirror(), Path(folder, "cache"), "a") as source,
        LoopbackCluster(Path(folder, "target"), load_mirror(), Path(folder, "cache"), "abc") as cluster,
    ):
        source.spawn("apply", "--create").wait()
        snapshots = [Path(folder, f"{size}.db") for size in sizes]
        for before, size, snapshot in zip([0, *sizes], sizes, snapshots, strict=False):
            fill(source, size - before)
            source.etcdctl("snapshot", "save", snapshot)
        source.kill("a")
        cluster.spawn("apply", "--create").wait()
        rows = [measure(cluster, snapshot) for snapshot in snapshots]
    print(f"{'size':>8}{'bare':>9}{'ours':>9}{'ratio':>8}{'peak':>10}")
    for size, bare, ours, peak in rows:
        print(f"{size:5.0f} MB{bare:8.2f}s{ours:8.2f}s{ours / bare:7.2f}x{peak:6.0f} MiB")
    return any(ours / bare > MOST_RATIO for _, bare, ours, _ in rows) or rows[-1][3] - rows[0][3] > MOST_GROWTH_MIB


if __name__ == "__main__":
    sys.exit(main([int(size) for size in sys.argv[1:]] or [100, 1000]))
