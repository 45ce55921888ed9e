"""Turning TLS on, and changing the CA, while a client writes."""

import pytest

from tests.support.certificates import (
    EXTERNAL_TLS,
    Signed,
    accepted,
    issued,
    served_fingerprint,
    write_own_certificates,
)
from tests.support.changes import created, kill_at_step, losing_no_write, membership, run_with_kills
from tests.support.writer import Endpoint


@pytest.mark.parametrize("same_port", [True, False], ids=["same port, newest etcd", "other port, oldest etcd"])
@pytest.mark.long_except("oldest")
def test_tls_comes_on_while_plaintext_clients_write(loopback_cluster, mirror, free_port, same_port):
    cluster = loopback_cluster("abc", mirror.newest if same_port else mirror.versions[0])
    cluster.spec["tls"] = {"mode": "off"}
    old = [endpoint.url for endpoint in created(cluster).endpoints()]
    tables = cluster.spec["members"].values()
    for table in tables:
        table["plaintext_port"] = table["client_port"] if same_port else free_port()
    plain = [f"http://127.0.0.1:{table['plaintext_port']}" for table in tables]
    with losing_no_write(cluster, old + plain) as writer:
        cluster.spec["tls"]["mode"] = "auto"
        kills = ["issue certificates", "restart: ", "restart: .*peer-urls", "tell the cluster its peer URL"]
        run_with_kills(cluster, "apply", at=kills if same_port else kills[-1:], between=writer.wait_for_writes)
        assert [member["peerURLs"][0][:6] for member in membership(cluster).values()] == ["https:"] * 3
        assert accepted(cluster.endpoints()) == [True] * 3
        cluster.spec["tls"]["mode"] = "off"
        assert "plaintext_port" in cluster.run("apply", expect=3).stderr
        cluster.spec["tls"]["mode"] = "auto"


def test_old_clients_work_through_an_interrupted_rotation_until_it_is_finished(loopback_cluster):
    cluster = created(loopback_cluster("abc"))
    old = issued(cluster, "old")
    with losing_no_write(cluster, old) as writer:
        stages = ["create a new CA", "store the CA's key", "restart: ", "hand leadership", "issue certificates"]
        output = run_with_kills(cluster, "cert", "rotate-ca", at=stages, between=writer.wait_for_writes)
        assert "--finish" in output
        assert "PRIVATE KEY" not in output
        new = issued(cluster, "new")
        assert accepted(old + new) == [True] * 6
        roles = [row["role"] for row in cluster.json("cert", "list")["certificates"] if not row["member"]]
        assert sorted(roles) == ["ca", "old-ca"]
        assert not cluster.json("cert", "rotate-ca")["changed"]

        writer.use(new)
        stages = ["drop the old CA", "hand leadership"]
        run_with_kills(cluster, "cert", "rotate-ca", "--finish", at=stages, between=writer.wait_for_writes)
        assert accepted(old + new) == [False] * 3 + [True] * 3
        cluster.run("plan", "--check")
    for name in cluster.members:
        assert len(list(cluster.member_folder(name).glob("etc/pki/ca-*.key"))) == 1


@pytest.mark.long
def test_own_certificates_are_renewed_in_place_and_trade_places_with_ours(loopback_cluster):
    cluster = loopback_cluster("abc")
    root = Signed("root", ca=True)
    middle = Signed("middle", root, ca=True)
    (cluster.folder / "ca.pem").write_text(root.pem)
    write_own_certificates(cluster, middle, middle.pem)
    cluster.spec["tls"] = EXTERNAL_TLS
    theirs = created(cluster).endpoints()
    with losing_no_write(cluster) as writer:
        before = cluster.pids()
        write_own_certificates(cluster, middle)
        assert "intermediates" in cluster.run("apply", expect=2).stderr
        leaves = write_own_certificates(cluster, middle, middle.pem)
        assert "PRIVATE KEY" not in cluster.run("plan", "--check", expect=4).output + cluster.run("apply").output
        assert list(map(served_fingerprint, theirs)) == [leaves[name].fingerprint for name in "abc"]
        assert cluster.pids() == before

        # Clients keep their certificates, but have to learn the new CA.
        cluster.spec["tls"] = {"mode": "auto"}
        kill_at_step(cluster, "apply", step="restart: ")
        ours = issued(cluster, "app")
        both = cluster.folder / "app/ca.crt"
        writer.use([Endpoint(url, both, cert, key) for url, _, cert, key in theirs])
        assert "--finish" in cluster.run("apply").stderr
        writer.wait_for_writes()
        writer.use(ours)
        cluster.run("cert", "rotate-ca", "--finish")
        assert accepted([Endpoint(url, both, cert, key) for url, _, cert, key in theirs]) == [False] * 3

        # Our CA stays trusted for as long as the user's file lists it.
        (cluster.folder / "ca.pem").write_text(both.read_text())
        cluster.spec["tls"] = EXTERNAL_TLS
        cluster.run("apply")
        assert list(map(served_fingerprint, ours)) == [leaves[name].fingerprint for name in "abc"]
        assert accepted(theirs) == [True] * 3
    assert not list(cluster.folder.glob("members/*/etc/pki/ca-*.key"))
