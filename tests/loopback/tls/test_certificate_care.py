"""Issuing and renewing certificates, and where the CA's key is kept."""

import re
from pathlib import Path

import pytest

from etcdward.core.x509 import pki
from tests.support.certificates import Signed, accepted, issued, served_fingerprint
from tests.support.changes import crash, created, losing_no_write, states
from tests.support.disturbances import age_leaves, ca_keys


@pytest.mark.long
def test_leaves_are_renewed_at_a_third_of_their_life_and_even_after_it(loopback_cluster):
    cluster = created(loopback_cluster("abc"))
    rows = cluster.json("cert", "list")["certificates"]
    lives = sorted((row["role"], round(row["days_left"] / 365.25, 2)) for row in rows)
    assert lives == [("admin", 3)] * 3 + [("ca", 10)] + [("peer", 3)] * 3 + [("server", 3)] * 3
    endpoints, pids = cluster.endpoints(), cluster.pids()

    def renewed_by(*command):
        before = set(map(served_fingerprint, endpoints))
        cluster.run(*command)
        return len(set(map(served_fingerprint, endpoints)) - before - {None})

    with losing_no_write(cluster):
        age_leaves(cluster, 725)
        assert renewed_by("apply") == 0
        age_leaves(cluster, 735)
        assert re.search(r"expire in 36\d days", cluster.run("status", expect=4).output)
        assert renewed_by("apply") == 3
        assert renewed_by("cert", "renew") == 3

        age_leaves(cluster, 1100)
        assert accepted(endpoints) == [False] * 3
        assert "have expired" in cluster.run("status", expect=4).output
        assert renewed_by("apply") == 3
        assert cluster.pids() == pids

        # Open connections outlive their certificates, so expiry is often found only after a power cut.
        age_leaves(cluster, 1100)
        crash(cluster, *cluster.members)
        cluster.run("cert", "renew")
        cluster.run("start")
        assert set(states(cluster).values()) == {"serving"}


def test_a_client_gets_private_files_that_open_only_the_client_port(loopback_cluster):
    cluster = created(loopback_cluster("a"))
    (named,), (nameless,) = issued(cluster, "app"), issued(cluster, "gateway", "--no-common-name", "-o", "elsewhere")
    certificates = [pki.read_certificates(Path(client.cert).read_text())[0] for client in (named, nameless)]
    assert [certificate.common_name for certificate in certificates] == ["app", None]
    assert Path(nameless.key) == cluster.folder / "elsewhere/gateway.key"
    assert Path(named.key).stat().st_mode & 0o777 == 0o600
    assert accepted([named, nameless]) == [True, True]

    peer_url = f"https://127.0.0.1:{cluster.setting('a', 'peer_port')}"
    peer_file = cluster.member_folder("a") / "etc/pki/peer.pem"
    peer = named._replace(cert=peer_file, key=peer_file)
    assert accepted(client._replace(url=peer_url) for client in (peer, named, nameless)) == [True, False, False]
    for name in ("etcdward-peer", "../app", "x" * 65):
        cluster.run("cert", "issue", name, expect=2)

    commands = [("cert", "list"), ("cert", "issue", "app"), ("cert", "renew"), ("status",), ("env",), ("plan",)]
    shown = "".join(cluster.run(*command, "--json").output for command in commands) + cluster.run("logs", "a").output
    key_lines = [path.read_text().splitlines()[-2] for path in (*ca_keys(cluster), peer_file, Path(named.key))]
    assert not [secret for secret in ("PRIVATE KEY", *key_lines) if secret in shown]


@pytest.mark.long
def test_the_ca_key_leaves_the_hosts_rotates_elsewhere_and_comes_back(loopback_cluster):
    cluster = created(loopback_cluster("a"))
    vault, first_key = cluster.folder / "vault.pem", ca_keys(cluster)[0].read_text()
    rotate = ("cert", "rotate-ca", "--allow-downtime")

    # The hosts' copy goes only once the other place is seen to hold the same key.
    vault.write_text(Signed("unrelated").key_pem())
    cluster.spec["tls"] = {"ca_key": {"command": "cat vault.pem"}}
    refused = cluster.run("apply", expect=3)
    assert "PRIVATE KEY" not in refused.output
    assert ca_keys(cluster)
    vault.unlink()
    cluster.spec["tls"] = {"ca_key": {"file": "vault.pem"}}
    cluster.run("apply")
    assert (ca_keys(cluster), vault.read_text(), vault.stat().st_mode & 0o777) == ([], first_key, 0o600)

    cluster.run(*rotate)
    cluster.run(*rotate, "--finish")
    assert (ca_keys(cluster), len(pki.read_keys(vault.read_text()))) == ([], 2)

    cluster.spec["tls"] = {"ca_key": {"command": "cat vault.pem"}}
    assert "a new private key" in cluster.run(*rotate, expect=3).stderr
    old, chosen = issued(cluster, "old"), Signed("chosen").key_pem()
    vault.write_text(vault.read_text() + chosen)
    cluster.run(*rotate)
    new = issued(cluster, "new")
    assert any(pki.key_of(ca, chosen) for ca in pki.read_certificates(Path(new[0].ca).read_text()))
    assert (ca_keys(cluster), accepted(old + new)) == ([], [True, True])
    cluster.run(*rotate, "--finish")

    del cluster.spec["tls"]
    place = re.search(r"copy it to (\S+) on a", cluster.run("apply", expect=3).stderr)[1]
    Path(place).write_text(chosen)
    cluster.run("apply")
    assert Path(place).stat().st_mode & 0o777 == 0o600
    assert accepted(issued(cluster, "later")) == [True]

    # A file from before the current CA holds only retired keys, and none of them signs again.
    vault.write_text(first_key)
    cluster.spec["tls"] = {"ca_key": {"file": "vault.pem"}}
    cluster.run(*rotate)
    trusted = pki.read_certificates(Path(issued(cluster, "last")[0].ca).read_text())
    assert [pki.key_of(ca, first_key) for ca in trusted] == [None, None]
