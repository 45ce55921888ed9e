"""A change that makes etcd exit only later is undone: by the run that sees it, or else by the watchdogs."""

import re

import pytest

from tests.support.changes import crash, created, losing_no_write, patch_pair, restarts, running_versions
from tests.support.late_deaths import command_of, dying
from tests.support.waiting import wait_until
from tests.support.watchdog import Watchdog, await_write, turn_on

TUNED = "--snapshot-count=5000"


def tuned(cluster):
    return [name for name in cluster.members if TUNED in command_of(cluster, name)]


def test_watchdogs_take_back_a_release_that_keeps_dying_and_only_a_retry_brings_it_back(loopback_cluster, mirror):
    low, high = patch_pair(mirror)
    cluster = created(turn_on(loopback_cluster("abc", low), hang_seconds=8))
    cluster.etcdctl("put", "kept", "yes")
    cluster.spec["etcd"]["version"] = high
    assert "goes back to its earlier settings by itself" in cluster.run("apply").stderr
    assert all(member["probation_until"] for member in cluster.await_status()["members"])
    with dying(cluster, f"etcd-v{high}-", seconds=2):
        for name in "abc":
            wait_until(lambda name=name: "went-back" in dict(Watchdog(cluster, name).events()), f"{name} to go back")
    await_write(cluster)
    assert running_versions(cluster) == [low] * 3
    assert cluster.keys("kept") == {"kept": "yes"}

    status = cluster.await_status(lambda now: [found["code"] for found in now["findings"]] == ["went-back"])
    assert status["findings"][0]["command"] is None
    assert re.search(r"\[ *\d+ ms\] a: start\n", cluster.run("restart", "a", "--verbose").stderr)
    assert "--retry" in cluster.run("apply", expect=3).stderr
    assert running_versions(cluster) == [low] * 3
    cluster.spec["etcd"]["version"] = low
    assert cluster.await_status()
    cluster.spec["etcd"]["version"] = high
    cluster.run("apply", "--retry")
    assert running_versions(cluster) == [high] * 3
    assert cluster.await_status()


@pytest.mark.long
def test_a_run_stops_at_an_exit_and_undoes_its_change(loopback_cluster):
    cluster = created(loopback_cluster("abc"))
    cluster.spec["etcd"]["flags"] = {"snapshot-count": 5000}
    cluster.spec["rollout"]["soak"] = "10m"
    assert [step["action"] for step in cluster.json("plan")["steps"] if step["action"] != "check-settings"][:3] == [
        "restart-member",
        "soak",
        "restart-member",
    ]
    with losing_no_write(cluster):
        for victim in ("the changed member", "another member"):
            run = cluster.spawn("apply")
            changed = re.search(r"(\w) to stay up .*: \d+ s left", run.wait_for(r"\d+ s left").stderr)[1]
            assert tuned(cluster) == [changed]
            others = [name for name in "abc" if name != changed]
            untouched = cluster.pid(others[1])
            crash(cluster, changed if victim == "the changed member" else others[0])
            assert "Every member has the settings that it had before" in run.wait(1).stderr
            assert (tuned(cluster), cluster.pid(others[1])) == ([], untouched)
            assert all(cluster.pids().values())

        cluster.spec["rollout"]["soak"] = "2s"
        assert len(restarts(cluster.run("apply"))) == 3
        assert tuned(cluster) == ["a", "b", "c"]

    # With no watchdog they stay down. The corrected spec must not start them as they were.
    crash(cluster, *"abc")
    del cluster.spec["etcd"]["flags"]
    with dying(cluster, TUNED, seconds=0) as deaths:
        cluster.run("apply")
    assert (deaths, tuned(cluster)) == ([], [])
    await_write(cluster)
