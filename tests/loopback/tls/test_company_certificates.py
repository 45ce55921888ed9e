"""Certificates from a company's CA: kept on the hosts by another program, or good only for serving."""

import shutil

import pytest

from tests.support.certificates import (
    CLIENT,
    EXTERNAL_TLS,
    SERVER,
    Signed,
    served_fingerprint,
    write_own_certificates,
)
from tests.support.changes import created, kill_at_step, restarts
from tests.support.writer import Endpoint

ON_HOSTS = {
    "mode": "external",
    "files_on": "hosts",
    "ca": "host/ca.pem",
    "cert": "host/{name}.pem",
    "key": "host/{name}.key",
}


def renew(folder, name, issuer, **options):
    leaf = Signed(name, issuer, sans=["127.0.0.1"], **options)
    (folder / f"{name}.pem").write_text(leaf.pem)
    (folder / f"{name}.key").write_text(leaf.key_pem())
    return leaf


def as_client(cluster, issuer, trusted=""):
    renew(cluster.folder, "app", issuer, uses=[CLIENT])
    (cluster.folder / "app-ca.pem").write_text(issuer.pem + trusted)
    files = [str(cluster.folder / name) for name in ("app-ca.pem", "app.pem", "app.key")]
    return [Endpoint(f"https://127.0.0.1:{cluster.setting(name, 'client_port')}", *files) for name in cluster.members]


def findings(cluster):
    """The first of each code on each host."""
    return {(found["code"], found["host"]): found for found in cluster.json("status", expect=4)["findings"][::-1]}


@pytest.mark.long
def test_members_move_to_files_that_another_program_keeps_and_back(loopback_cluster):
    cluster, company = created(loopback_cluster("abc")), Signed("company", ca=True)
    cluster.etcdctl("put", "kept", "yes")
    host = cluster.folder / "host"
    host.mkdir()
    (host / "ca.pem").write_text(company.pem)
    leaves = [renew(host, name, company) for name in "abc"]
    cluster.spec["tls"] = ON_HOSTS
    kill_at_step(cluster, "apply", step="restart: cert-file")
    assert "read_secret" not in cluster.run("apply", "--verbose").stderr
    clients = as_client(cluster, company)
    assert list(map(served_fingerprint, clients)) == [leaf.fingerprint for leaf in leaves]
    assert [path.name[:6] for path in (cluster.member_folder("a") / "etc/pki").iterdir()] == ["trust-"]
    cluster.run("backup", "now")

    soon = renew(host, "a", company, days=(-90, 5))
    assert served_fingerprint(clients[0]) == soon.fingerprint
    assert "program that keeps them" in findings(cluster)["certificate-expiring", "a"]["remedy"]
    renew(host, "a", company)
    (host / "b.key").write_text(soon.key_pem())
    assert "does not hold the key" in findings(cluster)["certificate-mismatch", "b"]["evidence"][0]
    assert "on b, " in cluster.run("apply", expect=2).stderr
    renew(host, "b", company)
    cluster.await_status()
    assert not cluster.json("apply")["changed"]

    cluster.spec["tls"] = {"mode": "auto"}
    cluster.run("apply")
    shutil.rmtree(host)
    assert cluster.keys() == {"kept": "yes"}
    cluster.await_status()


@pytest.mark.long
def test_a_certificate_that_only_serves_works_with_a_client_certificate_beside_it(loopback_cluster):
    cluster, company = loopback_cluster("abc"), Signed("company", ca=True)
    (cluster.folder / "ca.pem").write_text(company.pem)
    write_own_certificates(cluster, company)
    cluster.spec["tls"] = EXTERNAL_TLS
    created(cluster)

    leaves = [renew(cluster.folder, name, company, uses=[SERVER]) for name in "abc"]
    assert "tls.client_cert" in cluster.run("apply", expect=2).stderr
    cluster.spec["tls"] = EXTERNAL_TLS | {"client_cert": "admin.pem", "client_key": "admin.key"}
    # It writes through the JSON gateway, which dials etcd with the client certificate.
    with cluster.writer() as writer:
        assert sorted(restarts(cluster.run("apply"))) == ["a", "b", "c"]
        cluster.run("restart", "a")
        writer.wait_for_writes()
    writer.assert_on_every_member(cluster)
    assert list(map(served_fingerprint, cluster.endpoints())) == [leaf.fingerprint for leaf in leaves]
    cluster.await_status()

    write_own_certificates(cluster, company)
    cluster.spec["tls"] = EXTERNAL_TLS
    cluster.run("apply")
    assert not (cluster.member_folder("a") / "etc/pki/client.pem").exists()


def test_a_colleague_without_keys_and_passwords_can_look_and_is_told_what_was_not_compared(loopback_cluster):
    cluster, company = loopback_cluster("a"), Signed("company", ca=True)
    (cluster.folder / "ca.pem").write_text(company.pem)
    write_own_certificates(cluster, company)
    cluster.spec["tls"] = EXTERNAL_TLS
    cluster.spec["auth"] = {"users": {"app": {"roles": ["root"], "password": {"env": "APP_PASSWORD"}}}}
    cluster.run("apply", "--create", env={"APP_PASSWORD": "a-long-password"})

    for lost in (["a.key", "admin.key"], ["a.pem", "admin.pem", "ca.pem"]):
        for name in lost:
            (cluster.folder / name).unlink()
        plan = cluster.json("plan", "--check")
        assert ["a.key" in gap or "ca.pem" in gap for gap in plan["not_compared"]] == [False, True]
        assert "APP_PASSWORD is not set" in plan["not_compared"][0]
        assert "could not all be compared" in cluster.run("status").stdout
    assert "the password of the user app" in cluster.run("doctor", expect=(0, 4)).stdout
    cluster.spec["auth"]["roles"] = {"readers": {"read": ["/app/"]}}
    assert "add the role readers" in cluster.run("plan").stdout
    cluster.run("apply", expect=2)
