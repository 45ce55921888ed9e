"""Today's etcdward takes care of a cluster that a past release made."""

import json
import sys

import pytest

from tests.support.released import RELEASES, running_release
from tests.support.watchdog import Watchdog


def as_app(cluster, files, *arguments, expect=0):
    """etcdctl with nothing but the files that the release issued."""
    options = [f"--{flag}={files[key]}" for flag, key in (("cacert", "ca"), ("cert", "cert"), ("key", "key"))]
    options += [f"--endpoints={','.join(files['endpoints'])}", "--dial-timeout=30s", "--command-timeout=30s"]
    return cluster.lab.run(cluster.mirror.programs() / "etcdctl", *options, *arguments, expect=expect)


@pytest.mark.parametrize("release", RELEASES)
def test_etcd_runs_on_and_the_old_backup_restores(lab_cluster, release):
    cluster = lab_cluster("abc")
    cluster.spec["watchdog"] = {"enabled": True}
    cluster.spec["backup"] = {"enabled": True}
    cluster.spec["auth"] = {"roles": {"app": {"readwrite": ["/app/"]}}, "users": {"app": {"roles": ["app"]}}}
    with running_release(cluster, release) as source:
        imported = cluster.started([sys.executable, "-c", "import etcdward; print(etcdward.__file__)"]).wait()
        assert imported.stdout.startswith(str(source))
        cluster.run("apply", "--create")
        files = cluster.json("cert", "issue", "app", "--out", cluster.folder / "app")
        as_app(cluster, files, "put", "/app/before", "kept")
        backup = cluster.json("backup", "now")["manifest"]
        cluster.run("watchdog", "pause", "c")
    as_app(cluster, files, "put", "/app/after", "lost")
    pids = cluster.pids()
    assert all(pids.values())
    record = json.loads(cluster.lab.sh("a", "cat /etc/etcd/record.json"))

    status = cluster.await_status()
    assert status["cluster_id"] == record["charter"]["cluster_id"] == backup["cluster_id"]
    assert [member["state"] for member in status["members"]] == ["serving"] * 3

    assert [step for step in cluster.json("apply")["steps"] if step["disruptive"]] == []
    assert cluster.pids() == pids
    for name in cluster.members:
        Watchdog(cluster, name).await_state("well")
    assert not cluster.json("apply")["changed"]
    members = cluster.await_status()["members"]
    assert [member["name"] for member in members if member["watchdog"]["paused_until"]] == ["c"]
    assert cluster.pids() == pids

    listed = {each["manifest"]["id"]: each["manifest"] for each in cluster.json("backup", "list")["backups"]}
    # A scheduled trial restore may have marked it since.
    assert {key: listed[backup["id"]][key] for key in backup} | {"verified": backup["verified"]} == backup
    cluster.run("backup", "verify", backup["id"])
    cluster.run("restore", backup["id"], "--confirm", "test")
    assert as_app(cluster, files, "get", "--prefix", "/app/").stdout.split() == ["/app/before", "kept"]
    assert "permission denied" in as_app(cluster, files, "put", "/other", "x", expect=1).stderr
