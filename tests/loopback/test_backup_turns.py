"""The lease through which hosts take turns."""

import pytest

from etcdward.adapters.specfile import load_spec
from etcdward.agent.backup import turn
from etcdward.agent.site import Site
from etcdward.render.site import site_of


@pytest.mark.parametrize(("line", "tls"), [(0, "auto"), (-1, "off")])
def test_one_host_at_a_time_has_the_turn_and_the_data_shows_no_trace(loopback_cluster, mirror, line, tls):
    cluster = loopback_cluster("a", mirror.newest_of_each_line[line])
    cluster.spec |= {"tls": {"mode": tls}, "auth": {"enabled": True}}
    cluster.run("apply", "--create")
    site = Site(**site_of(load_spec(cluster.spec_path).members[0]))
    with turn.taken(site, 0) as first, turn.taken(site, 0) as second:
        assert (first, second) == (True, False)
    with turn.taken(site, 0) as third:
        assert third
    assert cluster.run("ctl", "--", "get", "key", "-w", "json").json()["header"]["revision"] == 1
