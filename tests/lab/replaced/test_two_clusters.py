"""A cluster that was replaced comes back, on hosts that really boot."""

import pytest

from tests.support.changes import created
from tests.support.clients import fetched
from tests.support.judge import Judge
from tests.support.layouts.by_tools import AUTOBASE
from tests.support.layouts.cluster import OldCluster
from tests.support.layouts.host import UNIT
from tests.support.patroni import Patroni
from tests.support.waiting import wait_until
from tests.support.watchdog import Watchdog, turn_on


def await_stopped_by_itself(cluster, *names):
    for name in names:
        wait_until(lambda name=name: "replaced" in dict(Watchdog(cluster, name).events()), f"{name} to stop")
        assert cluster.pid(name) is None
        cluster.lab.sh(name, "test -s /var/lib/etcd/member/snap/db")


def put_the_old_unit_back(lab, name, restart):
    lab.sh(name, f"cp /root/old.service {UNIT}; systemctl daemon-reload; {'systemctl restart etcd' * restart}")


@pytest.mark.long
def test_patroni_on_an_adopted_cluster_is_brought_back_by_following_status(lab_cluster, lab, free_port):
    for part in ("python", "debian"):
        fetched(part)
    old = OldCluster(lab_cluster(""), a=AUTOBASE, b=AUTOBASE, c=AUTOBASE)
    cluster, files = old.ours, [old.ours.folder / f"old-{name}" for name in ("ca.crt", "client.crt", "client.key")]
    hosts = ", ".join(f"'{lab.address(name)}:2379'" for name in "abc")
    section = "etcd3: {{hosts: [{}], protocol: https, cacert: '{}', cert: '{}', key: '{}'}}".format(hosts, *files)
    for name in "abc":
        lab.sh(name, f"cp {UNIT} /root/old.service")
    with Patroni(cluster, section, free_port) as patroni:
        patroni.await_renewal()
        patroni.sql("create table orders as select 1 as id")
        old.adopt()
        judge = Judge(cluster, files)
        judge.follow("not-adopted")

        put_the_old_unit_back(lab, "a", restart=False)
        wait_until(lambda: "foreign-service" in dict(Watchdog(cluster, "a").events()), "the event")
        judge.await_first("foreign-service")
        lab.crash("a")
        lab.up("a")
        old.wait_until_serving("a")
        for name in "bc":
            put_the_old_unit_back(lab, name, restart=True)
        status = judge.follow("foreign-service")
        assert [found["host"] for found in status["findings"]] == ["a", "b", "c"]
        assert status["takes_writes"]
        patroni.await_renewal()

        lab.crash("b", "c")
        advice = judge.await_first("no-quorum")["findings"][0]
        judge.forget_writes()
        judge.accepting("recover")(advice)
        lab.up("b", "c")
        await_stopped_by_itself(cluster, "b", "c")
        lab.crash("b", "c")
        lab.up("b", "c")
        assert list(judge.truth()[0]) == ["a"]
        assert cluster.pid("b") is cluster.pid("c") is None
        judge.follow("replaced-cluster", judge.accepting("apply --replace"))
        patroni.await_renewal()
        assert patroni.sql("insert into orders values (2); select count(*) from orders").endswith("2")


@pytest.mark.long
def test_disks_that_are_rolled_back_over_a_restore_never_make_a_second_cluster_for_long(lab_cluster, lab):
    cluster = created(turn_on(lab_cluster("abc"), hang_seconds=8))
    judge, first = Judge(cluster), cluster.await_status()["cluster_id"]
    lab.save_disks("a", "b")
    cluster.await_status()
    cluster.run("backup", "now")
    cluster.run("restore", "latest", "--confirm", "test")
    judge.forget_writes()

    # Out of its successor's reach, the old cluster has no reason to stop.
    lab.cut("c")
    lab.roll_back("a", "b")
    wait_until(lambda: judge.truth()[1] == {first}, "the old cluster to take writes")
    stray = cluster.json("backup", "now")["manifest"]
    assert judge.truth()[0] == {"a": first, "b": first}
    lab.heal("c")
    await_stopped_by_itself(cluster, "a", "b")
    listed = {each["manifest"]["id"]: each for each in cluster.json("backup", "list")["backups"]}
    assert (stray["cluster_id"], listed[stray["id"]]["from_replaced_cluster"]) == (first, True)
    assert judge.follow("no-quorum", judge.accepting("--keep-cluster"))["cluster_id"] != first
    assert set(judge.truth()[0].values()) == {first}
