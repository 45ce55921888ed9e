"""The two commands that look at much at once: `surveys.py [overview|usage ...]`. `overview` needs root."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from benchmarks.beside_peers import Table
from benchmarks.peers.contenders import Hosts
from benchmarks.peers.timing import timed
from benchmarks.point_in_time import channel_to, cluster_of, put, send
from benchmarks.snapshot import MOST_GROWTH_MIB, peak_mib, watched
from etcdward.protocol.protobuf import field
from tests.support.lab import Lab
from tests.support.mirror import load_mirror
from tests.support.toml import to_toml

CLUSTERS, MEMBERS, ROUNDS = 10, 3, 7
ETCDWARD = f"{sys.prefix}/bin/etcdward"


def overview():
    """Ten clusters on thirty lab hosts, beside a parallel `ssh HOST sudo python3 -c pass` to all of them."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as folder, Lab() as lab:
        for number in range(CLUSTERS):
            lab.up(*(f"h{number}{each}" for each in range(MEMBERS)))
        return not subprocess.run([*lab.launcher, sys.executable, __file__, "--inside", lab.folder, folder]).returncode


def inside_the_lab(lab_folder, folder):
    hosts, table = Hosts(lab_folder, CLUSTERS * MEMBERS, folder, load_mirror()), Table()
    os.environ.update(XDG_CACHE_HOME=str(folder / ".cache"), XDG_STATE_HOME=str(folder / ".state"))
    for number in range(CLUSTERS):
        path, addresses = folder / f"{number}.toml", hosts.addresses[number * MEMBERS :]
        spec = {
            "name": f"bench{number}",
            "etcd": {"version": hosts.mirror.newest, "source": str(hosts.mirror.path)},
            "ssh": {"user": "admin", "config": str(hosts.ssh_config)},
            "members": {name: {"address": address} for name, address in zip("abc", addresses, strict=False)},
        }
        path.write_text(to_toml(spec))
        timed([ETCDWARD, "apply", "--create", "--yes", "-f", path])
    # For the first backups and their trial restores.
    time.sleep(20)
    rounds = [{"bare SSH": hosts.bare_ssh(), "overview": timed([ETCDWARD, "overview", folder])} for _ in range(ROUNDS)]
    samples = {name: [each[name] for each in rounds] for name in rounds[0]}
    table.show(f"{CLUSTERS} clusters", samples, [("overview", "bare SSH", 1.5)])
    return table.missed


def usage():
    """Each key is in a branch of its own, which is the worst case for the tree."""
    peaks = []
    with cluster_of("a", continuous=False) as cluster, channel_to(cluster) as channel:
        for before, keys in ((0, 100_000), (100_000, 1_000_000)):
            batches = (range(at, at + 100) for at in range(before, keys, 100))
            puts = ((field(2, field(2, put(b"/app/%07d/state" % number))) for number in each) for each in batches)
            send(channel, "KV/Txn", map(b"".join, puts), 4)
            began, process, on_host = time.perf_counter(), cluster.spawn("usage", "--json"), [0]
            watcher = threading.Thread(target=watch_children, args=(process, on_host))
            watcher.start()
            ours = watched(process)
            watcher.join()
            assert process.json()["branches"][0]["keys"] == keys
            peaks.append(max(ours, *on_host))
            took = time.perf_counter() - began
            print(f"usage of {keys} keys: {took:.1f} s, {ours:.0f} MiB, {max(on_host):.0f} MiB on the host")
    return peaks[1] - peaks[0] <= MOST_GROWTH_MIB


def watch_children(process, peaks):
    while process.returncode is None:
        children = subprocess.run(["pgrep", "-P", str(process.pid)], capture_output=True).stdout.split()
        peaks += [peak_mib(int(pid)) for pid in children]
        time.sleep(0.2)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--inside"]:
        sys.exit(inside_the_lab(*map(Path, sys.argv[2:])))
    parts = {part.__name__: part for part in (overview, usage)}
    met = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(not all(met))
