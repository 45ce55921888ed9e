"""Real clients, set up only from what `cert issue --for` prints."""

import re

import pytest

from tests.support.changes import created, patch_pair, running_versions
from tests.support.clients import fetched, read_yaml
from tests.support.kubernetes import CONFIG_MAPS, ApiServer
from tests.support.patroni import Patroni
from tests.support.waiting import wait_until

PASSWORD = "elephants: never # forget"


def with_users(cluster):
    (cluster.folder / "patroni.secret").write_text(PASSWORD)
    users = {"db": {"roles": ["patroni"], "password": {"file": "patroni.secret"}}, "kube": {"roles": ["root"]}}
    cluster.spec["auth"] = {"roles": {"patroni": {"readwrite": ["/service/"]}}, "users": users, "tokens": "jwt"}
    return cluster


def apiserver_flags(printed):
    """Those that kubeadm makes of its section, which must be those in the comment too."""
    external = read_yaml(printed)["etcd"]["external"]
    flags = [f"--etcd-servers={','.join(external.pop('endpoints'))}"]
    flags += [f"--etcd-{key.lower()}={path}" for key, path in external.items()]
    assert flags == re.findall(r"--etcd-\S+", printed)
    return flags


def leader_lock(cluster):
    (lock,) = cluster.etcdctl("get", "/service/db/leader", "-w", "json").json()["kvs"]
    return lock["create_revision"], lock["lease"]


@pytest.mark.long
def test_patroni_and_kubernetes_ride_out_an_upgrade_a_replacement_and_a_restore(loopback_cluster, mirror):
    for part in ("python", "debian", "kubernetes"):
        fetched(part)
    old, new = patch_pair(mirror)
    cluster = created(with_users(loopback_cluster(version=old)))
    for_patroni = cluster.run("cert", "issue", "db", "--for", "patroni")
    assert PASSWORD not in for_patroni.output
    pasted = for_patroni.stdout.replace("PASSWORD", PASSWORD)
    flags = apiserver_flags(cluster.run("cert", "issue", "kube", "--for", "kubeadm").stdout)

    with Patroni(cluster, pasted) as patroni, ApiServer(cluster, flags) as api:
        api.create("first")
        patroni.await_renewal()
        lock, started = leader_lock(cluster), patroni.sql("select pg_postmaster_start_time()")

        with api.writing() as (written, setbacks):
            cluster.spec["etcd"]["version"] = new
            for arguments in (["apply"], ["apply", "--replace", "b"]):
                cluster.run(*arguments)
                enough = len(written) + 2
                wait_until(lambda enough=enough: len(written) >= enough, "more writes", timeout=300)
                patroni.await_renewal()
        print(f"{len(written)} writes; tried again after: {setbacks}")
        assert running_versions(cluster) == [new] * 3
        assert api.names() == {"first", *written}
        assert leader_lock(cluster) == lock
        since = patroni.sql("select pg_postmaster_start_time() where not pg_is_in_recovery()")
        # etcd's gateway can give this answer as it stops, and Patroni does not try again; see docs/clients.md.
        assert since == started or "missing HTTP content-type" in patroni.process.output
        started = since

        cluster.run("backup", "now")
        api.insist("DELETE", f"{CONFIG_MAPS}/first", good=(200, 404))
        api.create("too-late")
        wait_until(lambda: api.names(cached=True) == {"too-late", *written}, "the cache to follow", 300, 0.5)
        assert "Restart every client" not in cluster.run("restore", "latest", "--confirm", "test").stderr
        for cached in (False, True):
            wait_until(lambda cached=cached: api.names(cached) == {"first", *written}, "the restored objects", 300, 0.5)
        api.create("afterwards")
        patroni.await_renewal()
        patroni.sql("create table still_writable ()")
        assert patroni.sql("select pg_postmaster_start_time()") == started
