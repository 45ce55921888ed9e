"""Other tests trust the writer and the teardown, so these are tried on etcd started by hand."""

import signal
import time

import pytest

from tests.support.cluster import LoopbackCluster
from tests.support.process import Process
from tests.support.waiting import wait_until


class HandStarted(LoopbackCluster):
    def url(self, name, kind):
        return f"http://127.0.0.1:{self.setting(name, f'{kind}_port')}"

    def client_settings(self):
        return {"ETCDCTL_ENDPOINTS": ",".join(self.url(name, "client") for name in self.members)}

    def start(self, name):
        flags = {"name": name, "data-dir": self.data_dir(name)}
        flags |= dict.fromkeys(["listen-client-urls", "advertise-client-urls"], self.url(name, "client"))
        flags |= dict.fromkeys(["listen-peer-urls", "initial-advertise-peer-urls"], self.url(name, "peer"))
        flags["initial-cluster"] = ",".join(f"{peer}={self.url(peer, 'peer')}" for peer in self.members)
        self.member_folder(name).mkdir(parents=True)
        etcd = Process([self.mirror.programs() / "etcd", *(f"--{flag}={value}" for flag, value in flags.items())])
        (self.member_folder(name) / "etcd.pid").write_text(str(etcd.pid))
        return etcd


def test_the_writer_fails_over_measures_an_outage_and_notices_a_lost_write(tmp_path, mirror, cache_home):
    with HandStarted(tmp_path, mirror, cache_home) as cluster:
        processes = [cluster.start(name) for name in cluster.members]
        with cluster.writer() as writer:
            cluster.kill("a", signal.SIGSTOP)
            writer.wait_for_writes()
            cluster.kill("b", signal.SIGSTOP)
            time.sleep(1)
            cluster.kill("a", signal.SIGCONT)
            cluster.kill("b", signal.SIGCONT)
            writer.wait_for_writes()
        assert writer.longest_gap > 0.5
        wait_until(cluster.leader, "a leader")
        writer.assert_on_every_member(cluster)

        lost = next(iter(writer.acknowledged))
        cluster.etcdctl("del", lost, member="c")
        with pytest.raises(AssertionError, match="c lacks 1 of"):
            writer.assert_on_every_member(cluster, members="c", timeout=0)
    for process in processes:
        process.wait(expect=-signal.SIGKILL, timeout=30)
