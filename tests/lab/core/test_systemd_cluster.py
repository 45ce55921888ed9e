"""The life of a three-member cluster on systemd hosts. It is one story, because booting hosts is the slow part."""

import signal

import pytest

from tests.support.changes import created, losing_no_write, remove_by_hand, running_versions
from tests.support.mirror import ARCH
from tests.support.waiting import wait_until

OUR_PLACES = "/etc /usr/local /var/backups"
UNIT = "/etc/systemd/system/etcd.service"


def test_a_cluster_on_systemd_hosts_from_create_to_destroy(lab_cluster):
    cluster = lab_cluster("abc")
    members_that_cannot_reach_each_other_are_refused(cluster)
    a_killed_create_is_finished_by_the_next(cluster)
    cluster.etcdctl("put", "kept", "yes")
    files_have_the_documented_owners_and_modes(cluster)
    etcd_runs_confined(cluster)
    a_second_apply_changes_nothing_over_one_connection_a_host(cluster)
    drift_is_reported_and_repaired_without_a_restart(cluster)
    hosts_that_all_crashed_return_with_their_data(cluster)
    status_answers_with_a_host_down_and_a_member_frozen(cluster)
    a_wiped_member_does_not_start(cluster)
    a_removed_member_stays_down(cluster)
    destroy_leaves_only_the_data(cluster)


@pytest.mark.long
def test_a_default_cluster_is_upgraded_and_reconfigured_under_writes(lab_cluster, mirror):
    old, new = mirror.newest_of_each_line[-2:]
    cluster = lab_cluster("abc", old)
    del cluster.spec["watchdog"], cluster.spec["backup"]
    with losing_no_write(created(cluster)):
        cluster.spec["etcd"] |= {"version": new, "flags": {"snapshot-count": 5000}}
        cluster.run("apply")
    assert running_versions(cluster) == [new] * 3
    for name in cluster.members:
        assert "--snapshot-count=5000" in cluster.lab.sh(name, f"cat /proc/{cluster.pid(name)}/cmdline")
        assert unit_property(cluster, name, "NRestarts") == "0"


def stamps(cluster):
    """Any write, chmod, chown or rename alters a change time."""
    script = f"find {OUR_PLACES} -printf '%p %i %C@\\n' | sort"
    return {name: cluster.lab.sh(name, script) for name in cluster.members}


def unit_property(cluster, name, key):
    return cluster.lab.sh(name, f"systemctl show --value --property={key} etcd")


def members_that_cannot_reach_each_other_are_refused(cluster):
    before, route = stamps(cluster), f"prohibit {cluster.lab.address('c')}"
    assert "Next: etcdward apply --create" in cluster.run("plan").stdout
    cluster.lab.sh("a", f"ip route add {route}")
    refusal = cluster.run("apply", "--create", expect=3).stderr
    cluster.lab.sh("a", f"ip route del {route}")
    assert f"a -> c at {cluster.lab.address('c')} port 2380" in refusal
    assert "a -> b" not in refusal
    assert stamps(cluster) == before


def a_killed_create_is_finished_by_the_next(cluster):
    for step in ("install etcd", "start etcd"):
        cluster.spawn("apply", "--create").kill_at(rf"^\w: {step}")
    cluster.run("apply", "--create")
    assert cluster.await_status()["failures_tolerated"] == 1


def files_have_the_documented_owners_and_modes(cluster):
    release = f"/usr/local/src/etcd-v{cluster.mirror.newest}-linux-{ARCH}"
    expected = {
        release: "root:root 755",
        f"{release}/etcd": "root:root 755",
        "/etc/etcd": "root:root 755",
        "/etc/etcd/launch": "root:root 755",
        "/etc/etcd/record.json": "root:root 600",
        "/etc/etcd/ledger.json": "root:root 600",
        "/etc/etcd/pki": "root:etcd 750",
        "/etc/etcd/pki/server.pem": "root:etcd 640",
        "/etc/etcd/pki/peer.pem": "root:etcd 640",
        "/etc/etcd/pki/admin.pem": "root:root 600",
        "/etc/etcd/pki/ca-*.key": "root:root 600",
        "/etc/etcd/pki/trust-*.crt": "root:root 644",
        "/etc/default/etcd": "root:root 644",
        UNIT: "root:root 644",
        "/var/lib/etcd": "etcd:etcd 700",
    }
    script = "; ".join(f"stat -c '%U:%G %a' {path} | sort -u" for path in expected)
    assert dict(zip(expected, cluster.lab.sh("b", script).splitlines(), strict=True)) == expected
    assert cluster.lab.sh("b", "readlink /usr/local/bin/etcdctl") == f"{release}/etcdctl"
    _, _, uid, _, _, _, shell = cluster.lab.sh("b", "getent passwd etcd").split(":")
    assert (int(uid) < 1000, shell) == (True, "/usr/sbin/nologin")


def etcd_runs_confined(cluster):
    pid = cluster.pid("a")
    assert cluster.lab.sh("a", f"ps -o user= -p {pid}") == "etcd"
    status = cluster.lab.sh("a", f"cat /proc/{pid}/status")
    assert "NoNewPrivs:\t1" in status
    assert "CapBnd:\t0000000000000000" in status
    outside = cluster.lab.exec("a", "touch", f"/proc/{pid}/root/var/lib/outside", expect=1)
    assert "Read-only file system" in outside.stderr
    assert cluster.lab.exec("a", "systemd-analyze", "verify", UNIT).output == ""


def a_second_apply_changes_nothing_over_one_connection_a_host(cluster):
    def logins():
        script = "journalctl --sync; journalctl -u ssh | grep -c 'Accepted publickey for admin'"
        return [int(cluster.lab.sh(name, script)) for name in cluster.members]

    files, pids, before = stamps(cluster), cluster.pids(), logins()
    assert cluster.json("apply")["changed"] is False
    assert logins() == [count + 1 for count in before]
    assert (stamps(cluster), cluster.pids()) == (files, pids)


def drift_is_reported_and_repaired_without_a_restart(cluster):
    def state():
        script = (
            "cd /etc; find etcd default/etcd systemd/system /usr/local/bin /usr/local/src /var/lib/etcd -name member"
            f" -prune -o -printf '%p %u %m %l\\n' | sort; md5sum default/etcd etcd/launch {UNIT} /usr/local/bin/etcd*"
        )
        return {name: cluster.lab.sh(name, script) for name in cluster.members}

    before, pids = state(), cluster.pids()
    cluster.lab.sh("a", "chmod 644 /etc/etcd/pki/peer.pem; chmod 755 /var/lib/etcd; rm /usr/local/bin/etcdctl")
    cluster.lab.sh("a", "systemctl disable etcd")
    cluster.lab.sh("b", f"sed -i s/Restart=on-failure/Restart=no/ {UNIT}; systemctl daemon-reload")
    cluster.lab.sh("b", "echo EDITED=1 >>/etc/default/etcd; chown etcd /etc/etcd/launch")
    cluster.lab.sh("c", "cd /usr/local/src/etcd-v*; rm etcd; echo >>etcdctl")
    drifted = stamps(cluster)
    plan = cluster.run("plan", "--check", expect=4).stdout
    for told in ("peer.pem", "/var/lib/etcd", "/usr/local/bin/etcdctl", "-Restart=no", "-EDITED=1", "reinstall etcd"):
        assert told in plan
    assert stamps(cluster) == drifted
    cluster.run("apply")
    assert (state(), cluster.pids()) == (before, pids)
    cluster.kill("b")
    wait_until(lambda: cluster.pid("b") not in (None, pids["b"]), "systemd to restart b")


def hosts_that_all_crashed_return_with_their_data(cluster):
    cluster.lab.crash(*"abc")
    cluster.lab.up("a")
    wait_until(lambda: cluster.lab.sh("a", "systemctl list-jobs") == "No jobs running.", "a to boot without a quorum")
    alone = wait_until(lambda: cluster.pid("a"), "its etcd")
    cluster.lab.up(*"bc")
    cluster.await_status()
    assert cluster.pid("a") == alone
    assert [cluster.keys("kept", member=name) for name in "abc"] == [{"kept": "yes"}] * 3


def status_answers_with_a_host_down_and_a_member_frozen(cluster):
    cluster.lab.cut("a")
    cluster.kill("b", signal.SIGSTOP)
    # On a busy machine, status may give up on a host whose member makes it wait.
    states = ["unreachable", "not-serving", "not-serving"]
    status = cluster.await_status(lambda now: [member["state"] for member in now["members"]] == states)
    cluster.kill("b", signal.SIGCONT)
    cluster.lab.heal("a")
    assert not status["quorum"]
    assert status["findings"][0]["command"][:2] == ["restart", "b"]
    cluster.await_status()


def a_wiped_member_does_not_start(cluster):
    cluster.lab.sh("c", "systemctl stop etcd; mv /var/lib/etcd/member /var/lib/member; ! systemctl start etcd")
    assert cluster.lab.sh("c", "ls -A /var/lib/etcd") == ""
    assert "etcdward apply --replace c" in cluster.run("logs", "c", "-n", "20").stdout
    cluster.lab.sh("c", "mv /var/lib/member /var/lib/etcd/member")
    cluster.await_status()


def a_removed_member_stays_down(cluster):
    remove_by_hand(cluster, "c", through="ab")
    for _ in ("when it is removed", "when it is started again, as at boot"):
        wait_until(lambda: unit_property(cluster, "c", "SubState") == "dead", "the removed member to stay down")
        cluster.lab.sh("c", "systemctl start etcd")


def destroy_leaves_only_the_data(cluster):
    assert "/var/lib/etcd/member.set-aside-" in cluster.run("destroy", "--confirm", "test").stdout
    for name in cluster.members:
        assert cluster.lab.sh(name, f"find {OUR_PLACES} -name '*etcd*'") == ""
        assert cluster.lab.sh(name, "ls /var/lib/etcd/member.set-aside-*/snap") == "db"
        assert cluster.pid(name) is None
