"""From 3.6 on, etcdctl warns about ETCDCTL_API. No supported release needs it."""

import pytest

from tests.support.mirror import load_mirror
from tests.support.process import Process


@pytest.mark.parametrize("version", load_mirror().newest_of_each_line)
def test_etcdctl_warns_of_nothing_in_ctl_or_in_a_shell_that_env_set_up(loopback_cluster, mirror, version):
    cluster = loopback_cluster("a", version)
    cluster.run("apply", "--create")
    assert cluster.run("ctl", "--", "put", "key", "value").output == "OK\n"

    script = f'{cluster.run("env").stdout}\n"$0" get key && echo "${{ETCDCTL_API-unset}}"'
    shell = Process(["/bin/sh", "-c", script, mirror.programs(version) / "etcdctl"], env={"ETCDCTL_API": "3"})
    assert shell.wait().output == "key\nvalue\nunset\n"
