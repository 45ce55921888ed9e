"""What a command that changes nothing costs on a slow link: it is counted here, and timed in the benchmarks."""

from etcdward import Cluster
from etcdward.core.hosts import agent_source
from etcdward.core.hosts.connection import Connection
from etcdward.core.hosts.world import World
from etcdward.protocol.operations import Observing
from etcdward.spec.file import load_spec
from tests.support.waiting import wait_until

# TCP sends 14, 28, 56 and 112 kB in its first four round trips.
FOUR_FLIGHTS = 210_000


class Metered(World):
    """`sent` has the size of each message that waits for an answer."""

    def __init__(self):
        self.sent = []

    def connect(self, member, ssh):
        sent = self.sent

        class MeteredConnection(Connection):
            def _exchange(self, chunks, *rest):
                chunks = list(chunks)
                sent.append(sum(map(len, chunks)))
                return super()._exchange(chunks, *rest)

        return MeteredConnection(member, ssh)


def test_a_no_op_asks_a_host_once_and_apply_adds_only_its_write(loopback_cluster):
    cluster = loopback_cluster("a")
    cluster.spec["watchdog"]["enabled"] = cluster.spec["backup"]["enabled"] = True
    cluster.run("apply", "--create")

    def takes(command, trips):
        world = Metered()
        getattr(Cluster(load_spec(cluster.spec_path), world=world), command)()
        print(command, world.sent)
        return len(world.sent) == trips and sum(world.sent) < FOUR_FLIGHTS

    # A probe that times out on a busy machine costs another look, so the best of several runs counts.
    wait_until(lambda: takes("status", 1), "status to take one round trip")
    wait_until(lambda: takes("plan", 1), "plan to take one round trip")
    wait_until(lambda: takes("apply", 2), "apply to take two round trips")


def test_a_look_that_needs_more_of_the_agent_is_repeated_with_all_of_it(loopback_cluster, monkeypatch):
    # So that the connection expects the first parcel to be enough.
    monkeypatch.setattr(Observing, "dial", None, raising=False)
    cluster, world = loopback_cluster("a"), Metered()
    cluster.write_spec()
    spec = load_spec(cluster.spec_path)
    link = world.connect(spec.members[0], spec.ssh)
    try:
        assert [link.call("dial", {"targets": []}, lambda: 60) for _ in range(2)] == [[], []]
    finally:
        link.close()
    assert [size > len(agent_source.remainder()) for size in world.sent[1:]] == [True, False]
