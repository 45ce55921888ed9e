"""Paths and flags reach a plain process as they were typed. tests/lab has the other supervisors."""

from tests.support.process import command_line

AWKWARD = """it's "a": $HOME $$ `id` %n \\ * été"""


def test_an_awkward_folder_and_flag_reach_etcd_intact(loopback_cluster):
    cluster = loopback_cluster("a")
    cluster.spec["defaults"]["folder"] = AWKWARD
    cluster.spec["etcd"]["flags"] = {"host-whitelist": AWKWARD}
    cluster.run("apply", "--create")
    program, *flags = command_line(cluster.pid("a"))
    assert program.startswith(f"{cluster.folder}/{AWKWARD}/releases/")
    assert {f"--data-dir={cluster.folder}/{AWKWARD}/a/data", f"--host-whitelist={AWKWARD}"} <= set(flags)
    cluster.run("plan", "--check")
