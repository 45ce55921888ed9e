"""`defrag`, and the way out of a full quota."""

import re

from tests.support.changes import created, losing_no_write
from tests.support.waiting import wait_until

MIB = 1 << 20


def fill(cluster):
    """Write until the quota is reached. The alarm follows the refusal by a moment."""
    for _ in range(40):
        if cluster.etcdctl("put", "same", input="x" * 900_000, expect=None).returncode:
            wait_until(lambda: "NOSPACE" in cluster.etcdctl("alarm", "list").stdout, "the alarm")
            return
    raise AssertionError("the quota was never reached")


def test_one_command_takes_a_cluster_out_of_nospace(loopback_cluster):
    cluster = loopback_cluster("abc")
    cluster.spec["etcd"]["flags"] = {"quota-backend-bytes": 8 * MIB}
    created(cluster)
    assert not cluster.json("defrag")["changed"], "a new database has nothing to gain"

    fill(cluster)
    leader, pids = cluster.leader(), cluster.pids()
    assert "defrag --compact" in cluster.run("status", expect=4).stdout
    freed = cluster.run("defrag", "--compact")
    order = re.findall(r"^(\w): defragment", freed.stderr, re.MULTILINE)
    assert (sorted(order), order[-1]) == (["a", "b", "c"], leader)
    assert all(member["size"] < 2 * MIB for member in cluster.json("status")["members"])
    assert cluster.pids() == pids

    with losing_no_write(cluster):
        cluster.run("defrag", "--compact")

    cluster.run("stop", "c")
    assert "not serving" in cluster.run("defrag", "--compact", expect=3).stderr


def test_a_lone_member_is_paused_only_on_request_and_live_data_over_the_quota_is_named(loopback_cluster):
    cluster = loopback_cluster("a")
    cluster.spec["etcd"]["flags"] = {"quota-backend-bytes": MIB}
    created(cluster).etcdctl("put", "large", input="x" * 1_000_000)
    fill(cluster)
    assert "--allow-downtime" in cluster.run("defrag", "--compact", expect=3).stderr
    assert "live data itself" in cluster.run("defrag", "--compact", "--allow-downtime", expect=1).stderr

    cluster.etcdctl("del", "--prefix", "")
    assert "defrag --compact" in cluster.run("defrag", "--allow-downtime", expect=1).stderr
    cluster.run("defrag", "--compact", "--allow-downtime")
    cluster.etcdctl("put", "key", "value")
