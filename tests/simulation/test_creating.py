"""A creation that is interrupted, and then run again with other members."""

from functools import partial
from unittest.mock import MagicMock

import pytest
from msgspec.structs import replace

from tests.simulation import scenarios as sc
from tests.simulation.etcd import FATAL_FLAG
from tests.simulation.host import RECORD
from tests.simulation.scenarios import spec_of, with_flags
from tests.simulation.test_probation import run
from tests.simulation.world import Killed, Simulation


def blank(names="abcde", timing=1):
    sim = Simulation().copy(timing)
    for name in names:
        sim.host(name)
    return sim


def first_start():
    sim = blank()
    run(sim, sc.THREE, create=True)
    return sim.points.index(("start", "before"))


def with_one_founder_started(started):
    def lose_the_others(*_):
        for link in [link for name in "abc" if name != started for link in sim.host(name).links]:
            link.close()

    sim = blank()
    sim.strikes = {first_start(): lose_the_others}
    sim.run(sc.THREE, "apply", {"create": True})
    assert [name for name in "abc" if sim.host(name).data] == [started]
    return sim


def with_a_founder_that_has_yet_to_write():
    def kill_once_it_runs(link, *_):
        if link.host.server:
            raise Killed

    sim = blank()
    sim.etcd.launch = lambda host: host.launch(sim.etcd.now, 999, 10**7)
    sim.strikes = dict.fromkeys(range(first_start(), 500), kill_once_it_runs)
    assert isinstance(sim.run(sc.THREE, "apply", {"create": True}), Killed)
    sim.watch.actor, sim.strikes = None, {}
    del sim.etcd.launch
    sim.pass_time(60)
    assert sim.host("a").server and not sim.host("a").data
    return sim


@pytest.mark.parametrize("started", "abc")
def test_a_creation_that_started_one_founder_is_finished_whichever_that_was(started):
    run(with_one_founder_started(started), sc.THREE, create=True)


def test_a_founder_that_has_yet_to_write_is_not_said_to_have_exited():
    sim = with_a_founder_that_has_yet_to_write()
    error = sim.run(sc.THREE, "apply", {"create": True})
    assert (error.host, error.message) == ("a", "etcd is still loading its data") and sim.host("a").server


@pytest.mark.parametrize("interrupted", [partial(with_one_founder_started, "a"), with_a_founder_that_has_yet_to_write])
def test_a_spec_that_drops_most_founders_is_told_to_destroy_and_begin_again(interrupted):
    sim = interrupted()
    remedy = sim.run(spec_of("ade"), "apply", {"create": True}).remedy
    assert "began with a, b, c" in remedy and "etcdward destroy" in remedy
    run(sim, sc.THREE, "destroy", confirm_name="main")
    run(sim, spec_of("ade"), create=True)


def test_a_spec_that_drops_most_founders_is_applied_once_they_have_finished_the_creation():
    sim = with_one_founder_started("a")
    assert "Put them back in the spec" in sim.run(spec_of("ade"), "apply", {"create": True}).remedy
    run(sim, sc.THREE, create=True)
    run(sim, spec_of("ade"), remove=["b", "c"])


def test_the_hosts_of_a_failed_creation_may_go_to_another_cluster():
    sim, other = blank(), blank("bc", 2)
    sim.run(with_flags(sc.THREE, FATAL_FLAG), "apply", {"create": True})
    run(other, replace(spec_of("bc"), name="other"), create=True)
    theirs = {name: other.host(name) for name in "bc"}
    pids = [host.server.pid for host in theirs.values()]
    sim.etcd.hosts.update(theirs)
    # The checks know of one cluster only.
    sim.watch = sim.etcd.watch = MagicMock(actor=None, log=None)
    run(sim, spec_of("ade"), create=True)
    assert [peer.name for peer in sim.host("a").data.log.members] == ["a", "d", "e"]
    assert [host.server.pid for host in theirs.values()] == pids


@pytest.mark.parametrize("record", [{}, {RECORD: "{"}])
def test_founders_that_serve_and_have_lost_their_records_are_not_founded_over(record):
    def kill_once_two_run(*_):
        if sim.host("a").server and sim.host("b").server:
            raise Killed

    sim = blank()
    sim.strikes = dict.fromkeys(range(500), kill_once_two_run)
    sim.run(sc.THREE, "apply", {"create": True})
    sim.watch.actor, sim.strikes = None, {}
    sim.pass_time(60)
    assert sim.etcd.leaders and not sim.host("c").data
    for name in "ab":
        del sim.host(name).files[RECORD]
        sim.host(name).files.update(record)
    sim.run(spec_of("cde"), "apply", {"create": True})
    assert len({host.data.log.cluster_id for host in sim.etcd.hosts.values() if host.data}) == 1
