"""Settings that make every member panic later, under each supervisor; and two clusters that share hosts."""

import pytest

from tests.support.changes import created
from tests.support.late_deaths import PANICKING_RELEASE, command_of, panicking_flags
from tests.support.pods import IMAGE, import_etcd
from tests.support.waiting import wait_until
from tests.support.watchdog import Watchdog, await_write, turn_on


def went_back(cluster, name):
    return "went-back" in dict(Watchdog(cluster, name).events())


@pytest.mark.long
def test_members_that_panic_after_a_change_go_back_with_nobody_present(lab_cluster, lab, mirror):
    cluster = turn_on(lab_cluster("a", PANICKING_RELEASE), hang_seconds=8)
    cluster.add_member("b", kind="sysv")
    cluster.add_member("c", kind="kubelet", supervisor="static-pod", image=IMAGE)
    import_etcd(lab, mirror, PANICKING_RELEASE, "c")
    created(cluster)

    # An operator's own restarts are no reason to go back.
    cluster.spec["etcd"]["flags"] = {"snapshot-count": 5000}
    cluster.run("apply")
    for name, restart in (("a", "systemctl restart etcd"), ("b", "/etc/init.d/etcd restart")):
        for _ in range(3):
            old = cluster.pid(name)
            lab.sh(name, restart)
            Watchdog(cluster, name).await_new_etcd(old)
            Watchdog(cluster, name).let_watch(3)
        assert "snapshot-count" in command_of(cluster, name)
    # Nor are they exits, where systemd can tell the two apart.
    findings = cluster.json("status", expect=(0, 4))["findings"]
    assert ("keeps-exiting", "a") not in [(found["code"], found["host"]) for found in findings]

    cluster.spec["etcd"]["flags"] = panicking_flags(after_seconds=45)
    cluster.run("apply")
    with cluster.writer() as writer:
        for name in "abc":
            wait_until(lambda name=name: went_back(cluster, name), f"{name} to go back")
        writer.wait_for_writes()
    writer.assert_on_every_member(cluster)
    # To the last settings that had lasted, and not to those that were still on probation.
    assert not any(flag in command_of(cluster, name) for name in "abc" for flag in ("-10ms", "snapshot-count"))
    status = cluster.await_status(lambda now: [found["code"] for found in now["findings"]] == ["went-back"])
    assert "panic" in " ".join(status["findings"][0]["evidence"])

    pids = cluster.pids()
    del cluster.spec["etcd"]["flags"]
    cluster.run("apply")
    assert cluster.pids() == pids
    await_write(cluster)


@pytest.mark.parametrize(("first", "second"), [("etcd", "etcd-watchdog"), ("etcd-watchdog", "etcd")])
def test_a_second_cluster_never_writes_over_a_service_of_the_first(lab_cluster, lab, first, second):
    cluster, unit = turn_on(lab_cluster("a"), hang_seconds=8), "/etc/systemd/system/etcd-watchdog.service"
    cluster.spec["defaults"]["service"] = first
    created(cluster)
    before = lab.sh("a", f"cat {unit}")
    cluster.spec["name"] = "second"
    cluster.spec["defaults"] = {"service": second, "client_port": 3379, "peer_port": 3380, "metrics_port": 3381}
    assert unit in cluster.run("apply", "--create", expect=3).stderr
    cluster.spec["defaults"] |= {"service": first, "config_dir": "/etc/etcdward/second", "data_dir": "/var/lib/second"}
    cluster.run("apply", "--create", expect=3)
    if second == "etcd":
        # Without a watchdog it needs no such name, and must not take the first one's member for its own watchdog.
        cluster.spec["defaults"]["service"], cluster.spec["watchdog"] = second, {"enabled": False}
        cluster.run("apply", "--create")
        cluster.run("destroy", "--confirm", "second")
    assert lab.sh("a", f"cat {unit}") == before
    assert lab.sh("a", "systemctl is-active etcd-watchdog") == "active"
