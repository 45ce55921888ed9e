"""New certificates reach one member at a time, and only stay if fresh handshakes work."""

import pytest
from cryptography import x509

from etcdward import Cluster
from etcdward.spec.file import load_spec
from tests.support.certificates import (
    EXTERNAL_TLS,
    SERVER,
    Signed,
    accepted,
    served_fingerprint,
    write_own_certificates,
)
from tests.support.changes import created, losing_no_write, patch_pair, running_versions
from tests.support.faults import Later
from tests.support.late_deaths import command_of


def installed(cluster):
    return {name: (cluster.member_folder(name) / "etc/pki/peer.pem").read_text() for name in cluster.members}


def write_leaves(cluster, issuer, names):
    for name in cluster.members:
        leaf = Signed(name, issuer, sans=names)
        (cluster.folder / f"{name}.pem").write_text(leaf.pem)
        (cluster.folder / f"{name}.key").write_text(leaf.key_pem())


def test_certificates_that_etcd_would_not_take_leave_every_member_as_it_was(loopback_cluster):
    cluster, root = loopback_cluster("abc"), Signed("root", ca=True)
    (cluster.folder / "ca.pem").write_text(root.pem)
    write_own_certificates(cluster, root)
    write_leaves(cluster, root, ["127.0.0.1", x509.DNSName("localhost")])
    cluster.spec["tls"] = EXTERNAL_TLS
    cluster.spec["etcd"]["flags"] = {"peer-cert-allowed-hostname": "localhost"}
    before = installed(created(cluster))
    settings = cluster.run("cert", "issue", "db", "--for", "patroni").stdout
    assert "Ask your CA for db.crt and db.key" in settings
    assert {file.name: file.read_text() for file in (cluster.folder / "db").iterdir()} == {"ca.crt": root.pem}

    with losing_no_write(cluster):
        servers_only = Signed("servers", root, ca=True, optional=[x509.ExtendedKeyUsage([SERVER])])
        write_own_certificates(cluster, servers_only, servers_only.pem)
        assert "clientAuth" in cluster.run("cert", "renew", expect=2).stderr

        # The files are sound, and only a running etcd knows that its flags will turn them away.
        write_own_certificates(cluster, root)
        failed = cluster.run("cert", "renew", expect=1).stderr
        assert "as localhost will refuse its new certificate" in failed
        assert "the peer certificate, dialling" in failed
        assert installed(cluster) == before

        write_leaves(cluster, root, ["127.0.0.1", x509.DNSName("localhost")])
        cluster.run("cert", "renew")
        assert not set(installed(cluster).values()) & set(before.values())
        cluster.run("restart", "a")


@pytest.mark.long
def test_certificates_go_by_the_hosts_clocks_and_a_rotation_does_nothing_else(loopback_cluster, mirror):
    low, high = patch_pair(mirror)
    cluster = created(loopback_cluster("abc", low))
    before = [served_fingerprint(endpoint) for endpoint in cluster.endpoints()]
    Cluster(load_spec(cluster.spec_path), world=Later(2 * 86400)).renew_certificates()
    after = [served_fingerprint(endpoint) for endpoint in cluster.endpoints()]
    assert all(after)
    assert not set(after) & set(before)

    cluster.spec["etcd"] |= {"version": high, "flags": {"snapshot-count": 5000}}
    cluster.spec["auth"] = {}
    cluster.run("cert", "rotate-ca")
    assert "will be shut out" in cluster.run("cert", "rotate-ca", "--finish").stderr
    assert accepted(cluster.endpoints()) == [True] * 3
    assert running_versions(cluster) == [low] * 3
    assert not any("snapshot-count" in command_of(cluster, name) for name in "abc")
    assert cluster.etcdctl("user", "list").stdout == ""
