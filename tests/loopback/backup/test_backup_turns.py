"""The lease through which hosts take turns."""

import json
import re
from datetime import datetime
from itertools import pairwise

import pytest

from etcdward.agent.backup import state, turn
from etcdward.core.service.site import site_of
from etcdward.spec.file import load_spec
from tests.support.bulk import fill
from tests.support.waiting import wait_until


@pytest.mark.parametrize(("line", "tls"), [(0, "auto"), (-1, "off")])
def test_one_host_at_a_time_has_the_turn_and_the_data_shows_no_trace(loopback_cluster, mirror, line, tls):
    cluster = loopback_cluster("a", mirror.newest_of_each_line[line])
    cluster.spec |= {"tls": {"mode": tls}, "auth": {"enabled": True}}
    cluster.run("apply", "--create")
    site = site_of(load_spec(cluster.spec_path).members[0])
    with turn.taken(site, 0) as first, turn.taken(site, 0) as second:
        assert (first, second) == (True, False)
    with turn.taken(site, 0) as third:
        assert third
    assert cluster.run("ctl", "--", "get", "key", "-w", "json").json()["header"]["revision"] == 1


def defragmentations(cluster, name):
    """When each began and ended, by etcd's own log."""
    lines = (cluster.member_folder(name) / "etcd.log").read_text().splitlines()
    marks = [json.loads(line) for line in lines if re.search('"msg":"(starting|finished) defragment"', line)]
    times = [datetime.fromisoformat(mark["ts"]) for mark in marks]
    return list(zip(times[::2], times[1::2], strict=False))


@pytest.mark.long
def test_scheduled_defragmentation_waits_for_every_member_and_never_overlaps(loopback_cluster):
    cluster = loopback_cluster("abc")
    cluster.spec["defrag"] = {"threshold": 50, "least_gain_mib": 2, "every": "1s"}
    cluster.run("apply", "--create")
    fill(cluster, 6)
    cluster.run("stop", "c")
    revision = cluster.etcdctl("del", "--prefix", "/bulk/", "-w", "json", member="a").json()["header"]["revision"]
    cluster.etcdctl("compaction", "--physical", revision, member="a")

    def warned():
        # Freed pages are counted only after later commits.
        cluster.etcdctl("put", "key", "value", member="a")
        return "c does not answer" in str(cluster.json("status", expect=4)["warnings"])

    wait_until(warned, "a warning")
    site = site_of(load_spec(cluster.spec_path).members[0])
    with turn.taken(site, 60) as ours:
        cluster.run("start", "c")
        for _ in range(2):
            looked = state.read(site).defrag_looked
            wait_until(lambda looked=looked: state.read(site).defrag_looked != looked, "another look")
        assert ours and not any(defragmentations(cluster, name) for name in "abc")
    with cluster.writer() as writer:
        wait_until(lambda: all(defragmentations(cluster, name) for name in "abc"), "each member's turn")
    writer.assert_on_every_member(cluster)
    spans = sorted(span for name in "abc" for span in defragmentations(cluster, name))
    assert all(earlier[1] < later[0] for earlier, later in pairwise(spans))
