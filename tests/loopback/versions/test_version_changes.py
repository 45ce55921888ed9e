"""Upgrades and downgrades between the mirror's releases, while a client writes."""

import re
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from etcdward.agent.etcd import releases
from etcdward.agent.failure import Failure
from etcdward.core.service.site import site_of
from etcdward.spec.file import load_spec
from tests.support.changes import (
    created,
    kill_at_step,
    line_of,
    line_pairs,
    losing_no_write,
    membership,
    patch_pair,
    restarts,
    run_with_kills,
    running_versions,
)
from tests.support.late_deaths import command_of
from tests.support.mirror import load_mirror
from tests.support.process import Process


def installed(cluster):
    return {member["name"]: sorted(member["installed_versions"]) for member in cluster.await_status()["members"]}


def cluster_lines(cluster):
    """The cluster's version, as each member's metrics give it."""
    urls = (f"http://127.0.0.1:{cluster.setting(name, 'metrics_port')}/metrics" for name in cluster.members)
    texts = (build_opener(ProxyHandler({})).open(url, timeout=30).read().decode() for url in urls)
    return {line_of(found) for text in texts for found in re.findall(r'cluster_version="([\d.]+)"} 1', text)}


@pytest.mark.parametrize(("old", "new"), line_pairs(load_mirror()))
def test_an_upgrade_to_the_next_line_goes_back_if_it_fails(loopback_cluster, mirror, old, new):
    cluster = created(loopback_cluster("abc", old))
    with losing_no_write(cluster) as writer:
        members = membership(cluster)
        cluster.spec["etcd"]["version"] = new
        steps = [
            step for step in cluster.json("plan")["steps"] if step["action"] in ("save-snapshot", "restart-member")
        ]
        assert [(step["action"], step["irreversible"]) for step in steps] == [
            ("save-snapshot", False),
            ("restart-member", False),
            ("restart-member", False),
            ("restart-member", True),
        ]

        # The leader goes last, so the other two have to be brought back.
        last = cluster.spec["members"][cluster.await_leader()]
        last["flags"] = {"log-outputs": "/proc/missing/etcd.log"}
        written = len(writer.acknowledged)
        failed = cluster.run("apply", expect=1)
        assert len(re.findall(rf"(?m)^\w: restart: back to etcd {old}", failed.stderr)) == 2
        assert running_versions(cluster) == [old] * 3
        snapshot = re.search(r"snapshot is in (\S+)", failed.stderr)
        assert snapshot.start() < failed.stderr.index(": restart: ")
        status = Process([mirror.programs() / "etcdutl", "snapshot", "status", snapshot[1], "-w", "json"]).wait()
        assert status.json()["revision"] > written

        del last["flags"]
        kill_at_step(cluster, "apply", step="hand leadership")
        seen = cluster.await_status(lambda now: all(member["version"] for member in now["members"]))["members"]
        assert sorted(member["version"] for member in seen) == [old, new, new]
        assert all(member["declared_version"] == new and new in member["installed_versions"] for member in seen)
        assert len(restarts(cluster.run("apply"))) == (1 if line_of(old) == (3, 4) else 2)
        assert running_versions(cluster) == [new] * 3
        assert membership(cluster) == members
        assert cluster_lines(cluster) == {line_of(new)}

        cluster.spec["etcd"]["version"] = old
        if line_of(old) == (3, 4):
            assert "snapshot" in cluster.run("apply", "--allow-downgrade", expect=3).stderr
        else:
            last = cluster.spec["members"][cluster.await_leader()]
            last["flags"] = {"log-outputs": "/proc/missing/etcd.log"}
            cluster.run("apply", "--allow-downgrade", expect=1)
            assert (running_versions(cluster), cluster_lines(cluster)) == ([new] * 3, {line_of(new)})
            del last["flags"]
            cluster.run("apply", "--allow-downgrade")
            assert (running_versions(cluster), cluster_lines(cluster)) == ([old] * 3, {line_of(old)})


@pytest.mark.long
@pytest.mark.parametrize(("old", "new"), line_pairs(load_mirror()))
def test_a_member_is_added_in_an_upgrade_and_in_a_downgrade(loopback_cluster, old, new):
    cluster = created(loopback_cluster("abc", old))
    cluster.etcdctl("put", "kept", "yes")
    for version, newcomer in [(new, "d"), (old, "e")][: 1 if line_of(old) == (3, 4) else 2]:
        cluster.spec["etcd"]["version"] = version
        cluster.add_member(newcomer)
        cluster.run("apply", "--allow-downgrade")
        assert ({*running_versions(cluster)}, cluster_lines(cluster)) == ({version}, {line_of(version)})
        assert sorted(membership(cluster)) == cluster.members
        assert cluster.keys("kept", member=newcomer) == {"kept": "yes"}


def test_a_cluster_goes_through_every_line_with_hardly_a_write_between(loopback_cluster, mirror):
    first, *later = mirror.newest_of_each_line
    cluster = created(loopback_cluster("abc", first))
    cluster.etcdctl("put", "kept", "yes")
    cluster.spec["etcd"]["version"] = later[-1]
    if later[1:]:
        assert "--stepwise" in cluster.run("apply", expect=3).stderr
    steps = cluster.json("plan", "--stepwise")["steps"]
    assert [step["action"] for step in steps if step["irreversible"] or step["action"] == "save-snapshot"] == [
        "save-snapshot",
        "restart-member",
    ] * len(later)
    run_with_kills(cluster, "apply", "--stepwise", at=["restart: etcd", "hand leadership"][: len(later) - 1])
    assert (running_versions(cluster), cluster_lines(cluster)) == ([later[-1]] * 3, {line_of(later[-1])})
    cluster.run("apply", "--replace", "b")
    assert cluster.keys("kept", member="b") == {"kept": "yes"}
    assert not any("snapshot-count" in command_of(cluster, name) for name in "abc")


@pytest.mark.long
def test_a_patch_goes_up_and_on_request_down_and_only_the_previous_release_is_kept(loopback_cluster, mirror):
    low, high = patch_pair(mirror)
    first = next(old for old, new in line_pairs(mirror) if line_of(new) == line_of(low))
    cluster = created(loopback_cluster("abc", first))
    with losing_no_write(cluster):
        cluster.spec["etcd"]["version"] = low
        cluster.run("apply")
        assert installed(cluster) == dict.fromkeys("abc", sorted([first, low]))

        cluster.spec["etcd"]["version"] = high
        run_with_kills(cluster, "apply", at=["install etcd", "save and verify", "restart: "])
        assert running_versions(cluster) == [high] * 3
        assert installed(cluster) == dict.fromkeys("abc", sorted([low, high]))

        cluster.spec["etcd"]["version"] = low
        before = cluster.pids()
        assert "--allow-downgrade" in cluster.run("apply", expect=3).stderr
        assert cluster.pids() == before
        run_with_kills(cluster, "apply", "--allow-downgrade", at=["hand leadership"])
        assert running_versions(cluster) == [low] * 3


def test_the_check_before_leaving_the_v2_store_behind_finds_real_v2_keys(loopback_cluster, mirror):
    version = next(version for version in mirror.newest_of_each_line if line_of(version) == (3, 5))
    cluster = loopback_cluster("a", version)
    cluster.spec["tls"] = {"mode": "off"}
    # Before 3.5.32, etcdutl reads only the last raft snapshot, so have etcd take one every few writes.
    cluster.spec["etcd"]["flags"] = {"enable-v2": True, "snapshot-count": 1}
    created(cluster)
    site = site_of(load_spec(Path(cluster.spec_path)).members[0])
    programs = mirror.programs(version)

    def check():
        with cluster.writer() as writer:
            writer.wait_for_writes()
        assert list(cluster.data_dir("a").glob("member/snap/*.snap"))
        releases.check_settings(site, [str(programs / "etcd")], {}, version, str(programs / "etcdutl"))

    def v2(method):
        request = Request(f"{cluster.endpoint('a').url}/v2/keys/leader?value=db1", method=method)
        build_opener(ProxyHandler({})).open(request, timeout=30).close()

    check()
    v2("PUT")
    with pytest.raises(Failure, match="v2 store is not empty"):
        check()
    v2("DELETE")
    check()
