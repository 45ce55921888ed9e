"""Changes of settings, and maintenance, on a cluster that is taking writes."""

from pathlib import Path

from tests.support.changes import (
    crash,
    created,
    followers,
    leader_and_followers,
    losing_no_write,
    reach_the_quota,
    restarts,
    run_leader_last,
    run_with_kills,
    states,
)
from tests.support.process import command_line


def running_with(cluster, flag):
    return [name for name, pid in cluster.pids().items() if flag in command_line(pid)]


def test_settings_roll_leader_last_and_bad_ones_leave_every_member_serving(loopback_cluster):
    cluster = created(loopback_cluster("abc"))
    flags = cluster.spec["etcd"]["flags"] = {"snapshot-count": 5000}
    with losing_no_write(cluster):
        run_leader_last(cluster, "apply", step="restart: ")
        assert running_with(cluster, "--snapshot-count=5000") == ["a", "b", "c"]

        before = cluster.pids()
        cluster.spec["members"]["b"]["flags"] = {"max-txn-ops": 200}
        cluster.run("apply")
        assert [name for name, pid in cluster.pids().items() if pid != before[name]] == ["b"]

        flags["snapshot-count"] = 6000
        run_with_kills(cluster, "apply", at=["restart: ", "hand leadership"])
        assert running_with(cluster, "--snapshot-count=6000") == ["a", "b", "c"]

        before = cluster.pids()
        flags["election-timeout"] = 300
        assert "heartbeat-interval" in cluster.run("apply", expect=2).stderr
        del flags["election-timeout"]
        flags["max-txn-ops"] = "many"
        assert "max-txn-ops" in cluster.run("apply", expect=3).stderr
        del flags["max-txn-ops"]
        assert cluster.pids() == before

        flags["log-outputs"] = "/proc/missing/etcd.log"
        failed = cluster.run("apply", expect=1)
        assert "missing/etcd.log" in failed.stderr
        assert [name for name, pid in cluster.pids().items() if pid != before[name]] == restarts(failed)
        assert len(restarts(failed)) == 1
        del flags["log-outputs"]
        assert set(states(cluster).values()) == {"serving"}


def test_nothing_takes_a_second_voter_down(loopback_cluster):
    cluster = created(loopback_cluster("abc"))
    with losing_no_write(cluster) as writer:
        leader, (first, second) = leader_and_followers(cluster)
        cluster.run("can-stop", leader)
        cluster.run("stop", leader)
        before = cluster.pids()
        assert before[leader] is None
        assert leader in cluster.run("can-stop", first, expect=3).output
        cluster.run("can-stop", leader)
        assert "--allow-downtime" in cluster.run("stop", first, expect=3).stderr
        cluster.run("restart", second, expect=3)
        assert cluster.pids() == before
        writer.wait_for_writes()

        cluster.run("start")
        before = cluster.pids()
        run_leader_last(cluster, "restart", step="restart: ")
        assert not set(cluster.pids().values()) & set(before.values())

        # A crashed member is brought back before any other is touched.
        dead = followers(cluster)[0]
        crash(cluster, dead)
        cluster.spec["etcd"]["flags"] = {"snapshot-count": 5000}
        progress = cluster.run("apply").stderr
        assert progress.index(f"{dead}: start etcd") < progress.index(": restart: ")


def test_one_or_two_voters_restart_only_with_allow_downtime(loopback_cluster):
    cluster = created(loopback_cluster("a"))
    for count in (5000, 6000):
        with losing_no_write(cluster):
            before = cluster.pids()
            cluster.spec["etcd"]["flags"] = {"snapshot-count": count}
            assert "--allow-downtime" in cluster.run("apply", expect=3).stderr
            assert cluster.pids() == before
            cluster.run("apply", "--allow-downtime")
            assert running_with(cluster, f"--snapshot-count={count}") == cluster.members
            if cluster.members == ["a"]:
                cluster.add_member("b")
                cluster.run("apply")


def test_raising_the_quota_clears_the_space_alarm(loopback_cluster):
    cluster = loopback_cluster("abc")
    flags = cluster.spec["etcd"]["flags"] = {"quota-backend-bytes": 2 << 20}
    created(cluster)
    with losing_no_write(cluster):
        # Under a tenth of the quota, or the alarm could come while apply still sees room and clears it.
        reach_the_quota(cluster, 190_000)
        cluster.await_status(lambda now: "quota-backend-bytes" in str(now["findings"]))
        assert "quota-backend-bytes" in cluster.run("apply", expect=1).stderr
        flags["quota-backend-bytes"] = 64 << 20
        cluster.run("apply")
        assert cluster.etcdctl("alarm", "list").stdout == ""

        flags["quota-backend-bytes"], pids = 1 << 20, cluster.pids()
        assert "would refuse every write" in cluster.run("apply", expect=3).stderr
        assert cluster.pids() == pids


def test_variables_reach_etcd_as_written_and_go_again(loopback_cluster):
    cluster, awkward = loopback_cluster("a"), """$(id) `id` 'single' "double" \\ %s"""

    def variables():
        return set(Path(f"/proc/{cluster.pid('a')}/environ").read_text().split("\0"))

    cluster.spec["defaults"]["environment"] = {"GOMAXPROCS": "1", "AWKWARD": awkward}
    cluster.run("apply", "--create")
    assert {"GOMAXPROCS=1", f"AWKWARD={awkward}"} <= variables()
    assert not cluster.json("apply")["changed"]

    # Go refuses to start with this, so the check before the restart must find it.
    before = cluster.pid("a")
    cluster.spec["defaults"]["environment"] = {"GOMEMLIMIT": "plenty"}
    assert "GOMEMLIMIT" in cluster.run("apply", "--allow-downtime", expect=(1, 3)).stderr.partition("Refused")[2]
    assert cluster.pid("a") == before

    del cluster.spec["defaults"]["environment"]
    assert "its environment" in cluster.run("status", expect=4).stdout
    cluster.run("apply", "--allow-downtime")
    assert "GOMAXPROCS=1" not in variables()
