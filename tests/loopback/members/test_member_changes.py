"""Members come, go and are rebuilt while a client writes."""

import re
import shutil

import pytest

from tests.support.changes import (
    crash,
    created,
    followers,
    leader_and_followers,
    line_of,
    losing_no_write,
    membership,
    run_with_kills,
    voters,
)
from tests.support.waiting import wait_until


def set_aside(cluster, name):
    """The databases in the member's folder, other than its live one."""
    live = cluster.data_dir(name) / "member/snap/db"
    return [path for path in cluster.member_folder(name).rglob("snap/db") if path != live]


@pytest.mark.long
def test_one_to_three_to_five_to_three_restarts_nobody(loopback_cluster):
    cluster = created(loopback_cluster("a"))
    with losing_no_write(cluster) as writer:
        for newcomers, kills in (("bc", ["add as a learner", "promote"]), ("de", ["start .* join the cluster"])):
            before = cluster.pids()
            for name in newcomers:
                cluster.add_member(name)
            run_with_kills(cluster, "apply", at=kills)
            assert voters(cluster) == cluster.members
            assert before.items() <= cluster.pids().items()
            writer.use(cluster.endpoints())

        leader, others = leader_and_followers(cluster)
        leavers = [leader, others[0]]
        for name in leavers:
            cluster.drop_member(name)
        before = cluster.pids()
        assert "--remove" in cluster.run("apply", expect=3).stderr
        removal = [f"--remove={name}" for name in leavers]
        run_with_kills(cluster, "apply", *removal, at=["remove from the cluster", "remove the service"])
        assert (sorted(membership(cluster)), cluster.pids()) == (cluster.members, before)
    for name in leavers:
        assert cluster.pid(name) is None
        assert len(set_aside(cluster, name)) == 1
        files = [path for path in cluster.member_folder(name).rglob("*") if path.is_file()]
        assert not [path for path in files if path.stat().st_size < 1 << 20 and b"PRIVATE KEY" in path.read_bytes()]


def test_a_newcomer_that_never_starts_costs_nothing_and_can_be_withdrawn(loopback_cluster):
    cluster = created(loopback_cluster("a"))
    with losing_no_write(cluster) as writer:
        before = cluster.pids()
        cluster.add_member("b", flags={"log-outputs": "/proc/missing/etcd.log"})
        assert "--remove b" in cluster.run("apply", expect=1).stderr
        assert (len(membership(cluster)), voters(cluster)) == (2, ["a"])
        writer.wait_for_writes()
        cluster.drop_member("b")
        cluster.run("apply", "--remove", "b")
        assert (list(membership(cluster)), cluster.pids()) == (["a"], before)


def test_what_a_failed_join_leaves_behind_does_not_stop_the_next(loopback_cluster):
    cluster = loopback_cluster("a")
    cluster.spec["members"]["a"]["flags"] = {"tls-min-version": "TLS1.3"}
    created(cluster)
    # etcd makes its database before it asks its peers, and this one shares no protocol with them.
    cluster.add_member("b", flags={"tls-max-version": "TLS1.2"})
    for _ in range(2):
        assert "cannot fetch cluster info" in cluster.run("apply", expect=1).stderr

    del cluster.spec["members"]["b"]["flags"]
    (cluster.data_dir("b") / "member/snap/db").write_bytes(b"damaged" * 100_000)
    assert "--replace b" in cluster.run("apply", expect=3).stderr
    cluster.run("apply", "--replace", "b")
    assert voters(cluster) == ["a", "b"]


def test_a_database_without_its_log_is_not_taken_for_no_data(loopback_cluster):
    cluster = created(loopback_cluster("a"))
    cluster.etcdctl("put", "key", input=b"x" * 100_000)
    cluster.run("stop", "--allow-downtime")
    shutil.rmtree(cluster.data_dir("a") / "member/wal")
    assert "a database but no write-ahead log" in cluster.run("apply", expect=3).stderr


def test_dead_and_wiped_members_are_rebuilt_only_on_request(loopback_cluster):
    cluster = created(loopback_cluster("abc"))
    with losing_no_write(cluster):
        before, ids = cluster.pids(), {name: member["ID"] for name, member in membership(cluster).items()}
        crash(cluster, "a")
        shutil.rmtree(cluster.data_dir("a"))
        assert "--replace a" in cluster.run("apply", expect=3).stderr
        assert cluster.pid("a") is None
        run_with_kills(cluster, "apply", "--replace", "a", at=["remove from the cluster", "start .* join the cluster"])

        crash(cluster, "b")
        (cluster.data_dir("b") / "member/snap/db").write_bytes(b"damaged" * 10_000)
        assert "--replace b" in cluster.run("apply", expect=1).stderr
        run_with_kills(cluster, "apply", "--replace", "b", at=["stop etcd and set its data aside"])
        assert [path.read_bytes()[:7] for path in set_aside(cluster, "b")] == [b"damaged"]

        assert voters(cluster) == ["a", "b", "c"]
        assert [name for name, member in membership(cluster).items() if member["ID"] == ids[name]] == ["c"]
        assert cluster.pid("c") == before["c"]


def rot(cluster, name):
    """Alter a stored value under a running etcd, whose database is memory-mapped and has no checksums."""
    with (cluster.data_dir(name) / "member/snap/db").open("r+b", buffering=0) as database:
        for found in re.finditer(b"the true value", database.read()):
            database.seek(found.start())
            database.write(b"THE")


def test_a_member_that_raises_a_corruption_alarm_is_replaced(loopback_cluster, mirror):
    cluster = loopback_cluster("abc")
    prefix = "experimental-" if line_of(mirror.newest) < (3, 6) else ""
    cluster.spec["etcd"]["flags"] = {f"{prefix}corrupt-check-time": "1s"}
    created(cluster).etcdctl("put", "precious", "the true value")
    victim = followers(cluster)[0]

    def differs():
        """A write under way can put a sound copy of the page back, so nothing writes meanwhile."""
        rot(cluster, victim)
        rows = cluster.etcdctl("endpoint", "hashkv", "-w", "json").json()
        hashes = {row["Endpoint"]: row["HashKV"]["hash"] for row in rows}
        return hashes.pop(cluster.endpoint(victim).url) not in hashes.values()

    with cluster.writer() as writer:
        writer.wait_for_writes()
    writer.assert_on_every_member(cluster)
    wait_until(lambda: differs() and "CORRUPT" in cluster.etcdctl("alarm", "list").stdout, "the alarm", interval=0.5)
    # The alarm of 3.5 does not say which member differs.
    assert f"apply --replace {victim}" in cluster.run("apply", expect=3).stderr
    assert cluster.json("status", expect=4)["findings"][0]["command"][:3] == ["apply", "--replace", victim]
    run_with_kills(cluster, "apply", "--replace", victim, at=["stop etcd and set its data aside"])
    assert cluster.etcdctl("alarm", "list").stdout == ""
    writer.assert_on_every_member(cluster)
    assert cluster.keys("precious", member=victim) == {"precious": "the true value"}
