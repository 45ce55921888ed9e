"""A write-ahead log that is kept apart from the rest of the data."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support.changes import created, losing_no_write, run_with_kills
from tests.support.process import Process


def log_of(cluster, name):
    """The folder of the log file that the process has open."""
    held = (os.path.realpath(path) for path in Path(f"/proc/{cluster.pid(name)}/fd").iterdir())
    return Path(next(path for path in held if path.endswith(".wal"))).parent


def assert_logs_in(cluster, place):
    for name in cluster.members:
        assert log_of(cluster, name).parent == cluster.folder / place.format(name=name)
    cluster.run("plan", "--check")


@pytest.mark.long
def test_the_log_moves_under_writes_and_kills_and_stays_apart_through_every_rebuild(loopback_cluster):
    cluster = loopback_cluster("abc")
    cluster.spec["members"]["a"]["wal_dir"] = "fast/a"
    created(cluster)
    first = log_of(cluster, "a")
    assert first.parent == cluster.folder / "fast/a"

    with losing_no_write(cluster):
        cluster.spec["defaults"]["wal_dir"] = "fast/{name}"
        said = run_with_kills(cluster, "apply", at=["restart: copy its write-ahead log"])
        assert "a: restart" not in said
        assert_logs_in(cluster, "fast/{name}")
        cluster.spec["members"]["b"]["data_dir"] = "moved"
        cluster.run("apply", "--replace", "a")
    assert log_of(cluster, "a") != first
    assert [path.resolve() for path in cluster.data_dir("a").glob("member.set-aside-*/wal")] == [first]
    assert list(first.glob("*.wal"))

    cluster.etcdctl("put", "kept", "1")
    cluster.run("backup", "now")
    cluster.etcdctl("put", "kept", "2")
    cluster.run("restore", "latest", "--confirm", "test")
    assert cluster.keys("kept") == {"kept": "1"}
    assert_logs_in(cluster, "fast/{name}")

    cluster.etcdctl("put", "kept", "3", member="a")
    survivor = log_of(cluster, "a")
    cluster.run("stop", "--allow-downtime")
    before = {path: path.read_bytes() for path in survivor.glob("*.wal")}
    for name in "bc":
        shutil.rmtree(cluster.folder / "fast" / name)
    assert "is missing" in Process([cluster.member_folder("b") / "etc/launch"]).wait(78).stderr
    cluster.run("recover", "--confirm", "test")
    assert cluster.keys("kept") == {"kept": "3"}
    assert {path: path.read_bytes() for path in before} == before
    assert_logs_in(cluster, "fast/{name}")

    del cluster.spec["defaults"]["wal_dir"]
    cluster.run("apply")
    assert log_of(cluster, "c") == cluster.data_dir("c") / "member/wal"
    cluster.run("destroy", "--confirm", "test", "--delete-data")
    assert [*cluster.folder.glob("fast/**/*.wal"), *cluster.data_dir("c").rglob("*.wal")] == []
