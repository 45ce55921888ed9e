"""A member can take a peer that works to be inactive for good, and then refuses changes of membership."""

import re
import socket
import urllib.request

from tests.support.changes import created, leader_and_followers, voters
from tests.support.waiting import wait_until


def active_peers(cluster, name):
    with urllib.request.urlopen(f"http://127.0.0.1:{cluster.setting(name, 'metrics_port')}/metrics") as reply:
        return sum(line.endswith(b" 1\n") for line in reply if line.startswith(b"etcd_network_active_peers"))


def streams_made(cluster, name):
    log = (cluster.member_folder(name) / "etcd.log").read_text()
    return len(re.findall("established (?:a )?TCP streaming connection", log))


def hold_a_raft_message(port):
    """As the network does with one that was sent to a host as it crashed."""
    with socket.create_server(("127.0.0.1", port)) as listener:
        listener.settimeout(30)
        for _ in range(1000):
            connection, _ = listener.accept()
            if connection.recv(16).startswith(b"POST /raft "):
                return connection
            connection.close()
    raise AssertionError("the leader sent no message outside its streams")


def test_a_member_is_removed_although_the_leader_takes_another_to_be_inactive(loopback_cluster):
    cluster = created(loopback_cluster("abc"), tls="off")
    leader, (returning, leaving) = leader_and_followers(cluster)
    cluster.run("stop", returning)
    with hold_a_raft_message(cluster.setting(returning, "peer_port")):
        before = streams_made(cluster, leader)
        cluster.run("start", returning)
        # A stream that came up later would mark the peer as active again.
        wait_until(lambda: streams_made(cluster, leader) >= before + 4, "two streams each way")
    wait_until(lambda: active_peers(cluster, leader) == 1, "the message to fail, long after its time")

    cluster.drop_member(leaving)
    cluster.run("apply", "--remove", leaving, "--timeout", "20")
    assert (voters(cluster), active_peers(cluster, leader)) == (cluster.members, 0)
