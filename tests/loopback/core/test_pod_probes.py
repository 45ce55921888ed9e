"""The probes by which the kubelet kills a pod, asked of a real etcd in each state that a restart makes worse."""

from http.client import HTTPConnection

from etcdward.agent.supervisors.kubelet import manifest
from etcdward.core.record import RunConfig
from etcdward.core.service import static_pod
from etcdward.protocol.version import Version
from etcdward.spec.model import Member
from tests.support.changes import reach_the_quota
from tests.support.process import Process
from tests.support.waiting import wait_until


def passes_probes(cluster, name):
    """Returns the last answer, which is a page of metrics and so shows the state that it was given in."""
    member = Member(name, "127.0.0.1", "local", metrics_port=cluster.setting(name, "metrics_port"), watchdog=False)
    config = RunConfig(member, Version.parse(cluster.spec["etcd"]["version"]), "amd64", ())
    container = manifest.parse(static_pod.files(config)[0].text)["spec"]["containers"][0]
    for probe in (container["startupProbe"], container["livenessProbe"]):
        request = probe["httpGet"]
        connection = HTTPConnection(request["host"], request["port"], timeout=probe["timeoutSeconds"])
        connection.request("GET", request["path"])
        answer = connection.getresponse()
        page = answer.read().decode()
        connection.close()
        assert answer.status == 200
    return page


def test_an_alarm_a_defragmentation_and_lost_quorum_fail_no_probe_that_kills(loopback_cluster):
    cluster = loopback_cluster("ab")
    cluster.spec["tls"] = {"mode": "off"}
    cluster.spec["etcd"]["flags"] = {"quota-backend-bytes": 20_000_000}
    cluster.run("apply", "--create")
    reach_the_quota(cluster, 1_000_000)
    passes_probes(cluster, "a")

    def seen_defragmenting():
        defrag = Process([cluster.mirror.programs() / "etcdctl", "defrag", "--endpoints", cluster.endpoint("a").url])
        seen = False
        while defrag.returncode is None:
            seen |= "\netcd_disk_defrag_inflight 1" in passes_probes(cluster, "a")
        return seen

    wait_until(seen_defragmenting, "a probe during a defragmentation")
    cluster.kill("b")
    wait_until(lambda: "\netcd_server_has_leader 0" in passes_probes(cluster, "a"), "the leader to be lost")
