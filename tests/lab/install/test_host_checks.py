"""A host that cannot run a member is refused, with the cause named and nothing put on it."""

from contextlib import contextmanager

from tests.support.process import Process
from tests.support.waiting import wait_until


@contextmanager
def setting(table, **keys):
    before = dict(table)
    table.update(keys)
    yield
    table.clear()
    table.update(before)


def refused(cluster, *said, do=":", undo=":"):
    __tracebackhide__ = True
    cluster.lab.sh("a", do)
    error = cluster.json("apply", "--create", expect=3)["error"]
    cluster.lab.sh("a", f"{undo}; test ! -e /etc/etcd/record.json")
    assert error["remedy"]
    for words in said:
        assert words in "\n".join([error["message"], *error["evidence"], error["remedy"]])


def test_each_failed_check_is_named(lab_cluster, tmp_path):
    cluster = lab_cluster("a")
    logging_in(cluster, tmp_path)
    python(cluster)
    # The rest shows that root needs no sudo.
    cluster.spec["ssh"]["user"] = "root"
    cluster.lab.sh("a", "rm /usr/bin/sudo")
    addresses_and_ports(cluster)
    volumes(cluster)
    debians_own_etcd(cluster, tmp_path)
    a_mistyped_flag(cluster)
    a_start_that_fails(cluster)
    cluster.run("apply", "--create")


def logging_in(cluster, folder):
    known, config = folder / "known_hosts", folder / "ssh_config"
    config.write_text(f"UserKnownHostsFile {known}\nStrictHostKeyChecking ask\n{cluster.lab.ssh_config.read_text()}")
    with setting(cluster.spec["ssh"], config=config):
        refused(cluster, "host key is unknown", "fingerprint")
    assert not known.exists()
    with setting(cluster.spec["ssh"], user="nobody"):
        refused(cluster, "SSH refused the login")
    refused(cluster, "sudo asks for a password", "-K", do="sed -i s/NOPASSWD:// /etc/sudoers.d/admin")
    refused(cluster, "login script", "Closed today", do="echo 'echo Closed today; exit' >/home/admin/.bashrc")


def python(cluster):
    cluster.spec["ssh"]["user"] = "root"
    refused(cluster, "has no python3", do="mv /usr/bin/python3* /root", undo="mv /root/python3* /usr/bin")
    # The lab has no older Python, so its own is made to report an older version.
    pretender = """#!/bin/sh
for code; do :; done
exec python3.11 -c "import sys; sys.version_info, sys.version, sys.executable = (3, 6, 8), '3.6.8', '$0'; $code"
"""
    cluster.lab.exec("a", "install", "/dev/stdin", "/usr/bin/old-python", input=pretender)
    with setting(cluster.spec["ssh"], python="old-python"):
        refused(cluster, "older than 3.9", "3.6.8", "ssh.python")
    # As on RHEL 8, where a newer one is beside it.
    cluster.lab.sh("a", "mv /usr/bin/python3 /root; cp /usr/bin/old-python /usr/bin/python3")
    assert cluster.json("plan")["blocked"] is None
    cluster.lab.sh("a", "mv /root/python3 /usr/bin")


def addresses_and_ports(cluster):
    member = cluster.spec["members"]["a"]
    with setting(member, address="10.77.0.99", ssh="a", supervisor="sysv"):
        refused(cluster, "no interface with the address 10.77.0.99", "sysv is not running")
    with setting(member, address="nowhere.test", ssh="a"):
        refused(cluster, "nowhere.test does not resolve")
    cluster.lab.sh("a", "systemd-run --unit=web python3 -m http.server --bind 127.0.0.1 --directory /srv 2379")
    wait_until(lambda: ":2379" in cluster.lab.sh("a", "ss -ltn"), "the port to be taken")
    refused(cluster, "port 2379 is held by", "python3", "web.service", undo="systemctl stop web")


def volumes(cluster):
    member = cluster.spec["members"]["a"]
    with setting(member, data_dir="/srv/data", require_mount="/srv"):
        refused(cluster, "/srv is not mounted")
        refused(cluster, "/srv, which has 16 MiB free", do="mount -t tmpfs -o size=16m small /srv")
    with setting(member, data_dir="/srv/data", install_dir="/srv/programs"):
        said = ("data_dir is on /srv, which is mounted read-only", "install_dir is on /srv, which is mounted noexec")
        refused(cluster, *said, do="mount -o remount,ro,noexec /srv", undo="umount /srv")
    with setting(member, data_dir="/root/data", install_dir="/home/admin/programs"):
        refused(cluster, "etcd cannot enter /root", "other than root can alter /home/admin")


def debians_own_etcd(cluster, folder):
    """Installing the package starts a member on loopback, which is easily taken for the new cluster."""
    Process(["apt-get", "-qq", "-o", "APT::Sandbox::User=root", "download", "etcd-server"], cwd=folder).wait()
    package = next(folder.glob("etcd-server_*.deb")).read_bytes()
    cluster.lab.sh("a", "cat >/root/etcd.deb; dpkg --force-depends --install /root/etcd.deb", input=package)
    pid = wait_until(lambda: cluster.pid("a"), "Debian's etcd to start")
    wait_until(lambda: ":2379 " in cluster.lab.sh("a", "ss -Hltn"), "it to listen")
    refused(cluster, f"pid {pid}", "etcd.service", "2379", "has not touched it")
    assert cluster.pid("a") == pid
    refused(cluster, "/etc/default/etcd belongs to another", do="systemctl stop etcd")
    cluster.lab.sh("a", "dpkg --purge etcd-server")


def a_mistyped_flag(cluster):
    with setting(cluster.spec["etcd"], flags={"snapshot-count": "many"}):
        refusal = cluster.run("apply", "--create", expect=3).stderr
    assert 'invalid value "many" for flag -snapshot-count' in refusal
    cluster.lab.sh("a", "test ! -e /etc/systemd/system/etcd.service")


def a_start_that_fails(cluster):
    with setting(cluster.spec["etcd"], flags={"cipher-suites": "NONSENSE"}):
        error = cluster.json("apply", "--create", expect=1)["error"]
    assert any("NONSENSE" in line for line in error["evidence"])
