"""Recording changes, and going back to a moment: `point_in_time.py [cost|loss|replay|million|prefix ...]`.

All on loopback, with mutual TLS. Clients speak gRPC over one connection, and put values of 100 bytes.
"""

import os
import random
import re
import shutil
import statistics
import sys
import tempfile
import time
from collections import deque
from contextlib import closing, contextmanager
from pathlib import Path

from benchmarks.snapshot import MOST_GROWTH_MIB, peak_mib, timed, watched
from etcdward.agent.os.grpc import Channel
from etcdward.protocol.protobuf import field
from tests.support.cluster import LoopbackCluster
from tests.support.histories import await_recording, client_of, recorder_pid, segments
from tests.support.mirror import load_mirror
from tests.support.process import Process, command_line, end_processes_of
from tests.support.s3 import S3
from tests.support.waiting import wait_until

CONFIRM = ("--confirm", "test")
CHANCE = random.Random(0)


@contextmanager
def cluster_of(members, continuous=True, flags=(), parent="/var/tmp", **backup):
    with (
        tempfile.TemporaryDirectory(dir=parent) as folder,
        LoopbackCluster(folder, load_mirror(), Path(folder, "cache"), members) as cluster,
    ):
        cluster.spec["etcd"]["flags"] = dict(flags)
        rarely = {"every": "300d", "verify_every": "300d"}
        cluster.spec |= {"watchdog": {}, "backup": {"continuous": continuous, "compress": True, **rarely, **backup}}
        cluster.spawn("apply", "--create").wait()
        for name in members:
            await_first_trial(cluster.member_folder(name) / "backups")
        yield cluster


def await_first_trial(folder):
    wait_until(lambda: any('"verified": 1' in path.read_text() for path in folder.glob("*.json")), "the first trial")


def channel_to(cluster):
    url, *files = cluster.endpoint(cluster.await_leader())
    return closing(Channel(url, tuple(files[1:])))


def put(key=None):
    return field(1, key or b"/key/%05d" % CHANCE.randrange(10_000)) + field(2, CHANCE.randbytes(50).hex().encode())


def send(channel, method, requests, at_once=1):
    """Returns how many were answered."""
    waiting, replies = deque(), [0]

    def count(_):
        replies[0] += 1

    for request in requests:
        if len(waiting) == at_once:
            channel.finish(waiting.popleft())
        waiting.append(channel.open(method, request, count))
    for stream in waiting:
        channel.finish(stream)
    return replies[0]


def puts_for(seconds):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        yield put()


def processor_seconds(pids):
    fields = (Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split() for pid in pids)
    return sum(int(each[11]) + int(each[12]) for each in fields) / os.sysconf("SC_CLK_TCK")


def cost(rounds=12, seconds=4):
    """Two clusters of three take turns at 16 writes at once. All six members and three recorders share the cores."""
    with (
        cluster_of("abc", continuous=False) as plain,
        cluster_of("abc") as recorded,
        channel_to(plain) as without,
        channel_to(recorded) as with_recording,
    ):
        recorders, counts = [recorder_pid(recorded, name) for name in "abc"], {without: [], with_recording: []}
        before = processor_seconds(recorders), processor_seconds(recorded.pids().values())
        for turn in range(rounds):
            for channel in (without, with_recording)[:: 1 if turn % 2 else -1]:
                counts[channel].append(send(channel, "KV/Put", puts_for(seconds), 16) / seconds)
                time.sleep(0.7)
        share = (processor_seconds(recorders) - before[0]) / (processor_seconds(recorded.pids().values()) - before[1])
        peak, (bare, ours) = max(map(peak_mib, recorders)), map(statistics.mean, counts.values())
    error = statistics.stdev(b / a for a, b in zip(*counts.values(), strict=True)) / rounds**0.5
    print(f"cost: {bare:.0f} writes/s, {ours:.0f} recorded: {1 - ours / bare:.1%} ± {error:.1%} fewer; {peak:.0f} MiB;")
    print(f"      the recorders used {share:.1%} of the processor time that etcd did")
    return ours / bare > 0.95 and peak < 40


def loss(rounds=3):
    """Every process of every host is killed at a random moment, and the hosts' files are deleted."""
    lost = []
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, S3(Path(folder, "s3")) as s3:
        for number in range(rounds):
            with cluster_of("abc", **s3.backup_keys | {"to": f"{s3.to}{number}"}) as cluster:
                with cluster.writer() as writer:
                    time.sleep(8 + 4 * (number + CHANCE.random()) / rounds)
                    end_processes_of(cluster.folder)
                for name in ("members", "state"):
                    shutil.rmtree(cluster.folder / name, ignore_errors=True)
                revision = cluster.spawn("backup", "list", "--json").wait().json()["spans"][-1]["last"]
                cluster.spawn("restore", "--at-revision", revision, *CONFIRM).wait()
                lost.append(writer.seconds_missing_from(cluster.keys(writer.prefix)))
    print(f"loss: {', '.join(f'{each:.1f} s' for each in lost)} of writes were missing")
    return max(lost) <= 10


def fetch(cluster, revision):
    """Its time and its peak of memory."""
    peaks, path = [], cluster.folder / "moment.db"
    await_recording(cluster, revision)
    took = timed(lambda: peaks.append(watched(cluster.spawn("backup", "fetch", "--at-revision", revision, "-o", path))))
    path.unlink()
    return took, peaks[0]


def replay(revisions=20_000):
    """Beside one client that writes them, and beside the two other ways to replay."""
    changes = [put() for _ in range(revisions)]
    with cluster_of("abc") as cluster, channel_to(cluster) as channel:
        live = timed(lambda: send(channel, "KV/Put", changes))
        ours, _ = fetch(cluster, revisions + 1)
        size = sum(path.stat().st_size for path in segments(cluster, "a"))
    with cluster_of("a", continuous=False, flags={"snapshot-count": 10**7}, parent="/dev/shm") as cluster:
        database, argv = cluster.data_dir("a") / "member/snap/db", command_line(cluster.pid("a"))
        empty = database.read_bytes()
        with channel_to(cluster) as channel:
            throwaway = timed(lambda: send(channel, "KV/Put", changes))
        log = len(next(cluster.data_dir("a").glob("member/wal/*.wal")).read_bytes().rstrip(b"\0"))
        end_processes_of(cluster.folder)
        database.write_bytes(empty)
        began, etcd = time.perf_counter(), Process(filter(None, argv))
        etcd.wait_for("ready to serve client requests")
        from_log = time.perf_counter() - began
        assert client_of(cluster, "a").put("proof") == revisions + 2
        etcd.kill()
    print(
        f"replay of {revisions}: live {live:.1f} s; ours {ours:.2f} s, {live / ours:.1f}x faster, {size / 1e6:.1f} MB"
    )
    print(f"      into an etcd in memory {throwaway:.1f} s; from its log {from_log:.1f} s, {log / 1e6:.1f} MB")
    return live / ours >= 5


def million():
    rows = []
    with cluster_of("a") as cluster, channel_to(cluster) as channel:
        for before, revisions in ((0, 100_000), (100_000, 1_000_000)):
            send(channel, "KV/Put", (put() for _ in range(revisions - before)), 64)
            rows.append(fetch(cluster, revisions + 1))
            print(f"{revisions} revisions: {rows[-1][0]:.1f} s, {rows[-1][1]:.0f} MiB")
        restore = watched(cluster.spawn("restore", "--at-revision", 1_000_001, *CONFIRM))
        print(f"      a whole restore to the last of them: {restore:.0f} MiB")
    return rows[1][1] - rows[0][1] <= MOST_GROWTH_MIB


def prefix(keys=100_000):
    """The bare client has its transactions ready. Ours is the whole command, which fetches the backup and compares."""
    names = [b"/service/%06d" % number for number in range(keys)]
    steps = [field(1, field(2, 2) + field(3, key) + field(6, 0)) + field(2, field(2, put(key))) for key in names]
    transactions = [b"".join(steps[at : at + 100]) for at in range(0, keys, 100)]
    with cluster_of("abc", continuous=False) as cluster, channel_to(cluster) as channel:
        client, peaks = client_of(cluster, "a"), []
        send(channel, "KV/Txn", transactions, 4)
        cluster.spawn("backup", "now").wait()
        client.delete_prefix("/service/")
        bare = timed(lambda: send(channel, "KV/Txn", transactions))
        client.delete_prefix("/service/")
        command = ("restore", "latest", "--prefix=/service/", *CONFIRM)
        ours = timed(lambda: peaks.append(watched(cluster.spawn(*command))))
        counted = cluster.etcdctl("get", "--prefix", "/service/", "--limit=1", "-w", "fields").stdout
        assert re.search(rf'"Count" : {keys}\b', counted)
    print(f"prefix of {keys} keys: bare {bare:.2f} s, ours {ours:.2f} s, {ours / bare:.2f}x, {peaks[0]:.0f} MiB")
    return ours / bare <= 2 and peaks[0] < 100


if __name__ == "__main__":
    parts = {part.__name__: part for part in (cost, loss, replay, million, prefix)}
    met = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(not all(met))
