"""Shutting one client out, on members that are there, away, new and restored; and going on without a dead host."""

import shutil

import pytest

from etcdward import Cluster, EtcdwardError, RefusedError
from etcdward.core.x509 import pki
from tests.support.certificates import accepted, issued
from tests.support.changes import crash, created, losing_no_write
from tests.support.faults import OwnHosts
from tests.support.writer_process import connect


def test_a_revoked_client_is_shut_out_everywhere_and_for_good(loopback_cluster, tmp_path, monkeypatch):
    cluster = loopback_cluster("abc")
    cluster.spec["backup"] = {
        "enabled": False,
        "to": str(tmp_path / "far"),
        "passphrase": {"command": "echo open sesame"},
    }
    leaked, later, honest = (
        issued(created(cluster) if name == "leaked" else cluster, name) for name in ("leaked", "later", "honest")
    )
    cluster.client_settings()
    rows = cluster.json("cert", "list")["issued"]
    assert sorted(row["issued_to"] for row in rows if row["role"] == "issued") == ["honest", "later", "leaked"]
    assert [row["issued_to"] == row["issued_by"] for row in rows if row["role"] == "env"] == [True]
    assert "is known" in cluster.run("cert", "revoke", "nobody", expect=3).stderr
    own = pki.serial_of((cluster.member_folder("b") / "etc/pki/peer.pem").read_text())
    refused = cluster.run("cert", "revoke", own, expect=3).stderr
    assert "the member's own" in refused and "nobody is shut out" in refused

    held = connect(*leaked[0])
    held.request("GET", "/version")
    assert held.getresponse().read()
    with losing_no_write(cluster, honest):
        cluster.run("cert", "revoke", "leaked")
    with pytest.raises(OSError):
        held.request("GET", "/version")
        held.getresponse()
    assert accepted(leaked + later) == [False] * 3 + [True] * 3

    hosts = OwnHosts(tmp_path / "hosts")
    monkeypatch.setenv("PATH", f"{hosts.folder}:{cluster.environment['PATH']}")
    monkeypatch.setenv("XDG_STATE_HOME", cluster.environment["XDG_STATE_HOME"])
    crash(cluster, "c")
    hosts.refuse("c")
    with pytest.raises(EtcdwardError, match="would stop the cluster"):
        Cluster(Cluster.load(cluster.spec_path).spec, world=hosts).revoke_certificate("later", without=["c"])
    assert accepted(later[:2]) == [False] * 2
    cluster.spec["auth"] = {"enabled": False, "users": {"app": {}}}
    cluster.write_spec()
    with pytest.raises(RefusedError, match="--without c"):
        Cluster(Cluster.load(cluster.spec_path).spec, world=hosts).apply()
    with pytest.raises(RefusedError, match="must be restarted"):
        Cluster(Cluster.load(cluster.spec_path).spec, world=hosts).apply(without=["c"])
    assert cluster.etcdctl("user", "list", member="a").stdout == "app\n"
    cluster.run("start", "c")
    assert accepted([later[2], honest[2]]) == [False, True]

    cluster.run("backup", "now")
    cluster.run("stop", "--allow-downtime")
    shutil.rmtree(cluster.folder / "members")
    for name in "bc":
        cluster.drop_member(name)
    cluster.run("restore", "latest", "--confirm", "test")
    cluster.add_member("d")
    cluster.run("apply")
    urls = [cluster.endpoint(name).url for name in "ad"]
    clients = [client[0]._replace(url=url) for client in (leaked, later, honest) for url in urls]
    assert accepted(clients) == [False] * 4 + [True] * 2
