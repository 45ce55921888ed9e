"""Members as static pods under a real kubelet, and moves to and from systemd."""

import pytest

from tests.support.pods import (
    IMAGE,
    MANIFEST,
    MANIFESTS,
    UNIT,
    agent_killed_when,
    import_etcd,
    manifests,
    never_two_supervisors,
)
from tests.support.waiting import wait_until

HAS_DATA = "[ -d /var/lib/etcd/member/wal ]"


def pod_cluster(lab_cluster, members, version):
    cluster = lab_cluster(members, version, kind="kubelet")
    cluster.spec["defaults"] |= {"supervisor": "static-pod", "image": IMAGE}
    import_etcd(cluster.lab, cluster.mirror, version, *members)
    return cluster


def in_a_container(cluster, name):
    return cluster.lab.sh(name, f"ls /proc/{cluster.pid(name)}/root/required").startswith("data")


@pytest.mark.long
def test_pods_live_a_whole_life_and_move_to_systemd_and_back(lab_cluster, lab, mirror):
    old, new = mirror.newest_of_each_line[-2:]
    cluster = pod_cluster(lab_cluster, "abc", old)
    import_etcd(lab, mirror, new, *"abc")
    newcomer = cluster.drop_member("c") | {"wal_dir": "/mnt/wal", "require_mount": "/mnt/wal"}
    lab.sh("c", "mkdir /srv/wal /mnt/wal; mount --bind /srv/wal /mnt/wal")
    cluster.run("apply", "--create")

    with cluster.writer() as writer:
        cluster.spec["members"]["c"] = newcomer
        with agent_killed_when(lab, "c", HAS_DATA):
            cluster.run("apply", expect=(1, 3))
        assert (cluster.pid("c"), manifests(lab, "c")) == (None, [])
        cluster.run("apply")
        writer.use(cluster.endpoints())
        assert "--initial-cluster=" not in lab.sh("c", f"cat {MANIFEST}")

        cluster.spec["etcd"] |= {"version": new, "flags": {"snapshot-count": 5000}}
        cluster.run("apply")
        for name in "abc":
            assert in_a_container(cluster, name)
            assert f"Version: {new}" in lab.sh(name, f"/proc/{cluster.pid(name)}/exe --version")
        members = cluster.run("ctl", "--", "member", "list").stdout
        move_to_systemd_and_back(cluster, lab)
        assert cluster.run("ctl", "--", "member", "list").stdout == members
    writer.assert_on_every_member(cluster)

    cluster.run("destroy", "--confirm", "test")
    for name in "abc":
        assert (cluster.pid(name), manifests(lab, name)) == (None, [])
        assert not lab.sh(name, "ls -d /etc/etcd || :")


def move_to_systemd_and_back(cluster, lab):
    with never_two_supervisors(lab, "c"):
        cluster.spec["members"]["c"]["supervisor"] = "systemd"
        with agent_killed_when(lab, "c", f"[ -e {UNIT} ]"):
            cluster.run("apply", expect=(0, 1, 3))
        cluster.run("apply")
        assert lab.sh("c", "systemctl show --value -p MainPID etcd") == str(cluster.pid("c"))
        assert manifests(lab, "c") == []
        assert in_a_container(cluster, "a")

        del cluster.spec["members"]["c"]["supervisor"]
        with agent_killed_when(lab, "c", f"[ ! -e {UNIT} ]"):
            cluster.run("apply", expect=(0, 1, 3))
        cluster.run("apply")
    assert in_a_container(cluster, "c")
    assert "/mnt/wal/wal-" in lab.sh("c", f"ls -l /proc/{cluster.pid('c')}/fd | grep '[.]wal$'")
    assert not lab.sh("c", f"ls {UNIT} /etc/default/etcd /etc/etcd/launch || :")
    cluster.run("plan", "--check")


def test_a_pod_survives_bad_changes_and_never_starts_without_its_data(lab_cluster, lab, mirror):
    cluster = pod_cluster(lab_cluster, "a", mirror.newest)
    cluster.spec["defaults"] |= {"data_dir": "/mnt/disk/etcd", "require_mount": "/mnt/disk"}
    lab.sh("a", "mkdir /srv/disk /mnt/disk; echo /srv/disk /mnt/disk none bind >>/etc/fstab; mount /mnt/disk")
    with agent_killed_when(lab, "a", "[ -e /run/etcdward/etcd.first-start.log ]"):
        cluster.run("apply", "--create", expect=(1, 3))
    cluster.run("apply", "--create")
    cluster.etcdctl("put", "kept", "yes")
    assert "ready to serve" in cluster.run("logs", "a", "-n", "200").stdout

    bad_images_and_stray_manifests_disturb_nothing(cluster, lab, mirror)
    failing_pods_are_quoted_and_reverted(cluster)

    cluster.run("stop", "--allow-downtime")
    assert (cluster.pid("a"), manifests(lab, "a")) == (None, [])
    cluster.run("start")
    for command in (["restart", "--allow-downtime"], ["cert", "renew"], ["defrag", "--compact", "--allow-downtime"]):
        assert cluster.json(*command)["changed"]

    # The kubelet checked the pod's volumes when it began, and now only restarts the container.
    lab.sh("a", "umount /mnt/disk")
    cluster.kill("a")
    wait_until(lambda: "CreateContainerConfigError" in kubelet_log(lab), "the kubelet to refuse", interval=0.5)
    assert (cluster.pid("a"), lab.sh("a", "ls -A /mnt/disk")) == (None, "")

    # At boot, with the volume absent and an old copy of the data where it should be.
    lab.sh("a", "sed -i /disk/d /etc/fstab; cp -a /srv/disk/etcd /mnt/disk/")
    lab.crash("a")
    lab.up("a")
    wait_until(lambda: "-mounted is not a directory" in kubelet_log(lab), "the kubelet to refuse", interval=0.5)
    assert cluster.pid("a") is None
    lab.sh("a", "mount --bind /srv/disk /mnt/disk")
    wait_until(lambda: cluster.pid("a"), "the pod to start by itself", interval=0.5)
    assert cluster.keys() == {"kept": "yes"}


def kubelet_log(lab):
    return lab.sh("a", "journalctl --boot --output=cat --unit=kubelet")


def bad_images_and_stray_manifests_disturb_nothing(cluster, lab, mirror):
    pid, other = cluster.pid("a"), mirror.versions[0]
    import_etcd(lab, mirror, other, "a")
    for image, evidence in (("localhost/absent:1", "ErrImagePull"), (IMAGE.format(version=other), f"Version: {other}")):
        cluster.spec["defaults"]["image"] = image
        assert evidence in cluster.run("apply", "--allow-downtime", expect=3).stderr
    cluster.spec["defaults"]["image"] = IMAGE
    assert manifests(lab, "a") == ["etcd.yaml"]

    # Cut short, so that the kubelet cannot load it and replace the pod under the test.
    lab.sh("a", f"head -n -1 {MANIFEST} >{MANIFESTS}/etcd.yaml.bak")
    assert f"{MANIFESTS}/etcd.yaml.bak" in cluster.run("apply", expect=3).stderr
    lab.sh("a", f"rm {MANIFESTS}/etcd.yaml.bak")
    assert cluster.pid("a") == pid


def failing_pods_are_quoted_and_reverted(cluster):
    failures = (
        ({"auth-token": "nonsense"}, "auth"),
        ({"log-outputs": "/proc/absent/etcd.log"}, "/proc/absent is not a dir"),
    )
    for flags, evidence in failures:
        cluster.spec["etcd"]["flags"] = flags
        message = cluster.run("apply", "--allow-downtime", expect=1).stderr
        assert "returned to its previous" in message
        assert evidence in message.partition("returned to its previous")[2]
    del cluster.spec["etcd"]["flags"]
    cluster.run("plan", "--check")
