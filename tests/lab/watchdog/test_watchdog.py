"""The watchdog under real inits, and beside a disk that strace holds up."""

import signal
from contextlib import contextmanager

import pytest

from tests.support.changes import begin_defragmenting
from tests.support.waiting import wait_until
from tests.support.watchdog import Watchdog, await_write, turn_on

STOP = {"systemd": "systemctl stop etcd", "sysv": "/etc/init.d/etcd stop"}
LOG = {"systemd": "journalctl -q -u etcd -n 20", "sysv": "tail -n 20 /var/log/etcd.log"}
TRACES = "find /etc /run -name '*watchdog*' -path '*etcd*'; pgrep -f '[w]atchdog.pyz' || :"


def recovers_from(dog, signum):
    old = dog.cluster.pid(dog.name)
    dog.cluster.kill(dog.name, signum)
    dog.await_new_etcd(old)
    await_write(dog.cluster)


@contextmanager
def delayed(cluster, name, calls, microseconds):
    """Hold up each of these system calls in the member's etcd."""
    pid, lab = cluster.pid(name), cluster.lab
    strace = f"strace -f -p {pid} -o /dev/null -e trace={calls} -e inject={calls}:delay_enter={microseconds}"
    tracer = lab.sh(name, f": >/run/strace.log; {strace} </dev/null >/run/strace.log 2>&1 & echo $!")
    wait_until(lambda: "attached" in lab.sh(name, "cat /run/strace.log"), "strace to attach")
    yield
    lab.sh(name, f"kill -KILL {tracer}")


@pytest.mark.parametrize("kind", STOP)
@pytest.mark.long_except("systemd")
def test_the_init_keeps_a_watchdog_that_is_independent_of_etcd(lab_cluster, lab, kind):
    cluster = turn_on(lab_cluster("a", kind=kind))
    dog = Watchdog(cluster, "a")
    if kind == "sysv":
        lab.sh("a", "sed -i 's/^set daemon.*/set daemon 1/' /etc/monit/monitrc; monit reload")
    cluster.run("apply", "--create")
    assert not cluster.json("apply")["changed"]
    assert lab.sh("a", f"stat -c '%U %a' {dog.folder}") == "root 700"
    recovers_from(dog, signal.SIGSTOP)

    etcd, first = cluster.pid("a"), dog.pid()
    places = [lab.sh("a", f"ps -o sid= -p {pid}; cat /proc/{pid}/cgroup") for pid in (etcd, first)]
    assert places[0].split()[0] != places[1].split()[0]
    assert kind == "sysv" or ("/etcd.service" in places[0] and "/etcd-watchdog.service" in places[1])
    lab.sh("a", f"kill -KILL {first}")
    wait_until(lambda: dog.pid() != first, "the init to restart the watchdog")
    lab.sh("a", f"rm {dog.folder}/watchdog.pyz; kill -STOP {dog.pid()}")
    cluster.run("apply")
    assert cluster.pid("a") == etcd

    # The member freezes in the middle of a stop. The watchdog is held until the scene is set.
    lab.sh("a", f"kill -STOP {dog.pid()}")
    with delayed(cluster, "a", "close", 600_000_000):
        lab.sh("a", f"({STOP[kind]}) </dev/null >/dev/null 2>&1 &")
        wait_until(lambda: "received signal" in lab.sh("a", LOG[kind]), "the stop to begin")
        lab.sh("a", f"kill -STOP {etcd}; kill -CONT {dog.pid()}")
        dog.await_state("frozen")
        dog.let_watch(1)
        assert cluster.pid("a") == etcd
        cluster.kill("a")
    dog.await_state("stopped")
    dog.let_watch(2)
    assert (cluster.pid("a"), dog.restarts()) == (None, ["restart"])

    lab.crash("a")
    lab.up("a")
    await_write(cluster)
    cluster.await_status()
    recovers_from(dog, signal.SIGTERM)
    assert dog.restarts().count("restart") == 1

    cluster.run("destroy", "--confirm", "test")
    assert lab.sh("a", TRACES) == ""


@pytest.mark.long
def test_a_long_defragmentation_and_a_bad_disk_cause_no_restart_and_leadership_moves(lab_cluster, lab):
    cluster = turn_on(lab_cluster("ab"))
    # So that it is the watchdog, and not an election, that moves leadership off the slow disk.
    cluster.spec["etcd"]["flags"] = {"election-timeout": 5000}
    cluster.run("apply", "--create")
    pids, leader = cluster.pids(), cluster.await_leader()
    dog = Watchdog(cluster, leader)

    with delayed(cluster, leader, "/^rename", 600_000_000):
        begin_defragmenting(cluster, leader)
        dog.let_watch(8)
        assert "etcd_disk_defrag_inflight 1" in lab.sh(leader, "curl -s 127.0.0.1:2381/metrics")
    assert cluster.pids() == pids

    with cluster.writer():
        with delayed(cluster, leader, "fdatasync", 700_000):
            dog.await_event("hand-over", "stalled-disk")
            wait_until(lambda: cluster.leader() not in (leader, None), "leadership to move")
        dog.await_event("recovered", "well")
        with delayed(cluster, leader, "fdatasync", 600_000_000):
            dog.await_state("stalled-disk")
            dog.let_watch(7)
            # On a busy machine, status may give up on a host whose member makes it wait.
            cluster.await_status(lambda now: "its disk is stalled" in str(now["findings"]))
        dog.await_state("well")
    assert (cluster.pids(), dog.restarts()) == (pids, [])
