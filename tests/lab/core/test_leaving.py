"""Rebooting hosts in turn, and leaving a cluster that `adopt` then takes again."""

import tomllib

from tests.support.changes import created
from tests.support.waiting import wait_until


def test_hosts_are_rebooted_in_turn_and_a_cluster_that_was_left_runs_on_and_is_adopted_again(lab_cluster, lab):
    cluster = lab_cluster("ab")
    cluster.add_member("c", kind="sysv")
    cluster.environment["OPS_PASSWORD"] = "known to the user"
    cluster.spec |= {"watchdog": {}, "backup": {}, "auth": {"enabled": True}}
    created(cluster).etcdctl("put", "kept", "yes")

    lab.sh("b", "touch /run/before-the-boot")
    maintaining = cluster.spawn("maintain", "b", "--run", "touch /patched", "--reboot").wait_for("reboot the host")
    # A lab host's reboot ends it, as a machine's does that is told not to come back.
    wait_until(lambda: lab.has_ended("b"), "the host to go down")
    lab.up("b")
    maintaining.wait()
    assert lab.sh("b", "ls /patched; ls /run").split().count("before-the-boot") == 0 and cluster.pid("b")

    cluster.spec["auth"]["users"] = {"ops": {"roles": ["root"]}}
    cluster.run("apply")
    assert "nobody could administer" in cluster.run("leave", "--confirm", "test", expect=3).stderr
    cluster.spec["auth"]["users"] = {"ops": {"roles": ["root"], "password": {"env": "OPS_PASSWORD"}}}
    cluster.run("apply")
    settings, pids, login = cluster.client_settings(), cluster.pids(), {"ETCDCTL_USER": "ops:known to the user"}
    cluster.run("leave", "--confirm", "test")
    cluster._settings = settings
    assert cluster.pids() == pids
    assert cluster.etcdctl("user", "list", env=login).stdout.split() == ["ops", "root"]
    for name in "abc":
        assert lab.sh(name, "ls /etc/etcd; pgrep -f 'watchdog[.]pyz' || :").split() == [
            "README",
            *["launch"] * (name == "c"),
            "pki",
        ]
        assert "/var/lib/etcd" in lab.sh(name, "cat /etc/etcd/README")
    unit = lab.sh("a", "cat /etc/systemd/system/etcd.service")
    assert "--data-dir=/var/lib/etcd" in unit and "etcdward " not in unit
    lab.sh("a", "systemctl restart etcd")
    assert cluster.etcdctl("get", "kept", "--print-value-only", member="a", env=login).stdout == "yes\n"

    auth = cluster.spec["auth"]
    cluster.spec_path.unlink()
    hosts = ("--ssh-user", "admin", "--ssh-config", lab.ssh_config, "--source", cluster.mirror.path, "--name", "test")
    cluster.run("adopt", *map(lab.address, "abc"), *hosts, expect=(0, 4))
    cluster.spec = tomllib.loads(cluster.spec_path.read_text()) | {"auth": auth}
    cluster.run("apply")
    cluster.await_status()
    assert cluster.run("ctl", "--", "get", "kept", "--print-value-only").stdout == "yes\n"
