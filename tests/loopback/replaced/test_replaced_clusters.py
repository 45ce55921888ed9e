"""The notice that stops a replaced cluster, and two clusters that no watchdog keeps apart."""

import shutil

import pytest

from tests.support.changes import crash, created
from tests.support.judge import Judge
from tests.support.mirror import load_mirror
from tests.support.process import Process
from tests.support.waiting import wait_until
from tests.support.watchdog import Watchdog, turn_on


def recovered_without(cluster, *names):
    """Their hosts are away meanwhile, and then come back as they were."""
    for name in names:
        if pid := Watchdog(cluster, name).pid():
            Process(["kill", "-KILL", pid]).wait()
    crash(cluster, *names)
    tables = {name: cluster.spec["members"][name] for name in names}
    for name in names:
        cluster.member_folder(name).rename(cluster.folder / f"away-{name}")
    for name in names:
        cluster.drop_member(name)
    warned = cluster.run("recover", "--confirm", "test")
    cluster.spec["members"] |= tables
    for name in names:
        shutil.rmtree(cluster.member_folder(name), ignore_errors=True)
        (cluster.folder / f"away-{name}").rename(cluster.member_folder(name))
    return warned


def boot(cluster, name):
    """What an init system would start."""
    folder = cluster.member_folder(name)
    script = 'echo $$ >"$1/etcd.pid"; exec sh "$1/etc/launch" >>"$1/etcd.log" 2>&1'
    cluster.started(["setsid", "--fork", "sh", "-c", script, "sh", folder]).wait()
    if (launcher := folder / "etc/watchdog/launch").exists():
        cluster.started(["setsid", "--fork", "sh", launcher]).wait()


def test_two_serving_clusters_come_first_and_the_old_one_ends_only_when_it_is_named(loopback_cluster):
    cluster = created(loopback_cluster("abc"))
    judge = Judge(cluster)
    recovered_without(cluster, "b", "c")
    for name in "bc":
        boot(cluster, name)
    wait_until(lambda: len(judge.truth()[1]) == 2, "both clusters to take writes")
    assert "CRITICAL" in cluster.run("status", expect=4).stdout.splitlines()[0]
    first = cluster.json("doctor", expect=4)["findings"][0]
    assert (first["code"], first["severity"], first["command"][:3]) == ("two-clusters", "critical", ["stop", "b", "c"])
    for command in (["apply", "--replace", "b", "--replace", "c"], ["recover", "--confirm", "test", "--again"]):
        cluster.run(*command, expect=3)
    assert len(judge.truth()[1]) == 2
    judge.follow("two-clusters", judge.accepting("apply --replace"))


@pytest.mark.parametrize("version", load_mirror().newest_of_each_line)
@pytest.mark.long_except("3.5")
def test_a_replaced_member_stops_on_notice_and_a_stranger_at_its_address_does_not(loopback_cluster, version):
    cluster = created(turn_on(loopback_cluster("ab", version), hang_seconds=8), tls="off")
    recovered_without(cluster, "b")
    stranger = turn_on(loopback_cluster("", version))
    stranger.spec["members"]["b"] = dict(cluster.spec["members"]["b"])
    pid = created(stranger, tls="off").pid("b")
    Watchdog(stranger, "b").let_watch(9)
    assert (stranger.pid("b"), Watchdog(stranger, "b").events()) == (pid, [])
    stranger.run("destroy", "--confirm", "test")

    boot(cluster, "b")
    wait_until(lambda: "replaced" in dict(Watchdog(cluster, "b").events()), "b to stop by itself")
    assert cluster.pid("b") is None
    assert (cluster.data_dir("b") / "member/snap/db").exists()
