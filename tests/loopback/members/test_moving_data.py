"""Changing data_dir on a running cluster."""

import shutil

from tests.support.changes import kill_at_step


def test_data_moves_under_writes_but_never_onto_another_members(loopback_cluster):
    cluster = loopback_cluster("abc")
    cluster.run("apply", "--create")
    old, pids = cluster.data_dir("a"), cluster.pids()
    shutil.copytree(cluster.data_dir("b"), cluster.folder / "taken", ignore=shutil.ignore_patterns("*.tmp"))
    cluster.spec["members"]["a"]["data_dir"] = "taken"
    assert "another member's data" in cluster.run("apply", expect=3).stderr
    assert cluster.pids() == pids

    del cluster.spec["members"]["a"]["data_dir"]
    with cluster.writer() as writer:
        cluster.spec["defaults"]["data_dir"] = "moved/{name}"
        kill_at_step(cluster, "apply", step="restart: copy its data")
        cluster.run("apply")
    writer.assert_on_every_member(cluster)
    assert all((cluster.folder / "moved" / name / "member/snap/db").exists() for name in "abc")
    assert [path.name.startswith("member.set-aside-") for path in old.iterdir()] == [True]
    cluster.run("plan", "--check")
