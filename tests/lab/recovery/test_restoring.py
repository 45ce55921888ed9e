"""Restore and recovery where it takes hosts: each supervisor, owners, and hosts that are lost."""

import signal

import pytest

from tests.support.changes import created
from tests.support.pods import IMAGE, import_etcd
from tests.support.watchdog import Watchdog, await_write, turn_on

CONFIRM = ("--confirm", "test")


@pytest.mark.parametrize(("kind", "supervisor"), [("sysv", "sysv"), ("kubelet", "static-pod")])
@pytest.mark.long
def test_a_restored_member_belongs_to_its_supervisor_and_is_restarted_if_frozen(lab_cluster, mirror, kind, supervisor):
    cluster = lab_cluster("a", kind=kind)
    cluster.spec["defaults"] = {"supervisor": supervisor, "image": IMAGE}
    dog = Watchdog(turn_on(cluster), "a")
    if kind == "kubelet":
        import_etcd(cluster.lab, mirror, mirror.newest, "a")
    created(cluster).etcdctl("put", "marker", "1")
    cluster.run("backup", "now")
    cluster.etcdctl("del", "marker")

    cluster.run("restore", "latest", *CONFIRM)
    assert cluster.keys() == {"marker": "1"}
    assert cluster.lab.sh("a", "find /var/lib/etcd ! -user etcd; stat -c %a /var/lib/etcd") == "700"
    assert cluster.await_status()["members"][0]["supervisor"] == supervisor

    frozen = cluster.pid("a")
    cluster.kill("a", signal.SIGSTOP)
    dog.await_new_etcd(frozen)
    await_write(cluster)
    assert dog.restarts().count("restart") == 1
    cluster.run("destroy", *CONFIRM)
    assert cluster.pid("a") is None


@pytest.mark.long
def test_lost_hosts_must_be_fenced_and_do_no_harm_when_they_return(lab_cluster):
    cluster = lab_cluster("abc")
    lab = cluster.lab
    created(cluster).etcdctl("put", "kept", "1", member="a")
    cluster.run("backup", "now", "--member", "a")
    # Left by someone who ran etcd as root.
    lab.sh("a", "chown root: /var/lib/etcd/member/snap/db")
    lab.crash("b", "c")

    assert "--fenced c" in cluster.run("recover", *CONFIRM, "--fenced", "b", expect=3).stderr
    assert "majority" in cluster.run("recover", *CONFIRM, "--fenced", "b", "--fenced", "c").stderr
    cluster.etcdctl("put", "after", "2", member="a")

    lab.up("b", "c")
    assert "which a restore or recovery replaced" in cluster.run("apply", expect=3).stderr
    cluster.run("stop", "b", "c")
    cluster.run("apply", "--replace", "b", "--replace", "c")
    for name in cluster.members:
        assert cluster.keys(member=name) == {"kept": "1", "after": "2"}

    cluster.run("restore", "latest", *CONFIRM)
    for name in cluster.members:
        assert cluster.keys(member=name) == {"kept": "1"}
        assert lab.sh(name, "find /var/lib/etcd/member ! -user etcd; stat -c %a /var/lib/etcd") == "700"
