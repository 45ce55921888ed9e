"""Founding a cluster, and never founding one by mistake."""

import json
import os
import shutil
import signal
import socket
import ssl
from datetime import UTC, datetime
from http.client import HTTPException, HTTPSConnection

import pytest

from tests.support.mirror import load_mirror
from tests.support.process import Process


def https(cluster, port, path, body=None, with_certificate=True):
    settings = cluster.client_settings()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if with_certificate:
        context.load_cert_chain(settings["ETCDCTL_CERT"], settings["ETCDCTL_KEY"])
    # What matters here is whom the server lets in.
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    connection = HTTPSConnection("127.0.0.1", cluster.setting("a", port), context=context, timeout=30)
    connection.request("POST" if body else "GET", path, body and json.dumps(body))
    return json.load(connection.getresponse())


def contents(folder):
    return {path: (path.stat().st_size, path.stat().st_ctime_ns) for path in folder.rglob("*")}


@pytest.mark.parametrize("version", load_mirror().newest_of_each_line)
def test_a_new_cluster_has_its_quota_a_gateway_and_a_closed_peer_port(loopback_cluster, version):
    cluster = loopback_cluster("a", version)
    cluster.spec["etcd"]["flags"] = {"quota-backend-bytes": 123456789}
    stray = {"ETCD_QUOTA_BACKEND_BYTES": "1", "ETCD_CONFIG_FILE": "/wrong", "HTTPS_PROXY": "http://127.0.0.1:1"}
    cluster.run("apply", "--create", env=stray)
    member = cluster.await_status()["members"][0]
    assert (member["version"], member["quota"], member["role"]) == (version, 123456789, "leader")

    https(cluster, "client_port", "/v3/kv/put", {"key": "a2V5", "value": "dmFsdWU="})
    assert cluster.keys() == {"key": "value"}
    with pytest.raises((OSError, HTTPException)):
        https(cluster, "client_port", "/version", with_certificate=False)
    with pytest.raises((OSError, HTTPException)):
        https(cluster, "peer_port", "/members")


def test_a_create_killed_at_any_step_is_finished_by_the_next(loopback_cluster):
    cluster = loopback_cluster("abc")
    for step in ("record the host", "install etcd", "create the cluster's CA", "issue cert", "start etcd"):
        cluster.spawn("apply", "--create").kill_at(rf"^\w: {step}")
    cluster.run("apply", "--create")
    cluster.etcdctl("put", "key", "one cluster", member="a")
    for name in "bc":
        assert cluster.etcdctl("get", "key", "--print-value-only", member=name).stdout == "one cluster\n"
    cluster.run("plan", "--check")


def test_of_two_runs_one_is_refused_with_the_holders_name(loopback_cluster):
    cluster = loopback_cluster("a")
    first = cluster.spawn("apply", "--create").wait_for("^Plan for")
    os.kill(first.pid, signal.SIGSTOP)
    refusal = cluster.run("apply", "--create", expect=3).stderr
    cluster.run("plan")
    os.kill(first.pid, signal.SIGCONT)
    assert "another run holds the lock: `etcdward apply` by " in refusal
    assert f"pid {first.pid}" in refusal
    first.wait()


def test_founders_start_together_and_slow_ones_are_left_running(loopback_cluster):
    cluster = loopback_cluster("abc")
    cluster.spec["etcd"]["flags"] = {"election-timeout": 50000, "initial-election-tick-advance": False}
    failure = cluster.run("apply", "--create", "--timeout", "2", expect=1).stderr
    assert "gave up after 2 s" in failure
    assert "it sees no leader" in failure
    assert failure.count("\na: start etcd") == 1
    assert all(cluster.pids().values())


@pytest.mark.parametrize("version", load_mirror().newest_of_each_line)
def test_a_failed_start_quotes_the_log_and_can_be_corrected(loopback_cluster, version):
    cluster = loopback_cluster("a", version)
    # etcd finds this out after it has made its log, and before it has written the membership there.
    cluster.spec["etcd"]["flags"] = {"auth-token": "nonsense"}
    error = cluster.json("apply", "--create", expect=1)["error"]
    assert any("invalid auth options" in line for line in error["evidence"])
    cluster.spec["etcd"]["flags"] = {"snapshot-count": "many"}
    assert 'invalid value "many"' in cluster.run("apply", "--create", expect=3).stderr
    cluster.spec["etcd"]["flags"] = {}
    cluster.run("apply", "--create")


def test_every_failed_check_is_reported_at_once(loopback_cluster):
    cluster = loopback_cluster("ab")
    cluster.spec["members"]["b"].update(data_dir="volume/data", require_mount="volume")
    with socket.create_server(("127.0.0.1", cluster.setting("a", "peer_port"))):
        evidence = cluster.json("apply", "--create", expect=3)["error"]["evidence"]
    assert evidence[0].startswith(f"a: port {cluster.setting('a', 'peer_port')} is held by ")
    assert evidence[1:] == [f"b: {cluster.folder}/volume is not mounted"]


@pytest.mark.parametrize("version", load_mirror().newest_of_each_line)
@pytest.mark.long_except("3.5")
def test_empty_or_foreign_data_is_never_taken_for_the_members_own(loopback_cluster, version):
    cluster, stranger = loopback_cluster("abc", version), loopback_cluster("c", version)
    for each in (cluster, stranger):
        each.run("apply", "--create")
    ids = [each.await_status()["cluster_id"] for each in (cluster, stranger)]
    cluster.etcdctl("put", "kept", "yes")
    for each in (cluster, stranger):
        each.run("stop", "--allow-downtime")
    saved = cluster.folder / "saved"
    cluster.data_dir("b").rename(saved)
    shutil.rmtree(cluster.data_dir("c"))

    survivor = contents(cluster.data_dir("a"))
    assert "its data is gone" in cluster.run("apply", "--create", expect=3).stderr
    assert contents(cluster.data_dir("a")) == survivor
    by_hand = Process([cluster.member_folder("c") / "etc/launch"]).wait(78)
    assert "etcdward apply --replace c" in by_hand.stderr
    assert not cluster.data_dir("c").exists()

    saved.rename(cluster.data_dir("b"))
    stranger.data_dir("c").rename(cluster.data_dir("c"))
    foreign = contents(cluster.data_dir("c"))
    refusal = cluster.run("apply", expect=3).stderr
    assert all(cluster_id in refusal for cluster_id in ids)
    assert contents(cluster.data_dir("c")) == foreign

    cluster.run("apply", "--replace", "c")
    assert cluster.keys(member="c") == {"kept": "yes"}
    assert len(list(cluster.data_dir("c").glob("member.set-aside-*/snap/db"))) == 1


def test_the_users_own_files_beside_our_certificates_are_never_removed(loopback_cluster):
    cluster = loopback_cluster("a")
    pki = cluster.member_folder("a") / "etc/pki"
    pki.mkdir(parents=True)
    for name in ("ca-key.pem", "trust-me.crt", "server.pem"):
        (pki / name).write_text("theirs")
    assert "server.pem belongs to another" in cluster.run("apply", "--create", expect=3).stderr
    (pki / "server.pem").unlink()
    cluster.run("apply", "--create")

    (member,) = cluster.await_status()["members"]
    assert member["lag"] == 0
    lifetime = datetime.fromisoformat(member["certificate_expires"]) - datetime.now(UTC)
    assert round(lifetime.days / 365) == 3

    cluster.run("destroy", "--confirm", "test")
    assert sorted(path.name for path in pki.iterdir()) == ["ca-key.pem", "trust-me.crt"]
