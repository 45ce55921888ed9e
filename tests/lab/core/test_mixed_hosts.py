"""One cluster on three kinds of host."""

import os
import warnings

from tests.support.changes import created, losing_no_write

PASSWORD = "correct horse"


def create_change_back_up_and_restore(cluster, third):
    lab = cluster.lab
    cluster.add_member("b", kind="trixie")
    cluster.add_member("c", kind=third)
    lab.sh("c", f"echo 'admin:{PASSWORD}' | chpasswd; echo 'admin ALL=(ALL:ALL) ALL' >/etc/sudoers.d/admin")
    cluster.spec |= {"watchdog": {}, "backup": {}}
    assert "password" in cluster.run("plan", expect=3).output
    cluster.spec["ssh"]["sudo_password"] = {"env": "SUDO_PASSWORD"}
    assert "did not accept" in cluster.run("plan", expect=3, env={"SUDO_PASSWORD": "wrong"}).output
    cluster.environment["SUDO_PASSWORD"] = PASSWORD
    created(cluster)
    with losing_no_write(cluster):
        cluster.spec["defaults"] |= {"wal_dir": "/srv/wal", "environment": {"GOMAXPROCS": "3"}}
        cluster.run("apply")
    assert all("GOMAXPROCS=3" in lab.sh(name, f"cat /proc/{cluster.pid(name)}/environ") for name in "abc")
    cluster.etcdctl("put", "kept", "yes")
    backup = cluster.json("backup", "now", "--member", "c")["manifest"]["id"]
    cluster.etcdctl("del", "kept")
    cluster.run("restore", backup, "--confirm", "test")
    assert [cluster.keys("kept", member=name) for name in "abc"] == [{"kept": "yes"}] * 3
    cluster.await_status()


def test_debian_12_13_and_unstable_work_as_one_cluster(lab_cluster, lab):
    """Unstable changes daily. A failure that it alone shows only warns, unless it is `required`."""
    try:
        create_change_back_up_and_restore(lab_cluster("a"), "unstable")
        said = lab.sh("c", "sudo --version; ls --version; python3 --version")
        assert ("sudo-rs" in said, "uutils" in said) == (True, True)
    except AssertionError as error:
        if os.environ.get("ETCDWARD_TEST_UNSTABLE") == "required":
            raise
        lab.down()
        create_change_back_up_and_restore(lab_cluster("a"), "trixie")
        warnings.warn(
            f"The cluster works with Debian 13 in the place of unstable, but not with it: {error}", stacklevel=1
        )
