"""Members on arm64, and under SELinux, fapolicyd and firewalld. `make test-vms` runs this; CI does not."""

import re
import shutil

import pytest

from etcdward.core.hosts.world import World
from etcdward.protocol.version import Version
from etcdward.spec.model import Source
from tests.support.changes import created, losing_no_write, voters
from tests.support.process import Process
from tests.support.waiting import wait_until

# Emulation makes everything many times slower.
PATIENCE = 900
ADDRESS = "10.77.0.11"


@pytest.fixture
def boot(lab):
    machines = []

    def on_vm(script, expect=0):
        return lab.run(
            "ssh", "-F", lab.ssh_config, "-o", "ConnectTimeout=60", "vm", script, expect=expect, timeout=PATIENCE
        )

    def start(kind):
        machines.append(Process([*lab.launcher[:-1], "vm", "vm", "11", kind]))
        wait_until(lambda: "login:" in machines[0].output or machines[0].returncode, "the boot", PATIENCE, interval=1)
        wait_until(lambda: on_vm("true", expect=None).returncode == 0, "its network", PATIENCE, 2)
        on_vm("systemctl is-system-running --wait || :")
        return on_vm

    yield start
    for machine in machines:
        machine.kill()


def with_a_member_on_the_vm(lab_cluster, version=None):
    cluster = lab_cluster("ab", version)
    cluster.spec["etcd"]["flags"] = {"election-timeout": 5000, "heartbeat-interval": 500}
    cluster.spec["members"]["vm"] = {"address": ADDRESS, "wal_dir": "/srv/wal"}
    cluster.spec |= {"watchdog": {}, "backup": {}}
    return cluster


def live_on(cluster, on_vm):
    assert voters(cluster) == ["a", "b", "vm"]
    tried = "grep -q 'verified.: [0-9]' /var/backups/etcd/*.json"
    wait_until(lambda: on_vm(tried, expect=None).returncode == 0, "its own trial restore", PATIENCE, 2)
    with losing_no_write(cluster):
        cluster.spec["etcd"]["flags"]["snapshot-count"] = 5000
        cluster.run("apply", timeout=PATIENCE)
    cluster.etcdctl("put", "kept", "yes")
    cluster.run("backup", "now", "--member", "vm", timeout=PATIENCE)
    cluster.etcdctl("del", "kept")
    cluster.run("restore", "latest", "--confirm", "test", timeout=PATIENCE)
    assert cluster.keys("kept", member="vm") == {"kept": "yes"}
    frozen = on_vm("systemctl show --value -p MainPID etcd").stdout
    on_vm(f"kill -STOP {frozen}")
    wait_until(lambda: on_vm(f"kill -0 {frozen}", expect=None).returncode, "the watchdog to restart it", PATIENCE, 2)
    # Not `status`, which gives a host three seconds to answer.
    assert not cluster.json("apply", timeout=PATIENCE)["changed"]


def test_a_member_runs_on_arm64(lab_cluster, boot, tmp_path):
    """With Debian 12's own release, fetched beforehand since the lab has no route out."""
    version, mirror = Version(3, 4, 23), tmp_path / "mirror/v3.4.23"
    mirror.mkdir(parents=True)
    for arch in ("amd64", "arm64"):
        release = World().release(Source("apt"), version, arch, lambda *_: None)
        shutil.copy(release.path, mirror / f"{version.release_name(arch)}.tar.gz")
    Process(["sh", "-c", "sha256sum *.gz >SHA256SUMS"], cwd=mirror).wait()
    on_vm, cluster = boot("arm64"), with_a_member_on_the_vm(lab_cluster, str(version))
    cluster.spec["etcd"]["source"] = str(mirror.parent)
    live_on(created(cluster), on_vm)
    assert "linux/arm64" in on_vm("ETCD_UNSUPPORTED_ARCH=arm64 etcd --version").stdout


def test_a_member_runs_under_selinux_fapolicyd_and_firewalld_and_backs_up_to_nfs(lab_cluster, boot):
    on_vm, cluster = boot("hardened"), with_a_member_on_the_vm(lab_cluster)
    assert on_vm("getenforce; systemctl is-active fapolicyd firewalld").stdout.split() == [
        "Enforcing",
        "active",
        "active",
    ]
    for tool in ("firewall-cmd", "fapolicyd-cli"):
        refusal = cluster.run("apply", "--create", expect=3, timeout=PATIENCE).stderr
        on_vm(re.search(rf"{tool} --.*?(?=[`\n])", refusal)[0])
    # fapolicyd reads its new list in its own time.
    wait_until(
        lambda: on_vm("runuser -u etcd -- /usr/local/src/*/etcd --version", expect=None).returncode == 0,
        "trust",
        120,
        3,
    )
    live_on(created(cluster), on_vm)

    on_vm("mkdir /srv/share /mnt/share; exportfs -o rw,root_squash 127.0.0.1:/srv/share")
    on_vm("mount -t nfs 127.0.0.1:/srv/share /mnt/share")
    cluster.spec["backup"]["to"] = "/mnt/share"
    cluster.run("apply", timeout=PATIENCE)
    for mode in ("755", "777"):
        on_vm(f"chmod {mode} /srv/share; mount -o remount /mnt/share")
        refusal = cluster.run("backup", "now", "--member", "vm", expect=(1, 3), timeout=PATIENCE).output
    on_vm(re.search("chown nobody.*FOLDER", refusal)[0].replace("FOLDER", "/srv/share"))
    on_vm("umount /mnt/share; mount -t nfs 127.0.0.1:/srv/share /mnt/share")
    backup = cluster.json("backup", "now", "--member", "vm", timeout=PATIENCE)["manifest"]["id"]
    assert on_vm(f"stat -c %U /srv/share/test/{backup}.db; rm /var/backups/etcd/{backup}.*").stdout == "nobody\n"
    cluster.run("backup", "verify", backup, timeout=PATIENCE)
