import shutil

from tests.support.clients import fetched
from tests.support.manual import run_as_typed
from tests.support.patroni import Patroni


def test_the_tutorial_goes_from_blank_hosts_to_patroni(lab_cluster, free_port):
    for part in ("python", "debian"):
        fetched(part)
    cluster = lab_cluster("abc")
    commands = run_as_typed(cluster, "docs/tutorial.md")
    printed = {}
    while "cert" not in printed:
        printed.update([next(commands)])
    assert "Cluster main: healthy; can stand 1 failure" in printed["status"]

    copied = shutil.copytree(cluster.folder / "patroni", cluster.folder / "on-the-database-server")
    shutil.rmtree(cluster.folder / "patroni")
    with Patroni(cluster, printed["cert"].replace("/etc/patroni/etcd", str(copied)), free_port) as patroni:
        patroni.await_renewal()
        started = patroni.sql("select pg_postmaster_start_time()")
        printed.update(commands)
        assert printed["ctl"].split() == ["/service/db/leader", "one"]
        patroni.await_renewal()
        assert patroni.sql("select pg_postmaster_start_time(), pg_is_in_recovery()") == f"{started}|f"
    assert list(printed) == ["init", "plan", "apply", "status", "cert", "ctl", "restart", "backup"]
