"""The real kubeadm goes on working with an etcd that has been taken over from it."""

import pytest

from tests.lab.adopt.test_adopting import given_back, take_over
from tests.support.changes import voters
from tests.support.layouts import by_kubeadm as kubeadm
from tests.support.layouts.cluster import OldCluster


@pytest.mark.long
def test_kubeadm_still_finds_etcd_to_upgrade_a_node_and_to_join_another(lab_cluster, lab):
    old = OldCluster(lab_cluster(""), a=kubeadm.KUBEADM)
    cluster, identity = old.ours, old.identity()
    assert "--etcd-upgrade=false" in old.adopt().stdout
    cluster.spec |= {"watchdog": {"enabled": False}, "backup": {"enabled": False}}
    given_back(old, "--allow-downtime")
    kubeadm.start_api_server(old)
    take_over(old, "--allow-downtime")
    assert old.identity() == identity
    assert "ca.crt" in lab.sh("a", f"ls /proc/{cluster.pid('a')}/root{kubeadm.PKI}/etcd")

    pid = cluster.pid("a")
    assert "successfully upgraded" in kubeadm.upgrade_node(old)
    kubeadm.join(old, "b")
    assert (voters(cluster), cluster.pid("a")) == (["a", "b"], pid)

    assert "has added b to the cluster" in cluster.run("apply", expect=3).stderr
    cluster.add_member("b")
    take_over(old, "--allow-downtime")
    assert "ETCDWARD_MANIFEST" in lab.sh("b", f"cat /proc/{cluster.pid('b')}/environ")
    cluster.await_status()
