"""`defrag`, and the way out of a full quota."""

from tests.support.changes import created, losing_no_write, reach_the_quota, run_leader_last

MIB = 1 << 20


def test_one_command_takes_a_cluster_out_of_nospace(loopback_cluster):
    cluster = loopback_cluster("abc")
    cluster.spec["etcd"]["flags"] = {"quota-backend-bytes": 8 * MIB}
    created(cluster)
    assert not cluster.json("defrag")["changed"], "a new database has nothing to gain"

    reach_the_quota(cluster, 900_000)
    pids = cluster.pids()
    cluster.await_status(lambda now: "defrag --compact" in str(now["findings"]))
    run_leader_last(cluster, "defrag", "--compact", step="defragment")
    assert all(member["size"] < 2 * MIB for member in cluster.await_status()["members"])
    assert cluster.pids() == pids

    with losing_no_write(cluster):
        cluster.run("defrag", "--compact")

    cluster.run("stop", "c")
    assert "not serving" in cluster.run("defrag", "--compact", expect=3).stderr


def test_a_lone_member_is_paused_only_on_request_and_live_data_over_the_quota_is_named(loopback_cluster):
    cluster = loopback_cluster("a")
    cluster.spec["etcd"]["flags"] = {"quota-backend-bytes": MIB}
    created(cluster).etcdctl("put", "large", input="x" * 1_000_000)
    reach_the_quota(cluster, 900_000)
    assert "--allow-downtime" in cluster.run("defrag", "--compact", expect=3).stderr
    assert "live data itself" in cluster.run("defrag", "--compact", "--allow-downtime", expect=1).stderr

    cluster.etcdctl("del", "--prefix", "")
    assert "defrag --compact" in cluster.run("defrag", "--allow-downtime", expect=1).stderr
    cluster.run("defrag", "--compact", "--allow-downtime")
    cluster.etcdctl("put", "key", "value")
