"""The longest gap between acknowledged writes during each kind of planned change. Target: under 0.5 s.

One cluster of real etcd on loopback, never fewer than three voters, goes through every change in turn by the real
command line. For each, a new client puts a key every 10 ms over one connection, gives up on a request after 250 ms
and then tries the next member at once. Its gap counts from its first write to ten writes after the command has ended,
and every write is then looked for on every member. The same client on the idle cluster shows the machine's own
noise; with the leader killed by SIGKILL it shows what an election costs, and so what the handover saves.
"""

import io
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

from tests.support.certificates import issued
from tests.support.changes import crash, created, line_of, line_pairs, losing_no_write, patch_pair
from tests.support.cluster import LoopbackCluster
from tests.support.mirror import load_mirror

TARGET = 0.5
# About as long as a rolling change takes.
IDLE_SECONDS = 5


def gap_during(cluster, action, endpoints=None):
    with losing_no_write(cluster, endpoints) as writer:
        action()
    return writer.longest_gap


def planned_changes(cluster, low, high, later):
    """Edit the spec for each change, and yield its name, its command and the client's endpoints."""
    etcd, members = cluster.spec["etcd"], cluster.spec["members"]
    etcd["version"] = low
    yield f"upgrade to the next line, {low}", ["apply"], None
    etcd["version"] = high
    yield f"patch up, {high}", ["apply"], None
    etcd["version"] = low
    yield f"patch down, {low}", ["apply", "--allow-downgrade"], None
    for version in [high, *later] if later else []:
        etcd["version"] = version
        yield f"up to {version}", ["apply"], None
    for version in [*later[:-1][::-1], high] if later else []:
        etcd["version"] = version
        yield f"back down to {version}", ["apply", "--allow-downgrade"], None

    plain = cluster.endpoints()
    cluster.spec["tls"]["mode"] = "auto"
    for table in members.values():
        table["plaintext_port"] = table["client_port"]
    yield "plaintext to TLS", ["apply"], plain
    for table in members.values():
        del table["plaintext_port"]
    etcd["flags"] = {"snapshot-count": 5000}
    yield "settings", ["apply"], None
    yield "restart", ["restart"], None
    yield "maintain", ["maintain", "--run", "sleep 1"], None
    yield "revoke a certificate", ["cert", "revoke", "1" * 40], None
    yield "renew certificates", ["cert", "renew"], None
    yield "rotate the CA", ["cert", "rotate-ca"], issued(cluster, "old")
    yield "drop the old CA", ["cert", "rotate-ca", "--finish"], issued(cluster, "new")

    leader = cluster.leader()
    yield "replace the leader", ["apply", "--replace", leader], None
    three = cluster.endpoints()
    cluster.add_member("d")
    cluster.add_member("e")
    yield "3 to 5 members", ["apply"], three
    five, leader = cluster.endpoints(), cluster.leader()
    leavers = [leader, next(name for name in members if name != leader)]
    for name in leavers:
        cluster.drop_member(name)
    yield "5 to 3 members, leader too", ["apply", *(f"--remove={name}" for name in leavers)], five


def measure(cluster, *versions):
    idle, gaps = gap_during(cluster, lambda: time.sleep(IDLE_SECONDS)), {}
    endpoints = cluster.endpoints()
    for name, command, chosen in planned_changes(cluster, *versions):
        gaps[name] = gap_during(cluster, lambda command=command: cluster.spawn(*command).wait(), chosen or endpoints)
        print(f"measured {name}: {gaps[name]:.3f} s", file=sys.stderr)
        endpoints = cluster.endpoints()
    leader = cluster.leader()
    with cluster.writer() as writer:
        crash(cluster, leader)
        writer.wait_for_writes()
    return idle, gaps, writer.longest_gap


def main():
    mirror = load_mirror()
    low, high = patch_pair(mirror)
    first = next(old for old, new in line_pairs(mirror) if line_of(new) == line_of(low))
    later = [version for version in mirror.newest_of_each_line if line_of(version) > line_of(high)]
    if not later:
        print("The mirror has no later line, so the moves to 3.6 and 3.7 are not measured.", file=sys.stderr)
    with (
        tempfile.TemporaryDirectory(prefix="etcdward-write-gap-") as folder,
        LoopbackCluster(Path(folder, "cluster"), mirror, Path(folder, "cache"), "abc", first) as cluster,
        redirect_stdout(io.StringIO()),
    ):
        cluster.spec["tls"] = {"mode": "off"}
        idle, gaps, killed = measure(created(cluster), low, high, later)
    print(f"{'':36}{'longest gap':>12}{'of kill -9':>12}")
    for name, gap in {"idle": idle, **gaps, "kill -9 of the leader": killed}.items():
        missed = f"  over the target of {TARGET} s" if name in gaps and gap >= TARGET else ""
        print(f"{name:36}{gap:10.3f} s{gap / killed:12.2f}{missed}")
    return int(max(gaps.values()) >= TARGET)


if __name__ == "__main__":
    sys.exit(main())
