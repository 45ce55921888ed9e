"""`repair` does what loses nothing, applies nothing from the spec, and stops where a person must decide."""

import re

from tests.support.changes import crash, created, followers, reach_the_quota, voters
from tests.support.disturbances import DISTURBANCES, age_leaves, corrupt_value
from tests.support.judge import Judge
from tests.support.process import command_line


def test_causes_are_repaired_beside_a_spec_full_of_changes_and_none_of_those_is_applied(loopback_cluster, mirror):
    cluster = loopback_cluster("abc")
    cluster.spec["etcd"]["flags"] = {"quota-backend-bytes": 8 << 20}
    judge = Judge(created(cluster))
    cluster_id, commands = (
        cluster.json("status")["cluster_id"],
        {name: command_line(cluster.pid(name)) for name in "abc"},
    )
    assert "needs no repair" in cluster.run("repair").stdout

    cluster.spec["etcd"] |= {"flags": {"quota-backend-bytes": 1 << 30}, "version": mirror.versions[0]}
    cluster.spec |= {"auth": {"enabled": True}, "backup": {}, "tls": {"client_auth": "none", "lifetime": "30d"}}
    cluster.add_member("d")

    def repaired():
        said = cluster.run("repair")
        assert "did not apply" in said.stdout
        assert judge.truth() == (dict.fromkeys("abc", cluster_id), {cluster_id})
        return said.stderr

    age_leaves(cluster, 1100)
    DISTURBANCES["wiped"].strike(cluster, "b")
    DISTURBANCES["empty-record"].strike(cluster, "a")
    crash(cluster, "c")
    assert "Plan for cluster test" in cluster.run("repair", yes=False, expect=2).stderr and not cluster.pid("c")
    repaired()

    pending, cluster.spec["members"] = cluster.spec["members"], {name: cluster.spec["members"][name] for name in "abc"}
    cluster.etcdctl("put", "precious", "as it was written")
    victim = followers(cluster)[0]
    cluster.run("stop", victim)
    corrupt_value(cluster, victim, b"as it was written", b"as it has rotted!")
    if cluster.run("start", victim, expect=(0, 1)).returncode:
        # etcd's own check at its start has caught it.
        assert "data inconsistency" in cluster.run("repair").stderr
    else:
        assert cluster.keys("precious", member=victim) == {"precious": "as it has rotted!"}
        assert f"{victim}: its data differs from the majority's" in cluster.run("repair").stderr
    assert cluster.keys("precious", member=victim) == {"precious": "as it was written"}

    reach_the_quota(cluster, 1 << 20)
    assert "etcdward usage" in cluster.run("status", expect=4).stdout
    assert re.search(r"filler +1 +1 MiB +#{24}", cluster.run("usage").stdout)
    cluster.run("repair")
    judge.nothing_is_lost(cluster_id)
    assert voters(cluster) == list("abc") and not (cluster.folder / "members/d").exists() and "d" in pending
    for name in "abc":
        assert [arg for arg in command_line(cluster.pid(name)) if "initial-cluster" not in arg] == [
            arg for arg in commands[name] if "initial-cluster" not in arg
        ]
    assert cluster.etcdctl("user", "list").stdout == ""

    for name in "bc":
        DISTURBANCES["wiped"].strike(cluster, name)
    stopped = cluster.run("repair", "--timeout", 2, expect=3).stderr
    assert "etcdward recover --confirm test" in stopped and "which loses" in stopped
