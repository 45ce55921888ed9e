"""What only a real host shows: ports on a network, monit, labels, and an etcd that another tool set up."""

from pathlib import PurePosixPath

from tests.support.certificates import Signed
from tests.support.doctor import await_findings, by_command
from tests.support.layouts.by_tools import PIGSTY
from tests.support.layouts.cluster import OldCluster

RESTORECON = """printf '#!/bin/sh\\necho "$*" >>/run/relabelled\\n' >/usr/local/sbin/restorecon
chmod +x /usr/local/sbin/restorecon"""
# Not etcd's own files, nor the links that update-rc.d makes.
INSTALLED = (
    r"find /etc /usr/local /var/lib /var/backups \( -name member -o -name 'rc?.d' \) -prune -o -path '*etcd*' -print"
)


def unlabelled(lab):
    calls = [line.split() for line in lab.sh("a", "cat /run/relabelled").splitlines()]
    trees, named = {call[-1] for call in calls if "-R" in call}, {call[-1] for call in calls}
    installed = lab.sh("a", INSTALLED).split()
    assert "/etc/init.d/etcd" in installed
    return [path for path in installed if path not in named and trees.isdisjoint(map(str, PurePosixPath(path).parents))]


def test_an_old_and_open_member_whose_monit_has_stopped(lab_cluster, mirror):
    cluster = lab_cluster("a", kind="sysv", version=mirror.versions[0])
    lab, ask = cluster.lab, by_command(cluster)
    lab.sh("a", RESTORECON)
    cluster.spec["tls"] = {"client_auth": "none"}
    cluster.spec["defaults"]["plaintext_port"] = 4001
    old = ["old-version", "upgrade-blocked"] if mirror.versions[0].startswith("3.4.") else []
    cluster.spec["etcd"]["flags"] = {"debug": False} if old else {}
    cluster.run("apply", "--create")
    assert unlabelled(lab) == []

    found = await_findings(ask, "plaintext", "open-access", *old)
    assert found["plaintext"]["evidence"] == [f"a listens for clients on http://{lab.address('a')}:4001"]
    lab.sh("a", "service monit stop")
    await_findings(ask, "monit-stopped a", "plaintext", "open-access", *old)


def test_a_cluster_is_diagnosed_as_soon_as_adopt_has_described_it(lab_cluster):
    old = OldCluster(lab_cluster(""), a=PIGSTY)
    old.adopt()
    before, ask, (member,) = old.footprints(), by_command(old.ours), old.ours.members
    await_findings(ask)
    checkup = ask()
    (waiting,) = (found for found in checkup["advice"] if found["code"] == "not-adopted")
    assert "etcd.service" in waiting["evidence"][0]
    assert checkup["measurements"][0]["fsync_samples"]
    assert old.footprints() == before

    ending = Signed("server", sans=[old.lab.address("a")], days=(-360, 5))
    old.lab.exec("a", "tee", "/etc/etcd/server.crt", input=ending.pem)
    found = ask()["findings"]
    assert {("certificate-mismatch", member), ("certificate-expiring", member)} <= {
        (f["code"], f["host"]) for f in found
    }
    assert "the key is not the certificate's" in str(found)
