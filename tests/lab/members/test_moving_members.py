"""Members whose hosts change address, die and come back."""

import pytest

from tests.support.certificates import EXTERNAL_TLS, Signed, write_own_certificates
from tests.support.changes import created, losing_no_write, membership, raft_term, run_with_kills, voters
from tests.support.waiting import wait_until

NEW_ADDRESS = "10.77.0.50"


def renumber(cluster, lab):
    """The old address is gone before etcdward hears of the new one."""
    before, member_id = cluster.pids(), membership(cluster)["c"]["ID"]
    ssh_config = cluster.folder / "ssh_config"
    ssh_config.write_text(f"Include {lab.ssh_config}\nHost {NEW_ADDRESS}\n  HostKeyAlias c\n")
    cluster.spec["ssh"]["config"] = str(ssh_config)
    lab.sh("c", f"ip address del {lab.address('c')}/24 dev eth0; ip address add {NEW_ADDRESS}/24 dev eth0")
    cluster.spec["members"]["c"]["address"] = NEW_ADDRESS
    run_with_kills(cluster, "apply", at=["issue certificates", "tell the cluster its peer URL"])
    moved = membership(cluster)["c"]
    assert (moved["ID"], moved["peerURLs"]) == (member_id, [f"https://{NEW_ADDRESS}:2380"])
    assert [name for name, pid in cluster.pids().items() if pid != before[name]] == ["c"]


def replace_on_another_host(cluster, lab):
    before = [cluster.pid("a"), cluster.pid("c")]
    lab.crash("b")
    lab.up("spare")
    cluster.spec["members"]["b"]["address"] = lab.address("spare")
    assert "--replace b" in cluster.run("apply", expect=3).stderr
    run_with_kills(cluster, "apply", "--replace", "b", at=["add as a learner"])
    members, term = membership(cluster), raft_term(cluster)
    assert (voters(cluster), members["b"]["peerURLs"]) == (["a", "b", "c"], [f"https://{lab.address('spare')}:2380"])

    # The old host boots with its data and its keys, and its etcd is turned away.
    lab.up("b")
    wait_until(lambda: "permanently removed" in lab.sh("b", "journalctl -b -u etcd"), "the old member to be refused")
    assert (membership(cluster), raft_term(cluster)) == (members, term)
    assert [cluster.pid("a"), cluster.pid("c")] == before


def assert_retired(lab, host):
    lab.exec(host, "pgrep", "--exact", "etcd", expect=1)
    assert lab.sh(host, "find /etc -path '/etc/etcd/*.pem' -o -name 'ca-*.key' -o -name etcd.service") == ""
    assert lab.sh(host, "find /var/lib -path '*/snap/db'").count("snap/db") == 1


@pytest.mark.long
def test_members_outlive_their_addresses_and_their_hosts(lab_cluster, lab):
    cluster = created(lab_cluster("abc"))
    with losing_no_write(cluster) as writer:
        renumber(cluster, lab)
        writer.use(cluster.endpoints())
        replace_on_another_host(cluster, lab)
        writer.use(cluster.endpoints())
        assert not cluster.json("apply")["changed"]

        lab.crash("a")
        cluster.drop_member("a")
        assert "cannot be reached" in cluster.run("apply", "--remove", "a").stderr
        assert sorted(membership(cluster)) == ["b", "c"]

        cluster.drop_member("c")
        cluster.run("apply", "--remove", "c")
        assert_retired(lab, "c")


def test_own_certificates_need_name_only_the_address(lab_cluster):
    cluster, ca = lab_cluster("a"), Signed("ca", ca=True)
    (cluster.folder / "ca.pem").write_text(ca.pem)
    write_own_certificates(cluster, ca)
    cluster.spec["tls"] = EXTERNAL_TLS
    with losing_no_write(created(cluster)):
        cluster.run("ctl", "--", "endpoint", "health")
