"""Each fault is injected into real etcd, is found, and is gone from the findings once it is put right."""

import fcntl
import os
import re
import signal
from contextlib import suppress
from urllib.request import ProxyHandler, build_opener

import msgspec
import pytest

from etcdward import Cluster
from etcdward.spec.file import load_spec
from tests.support.certificates import Signed
from tests.support.doctor import await_checkup, await_findings, by_command
from tests.support.faults import Later, LaterEverywhere, OwnHosts, Relay, shifted_clock, slow_syncs, slowed
from tests.support.waiting import wait_until
from tests.support.watchdog import Watchdog, await_write

MIB = 1 << 20


@pytest.fixture
def hosts(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path / 'hosts'}:{os.environ['PATH']}")
    return OwnHosts(tmp_path / "hosts")


def by_api(cluster, world=None):
    cluster.write_spec()
    return lambda: msgspec.to_builtins(Cluster(load_spec(cluster.spec_path), world=world).doctor())


def gravely(code):
    return lambda checkup: [f["host"] for f in checkup["findings"] if (f["code"], f["severity"]) == (code, "critical")]


def leader_among(cluster, names):
    def leads(name):
        url = f"http://127.0.0.1:{cluster.setting(name, 'metrics_port')}/metrics"
        return b"\netcd_server_is_leader 1" in build_opener(ProxyHandler({})).open(url, timeout=60).read()

    return wait_until(lambda: next(filter(leads, names), None), "a leader", interval=0.3)


def test_a_slow_disk_and_a_wrong_clock_are_found_before_the_cluster_exists(loopback_cluster, hosts):
    cluster = loopback_cluster("abc")
    assert "etcdward doctor" in cluster.run("plan", "--no-diff").stdout
    before, ask = sorted(cluster.folder.rglob("*")), by_api(cluster, hosts)
    assert "does not exist yet" in cluster.run("doctor", expect=(0, 4)).stdout
    await_findings(ask)

    hosts.run_under("b", [*slow_syncs(1.05), "--seccomp-bpf"])
    hosts.run_under("c", shifted_clock("+30"))
    checkup = await_checkup(ask, lambda checkup: gravely("slow-fsync")(checkup) == ["b"])
    assert [found["host"] for found in checkup["findings"] if found["code"] == "clock-skew"] == ["c"]
    assert checkup["exists"] is False
    assert checkup["measurements"][1]["fsync_median_ms"] > 1000
    assert sorted(cluster.folder.rglob("*")) == before

    cluster.spec["members"]["a"]["require_mount"] = str(cluster.folder)
    assert "is not mounted" in await_findings(by_api(cluster), "cannot-create a")["cannot-create a"]["evidence"][0]


def test_faults_of_a_running_cluster_are_each_found_and_no_others(loopback_cluster):
    cluster = loopback_cluster("ab")
    # etcd's peers reach c only through the relay.
    cluster.add_member("c", address="127.0.0.3", listen="127.0.0.1")
    ports = [cluster.setting("c", port) for port in ("peer_port", "client_port")]
    with Relay("127.0.0.3", ports[0]) as relay, Relay("127.0.0.3", ports[1]):
        cluster.run("apply", "--create")
        ask = by_api(cluster)
        with (cluster.member_folder("a") / "etcd.lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            await_findings(by_command(cluster))
        await_checkup(ask, lambda checkup: not checkup["unchecked"])
        for story in (_distance, _certificates_and_drift, _elections, _slow_disk, _rot):
            story(cluster, ask, relay)


def _distance(cluster, ask, relay):
    relay.delay = 0.12
    assert "a to c and back" in " ".join(await_findings(ask, "peer-latency")["peer-latency"]["evidence"])
    relay.delay, relay.closed = 0, True
    await_findings(ask, "peer-unreachable c")
    relay.closed = False
    await_checkup(ask, lambda checkup: not any(found["code"].startswith("peer") for found in checkup["findings"]))


def _certificates_and_drift(cluster, ask, relay):
    for days, code in ((1000, "certificate-expiring"), (1100, "certificate-expired")):
        await_findings(by_api(cluster, LaterEverywhere(days * 86400)), *(f"{code} {name}" for name in "abc"))
    leaf, launcher = (cluster.member_folder("b") / "etc" / name for name in ("pki/peer.pem", "launch"))
    sound, stranger = leaf.read_text(), Signed("b", sans=["10.9.9.9"])
    leaf.write_text(stranger.pem + stranger.key_pem())
    first, found = await_checkup(ask, gravely("certificate-mismatch"))["findings"][:2]
    assert (first["host"], first["code"], first["command"][0]) == ("b", "damaged-files", "apply")
    assert (found["host"], found["code"]) == ("b", "certificate-mismatch")
    assert re.search(r"is for 10.9.9.9, .* not signed by a CA that a trusts", " ".join(found["evidence"]))
    leaf.write_text(sound)

    mode = launcher.stat().st_mode
    launcher.chmod(0o777)
    assert await_findings(ask, "drift")["drift"]["evidence"][0].startswith("b: ")
    launcher.chmod(mode)
    cluster.spec["members"]["a"]["flags"] = {"snapshot-count": 5000}
    assert "snapshot-count" in await_findings(by_api(cluster), "drift a")["drift a"]["message"]
    del cluster.spec["members"]["a"]["flags"]
    cluster.write_spec()


def _elections(cluster, ask, relay):
    def churn():
        return " ".join(found["evidence"][0] for found in ask()["findings"] if found["code"] == "leader-churn")

    def planned():
        logs = "".join((cluster.member_folder(name) / "etcd.log").read_text() for name in "abc")
        return {int(term) + 1 for term in re.findall(r"\[term (\d+)\] received MsgTimeoutNow", logs)}

    ids = {
        member["name"]: f"{member['ID']:x}"
        for member in cluster.etcdctl("member", "list", "-w", "json").json()["members"]
    }

    def hand_over():
        leader = leader_among(cluster, "abc")
        cluster.etcdctl("move-leader", ids["b" if leader == "a" else "a"], member=leader, expect=None)
        return len(planned()) >= 4

    def depose():
        leader = leader_among(cluster, "abc")
        cluster.kill(leader, signal.SIGSTOP)
        leader_among(cluster, "abc".replace(leader, ""))
        cluster.kill(leader, signal.SIGCONT)
        return churn()

    wait_until(hand_over, "four handovers")
    terms = re.findall(r"\d+", wait_until(depose, "churn", timeout=300).partition("terms")[2])
    assert len(terms) >= 4
    assert planned().isdisjoint(map(int, terms))


def _slow_disk(cluster, ask, relay):
    slow = "b" if leader_among(cluster, "abc") == "a" else "a"

    def after_a_write():
        cluster.etcdctl("put", "key", "value", "--command-timeout=1s", member="c", expect=None)
        return ask()

    with slowed(cluster.pid(slow), 1.05):
        await_checkup(after_a_write, lambda checkup: gravely("slow-fsync")(checkup) == [slow])
    with slowed(cluster.pid(slow), 600):
        await_checkup(after_a_write, lambda checkup: gravely("disk-stalled")(checkup) == [slow])


def _rot(cluster, ask, relay):
    await_write(cluster)
    cluster.etcdctl("put", "precious", "the true value")

    def after_rot():
        # The database is memory-mapped and has no checksums; etcd writes the value there a moment after the put.
        with (cluster.data_dir("c") / "member/snap/db").open("r+b", buffering=0) as database:
            for found in re.finditer(b"the true value", database.read()):
                database.seek(found.start())
                database.write(b"THE")
        return ask()

    found = await_checkup(after_rot, gravely("hash-mismatch"))["findings"][0]
    assert (found["host"], found["remedy"]) == ("c", "Rebuild it from the others: etcdward apply --replace c")


def test_a_neglected_member_is_diagnosed_on_its_way_to_a_full_quota(loopback_cluster):
    cluster = loopback_cluster("a")
    cluster.spec |= {"tls": {"mode": "off"}, "watchdog": {"enabled": True}, "backup": {"every": "1h"}}
    cluster.spec["etcd"]["flags"] = {"quota-backend-bytes": 128 * MIB, "auto-compaction-retention": "0"}
    cluster.spec["etcd"]["flags"]["max-request-bytes"] = 2 * MIB
    cluster.run("apply", "--create")
    ask = by_api(cluster)
    await_findings(ask, "no-compaction")
    assert "no-compaction" not in cluster.run("doctor", "--ignore", " No-Compaction", expect=(0, 4)).stdout
    assert "no finding 'slow'" in cluster.run("doctor", "--ignore", "slow", expect=2).stderr
    overdue = await_findings(by_api(cluster, Later(3 * 3600)), "backup", "no-compaction")["backup"]
    assert "backup is overdue" in overdue["message"]

    watchdog = Watchdog(cluster, "a").pid()
    os.kill(watchdog, signal.SIGSTOP)

    def put(size=1_900_000):
        return cluster.etcdctl("put", "big", "--command-timeout=60s", input=b"x" * size, expect=None)

    # A write can add several times its size, depending on when etcd commits. So the last ones are small.
    while (size := cluster.etcdctl("endpoint", "status", "-w", "json").json()[0]["Status"]["dbSize"]) < 110 * MIB:
        assert put(1_900_000 if size < 95 * MIB else 500_000).returncode == 0
    await_findings(ask, "quota a", "no-compaction", "watchdog a")
    with suppress(ProcessLookupError):
        os.kill(watchdog, signal.SIGCONT)
    wait_until(lambda: "space exceeded" in put().stderr, "the quota")
    await_findings(ask, "no-space", "no-compaction")

    revision = cluster.etcdctl("get", "none", "-w", "json").json()["header"]["revision"]
    cluster.etcdctl("compact", "--physical", "--command-timeout=60s", revision)

    def after_a_commit():
        # etcd counts freed pages only at later commits.
        cluster.etcdctl("alarm", "disarm")
        cluster.etcdctl("put", "small", "value", expect=None)
        # The file may have stopped just short of the quota, where only a large write brings the alarm back.
        put()
        return ask()

    await_findings(after_a_commit, "no-space", "fragmented")
    cluster.run("defrag", "--allow-downtime")
    await_findings(ask)
    cluster.run("stop", "--allow-downtime")
    assert list(await_findings(ask, "no-quorum", "member-down a")) == ["no-quorum", "member-down a"]
