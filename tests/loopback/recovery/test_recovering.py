"""`recover`, after a quorum is lost for good."""

import shutil
import signal

import pytest

from tests.support.changes import crash
from tests.support.waiting import wait_until

RECOVER = ("recover", "--confirm", "test")


def test_recovery_takes_the_most_advanced_readable_copy_and_returns_to_full_size(loopback_cluster):
    cluster = loopback_cluster("abcde")
    cluster.run("apply", "--create")
    old_id = cluster.await_status()["cluster_id"]
    cluster.etcdctl("put", "early", "1")
    assert "has a quorum" in cluster.run(*RECOVER, expect=3).stderr
    cluster.run("stop", "a")
    cluster.etcdctl("put", "late", "2", member="b")
    cluster.run("stop", "--allow-downtime")

    refusal = cluster.run(*RECOVER, expect=3).stderr
    assert "are a quorum" in refusal
    assert "etcdward apply" in refusal
    assert not list(cluster.folder.glob("members/*/data/member.*")), "a refusal leaves nothing behind"

    # Two are damaged as by a power cut, and one is gone. Of the two that are sound, a is behind.
    for name in "cd":
        next(cluster.data_dir(name).glob("member/wal/*.wal")).write_bytes(b"\xff" * 4096)
    shutil.rmtree(cluster.data_dir("e"))
    cluster.spawn(*RECOVER).kill_at("put the new data in place")
    assert "recovery" in cluster.run("apply", expect=3).stderr
    result = cluster.json(*RECOVER)

    status = cluster.await_status()
    assert status["cluster_id"] != old_id
    assert status["failures_tolerated"] == 2
    for name in cluster.members:
        assert cluster.keys(member=name) == {"early": "1", "late": "2"}
    assert [step["action"] for step in result["steps"]].count("promote-learner") == 4
    assert any("the same keys at revision" in note for note in result["notes"])
    for name in "abcd":
        assert list(cluster.data_dir(name).glob("member.set-aside-*/wal/*.wal")), "the originals are kept"
    for saved in cluster.folder.glob("members/*/etc/*"):
        assert saved.is_dir() or "force-new-cluster" not in saved.read_text()
    cluster.run("plan", "--check")


def test_recovery_states_the_loss_before_it_asks(loopback_cluster, mirror):
    cluster = loopback_cluster("abc", mirror.versions[0])
    cluster.run("apply", "--create")
    cluster.etcdctl("put", "kept", "1")
    wait_until(lambda: cluster.keys(member="a"), "the key to reach a")
    crash(cluster, "b", "c")
    for name in "bc":
        shutil.rmtree(cluster.data_dir(name))
    survivor = cluster.pid("a")

    asked = cluster.run(*RECOVER, yes=False, expect=2).stderr
    assert "rebuilt from a" in asked
    assert "that only b or c knew to be committed will be lost" in asked
    assert cluster.pid("a") == survivor

    cluster.run(*RECOVER)
    assert cluster.keys(member="c") == {"kept": "1"}
    assert cluster.await_status()["failures_tolerated"] == 1


@pytest.mark.long
def test_recovery_follows_a_move_of_every_member(loopback_cluster):
    cluster = loopback_cluster("abc")
    cluster.run("apply", "--create")
    cluster.etcdctl("put", "kept", "1")
    for name in cluster.members:
        cluster.kill(name, signal.SIGTERM)
    wait_until(lambda: not any(cluster.pids().values()), "the members to end")
    for number, name in enumerate(cluster.members, 2):
        cluster.spec["members"][name]["address"] = f"127.0.0.{number}"

    assert "Every voter was read" in cluster.run(*RECOVER).stderr
    peers = [member["peerURLs"][0] for member in cluster.etcdctl("member", "list", "-w", "json").json()["members"]]
    assert sorted(url.split(":")[1] for url in peers) == ["//127.0.0.2", "//127.0.0.3", "//127.0.0.4"]
    assert cluster.keys(member="b") == {"kept": "1"}
