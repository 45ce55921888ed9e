"""What real hosts have on them makes no difference, and unusual settings reach etcd as they were typed."""

import pytest

AWKWARD = """it's "a" $HOME `id` %n \\ été"""
UNTIDY = """
noise='echo "Welcome, sudo: user"; printf "no newline \\377"; seq 30000 >&2; umask 077'
variables='ETCD_NAME=wrong ETCD_DATA_DIR=/wrong ETCDCTL_ENDPOINTS=127.0.0.1:1 ETCDCTL_API=2 PYTHONHOME=/wrong
    PYTHONPATH=/wrong PYTHONINSPECT=1 https_proxy=http://127.0.0.1:1 HTTPS_PROXY=http://127.0.0.1:1 LC_ALL=POSIX'
printf '%s\\n' "$noise" "export PATH=/wrong $(echo $variables)" >/home/admin/.bashrc
printf '%s\\n' $variables >>/etc/environment
systemctl set-environment $variables
echo 'Defaults umask=0077' >/etc/sudoers.d/umask
mount -t tmpfs -o noexec scratch /tmp
mount -t tmpfs -o noexec,ro scratch /var/tmp
"""


def arguments(cluster, service):
    script = f"cat /proc/$(systemctl show --value --property=MainPID {service})/cmdline"
    return cluster.lab.sh("a", script).split("\0")


@pytest.mark.long
def test_two_clusters_share_an_untidy_host(lab_cluster, mirror):
    first, second = lab_cluster("a"), lab_cluster("a", mirror.versions[0])
    first.lab.sh("a", UNTIDY)
    awkward_text_and_a_linked_data_folder(first)
    first.lab.sh("a", "usermod --shell /bin/dash admin")
    a_second_cluster_on_a_mount_point(second)
    without_its_mount_etcd_does_not_start(second)

    pid = first.pid("a")
    second.run("destroy", "--confirm", "other", "--delete-data")
    assert (
        first.lab.sh("a", "ls -A /srv/other; find /etc /usr/local -name '*other*' ! -path '/etc/pam.d/*'")
        == "lost+found"
    )
    first.run("plan", "--check")
    assert (first.pid("a"), first.keys()) == (pid, {"whose": "first"})


def awkward_text_and_a_linked_data_folder(cluster):
    data_dir = f"/var/lib/{AWKWARD}"
    cluster.lab.sh("a", "mkdir /home/volume")
    cluster.lab.exec("a", "ln", "-s", "/home/volume", data_dir)
    cluster.spec["members"]["a"]["data_dir"] = data_dir
    cluster.spec["etcd"]["flags"] = {"host-whitelist": AWKWARD}
    cluster.run("apply", "--create")
    assert {f"--data-dir={data_dir}", f"--host-whitelist={AWKWARD}"} <= set(arguments(cluster, "etcd"))
    assert cluster.lab.sh("a", "stat -c '%U %a' /home/volume /home/volume/member") == "etcd 700\netcd 700"
    assert cluster.lab.exec("a", "systemd-analyze", "verify", "etcd.service").output == ""
    cluster.run("ctl", "--", "put", "whose", "first")
    cluster.await_status()


def a_second_cluster_on_a_mount_point(cluster):
    cluster.spec["name"] = "other"
    assert "set another `service`" in cluster.run("apply", "--create", expect=3).stderr
    cluster.lab.sh("a", "mkdir -p /opt/disk/lost+found /srv/other; mount --bind /opt/disk /srv/other")
    ports = {"client_port": 379, "peer_port": 380, "metrics_port": 381}
    cluster.spec["members"]["a"].update(ports, service="other", data_dir="/srv/other", require_mount="/srv/other")
    cluster.run("apply", "--create")
    assert cluster.keys() == {}


def without_its_mount_etcd_does_not_start(cluster):
    cluster.run("stop", "--allow-downtime")
    # A stale copy under the mount point would satisfy a guard that only looked for data.
    cluster.lab.sh("a", "umount /srv/other; cp -al /opt/disk/member /srv/other; ! systemctl start other")
    cluster.lab.sh("a", "rm -r /srv/other/member")
    assert "/srv/other is not mounted" in cluster.run("logs", "a", "-n", "20").stdout
    assert "/srv/other is not mounted" in cluster.run("start", expect=3).stderr
    assert cluster.lab.sh("a", "ls -A /srv/other") == ""
    cluster.lab.sh("a", "mount --bind /opt/disk /srv/other")
    cluster.await_status()


def test_members_by_dns_name_and_ipv6_address(lab_cluster):
    cluster = lab_cluster("ab")
    for number, name in enumerate("ab", 1):
        cluster.lab.sh(name, f"ip address add fd77::{number}/64 dev eth0 nodad")
    cluster.spec["members"] = {"a": {"address": "a.etcd.test", "ssh": "a"}, "b": {"address": "fd77::2", "ssh": "b"}}
    cluster.lab.sh("b", "echo fd77::1 a.etcd.test >>/etc/hosts")

    # Debian's installer writes such a line for the host's own name.
    cluster.lab.sh("a", "echo 127.0.1.1 a.etcd.test >>/etc/hosts")
    assert "a.etcd.test resolves to 127.0.1.1" in cluster.run("apply", "--create", expect=3).stderr
    cluster.lab.sh("a", "sed -i s/127.0.1.1/fd77::1/ /etc/hosts")

    cluster.run("apply", "--create")
    cluster.await_status()
    identity = "--cacert /etc/etcd/pki/trust-*.crt --cert /etc/etcd/pki/admin.pem --key /etc/etcd/pki/admin.pem"
    endpoints = cluster.client_settings()["ETCDCTL_ENDPOINTS"]
    assert endpoints == "https://a.etcd.test:2379,https://[fd77::2]:2379"
    cluster.lab.sh("b", f"etcdctl {identity} --endpoints '{endpoints}' endpoint health")
