"""After something has happened behind etcdward's back, `status` is true and its advice works."""

import os
import re
import time
from random import Random

import pytest

from tests.support.certificates import EXTERNAL_TLS, Signed, write_own_certificates
from tests.support.changes import crash, created, followers, kill_at_step, reach_the_quota
from tests.support.disturbances import DISTURBANCES, age_leaves, ca_keys, damage_log, raise_false_alarm
from tests.support.judge import Judge
from tests.support.waiting import wait_until
from tests.support.watchdog import Watchdog, turn_on

# More pairs, or others: ETCDWARD_TEST_PAIRS=100:140
PAIRS = range(*map(int, os.environ.get("ETCDWARD_TEST_PAIRS", "0:3").split(":")))


def headline(cluster):
    return cluster.run("status", expect=4).stdout.splitlines()[0]


def test_each_fault_of_one_host_comes_first_and_is_put_right(loopback_cluster):
    cluster = created(loopback_cluster("abc"))
    judge, keys = Judge(cluster), [path.read_text() for path in ca_keys(cluster)]
    for disturbance in DISTURBANCES.values():
        by_hand = disturbance.strike(cluster, "b")
        assert judge.follow(disturbance.code, *filter(None, [by_hand]))["findings"][0]["host"] == "b"
    for name in "ab":
        DISTURBANCES["empty-ca-key"].strike(cluster, name)
    judge.follow("damaged-files")
    assert [path.read_text() for path in ca_keys(cluster)] == keys

    DISTURBANCES["empty-record"].strike(cluster, "a")
    cluster.run("can-stop", "b")
    cluster.run("backup", "now")
    assert "damaged-files" in cluster.run("doctor", expect=4).stdout


@pytest.mark.long
def test_seeded_pairs_of_faults_are_put_right(loopback_cluster):
    cluster = created(loopback_cluster("abc"))
    judge = Judge(cluster, repairs=True)
    for rng in map(Random, PAIRS):
        names = rng.sample(list(DISTURBANCES), 2)
        print(f"disturbances: {names}")
        by_hand = [DISTURBANCES[name].strike(cluster, rng.choice("abc")) for name in names]
        judge.follow(None, *filter(None, by_hand))


@pytest.mark.long
def test_faults_of_the_whole_cluster_are_headed_down_with_one_way_on(loopback_cluster):
    cluster = loopback_cluster("abc")
    cluster.spec["etcd"]["flags"] = {"quota-backend-bytes": 8 << 20}
    judge = Judge(created(cluster))

    age_leaves(cluster, 800)
    judge.follow("certificate-expiring")
    age_leaves(cluster, 1100)
    assert "DOWN" in headline(cluster)
    judge.follow("certificate-expired")

    crash(cluster, "b", "c")
    assert "DOWN" in headline(cluster)
    assert "--replace" not in str(judge.follow("no-quorum"))

    raise_false_alarm(cluster, "a")
    evidence = judge.follow("corruption-alarm")["findings"][0]["evidence"]
    assert len({line.partition(": ")[2] for line in evidence}) == 1 < len(evidence)

    reach_the_quota(cluster, 1 << 20)
    assert "DOWN" in headline(cluster)
    judge.follow("no-space")

    for name in "bc":
        DISTURBANCES["wiped"].strike(cluster, name)
    judge.acknowledged.clear()
    judge.follow("no-quorum", judge.accepting("recover"))


@pytest.mark.long
def test_a_member_that_keeps_exiting_is_not_healthy_between_its_exits(loopback_cluster):
    cluster = created(turn_on(loopback_cluster("abc"), hang_seconds=8))
    judge, victim = Judge(cluster), followers(cluster)[0]
    watchdog = Watchdog(cluster, victim)
    for _ in range(3):
        watchdog.await_state("well")
        time.sleep(3)
        old = cluster.pid(victim)
        cluster.kill(victim)
        watchdog.await_new_etcd(old)
    (found,) = judge.await_first("keeps-exiting")["findings"]
    assert (found["host"], found["command"]) == (victim, None)
    assert "keeps-exiting" in [event for event, _ in watchdog.events()]
    cluster.await_status()

    damage_log(cluster, victim)
    cluster.kill(victim)
    found = judge.follow("keeps-exiting")["findings"][0]
    assert re.search("(?i)crc mismatch|wal", " ".join(found["evidence"]))

    os.kill(watchdog.pid(), 9)
    judge.follow("watchdog")


def test_an_unfinished_restore_comes_first_and_stops_nobody(loopback_cluster):
    cluster = created(turn_on(loopback_cluster("abc"), hang_seconds=8))
    judge, pids = Judge(cluster), cluster.pids()
    cluster.run("backup", "now")
    killed = cluster.spawn("restore", "latest", "--confirm", "test")
    killed.wait_for(r"^\S+: record that a restore is under way")
    killed.kill()
    wait_until(lambda: judge.status()["healthy"] or judge.status()["findings"][0]["code"] == "unfinished", "its end")
    if cluster.pids() == pids:
        Watchdog(cluster, "a").let_watch(10)
        assert cluster.pids() == pids
    kill_at_step(cluster, "restore", "latest", "--confirm", "test", step="put the new data in place")
    judge.forget_writes()
    judge.follow("unfinished")
    assert "replaced" not in [event for name in "abc" for event, _ in Watchdog(cluster, name).events()]


def test_what_could_not_be_compared_or_read_is_said(loopback_cluster):
    cluster = loopback_cluster("a")
    root = Signed("root", ca=True)
    (cluster.folder / "ca.pem").write_text(root.pem)
    write_own_certificates(cluster, root)
    log = cluster.folder / "no/such/folder/etcd.log"
    cluster.spec |= {"tls": EXTERNAL_TLS, "backup": {"to": "not-mounted", "every": "1d"}}
    cluster.spec["etcd"]["flags"] = {"log-outputs": str(log)}
    created(cluster)
    assert "ready to serve client requests" in log.read_text()
    assert "ready to serve client requests" in cluster.run("logs", "a", "--lines", "500").stdout

    older, newer = (cluster.json("backup", "now")["manifest"]["id"] for _ in range(2))
    status = cluster.await_status()
    assert status["backups"]["off_host"] is None
    assert "on the host's own disk" in " ".join(status["warnings"])
    assert list(cluster.folder.glob(f"not-mounted/test/{newer}.db"))
    manifests = list(cluster.folder.rglob(f"{newer}.json"))
    sound = manifests[0].read_text()
    for text, problem in ((sound[:40], "damaged"), (re.sub(r'"format": ?1', '"format": 3', sound), "too new")):
        for manifest in manifests:
            manifest.write_text(text)
        assert re.search(f"{newer}.*{problem}", cluster.run("backup", "list").output)
        fetched = cluster.run("backup", "fetch", "latest")
        assert re.search(f"{newer} is newer, but was passed over: .*{problem}", fetched.stderr)
        (cluster.folder / f"{older}.db").unlink()

    for path in (*cluster.folder.glob("*.pem"), *cluster.folder.glob("*.key")):
        path.unlink()
    assert "could not all be compared" in " ".join(cluster.await_status()["warnings"])
    assert str(cluster.spec_path) in cluster.run("status", "-f", "other.toml").stderr
