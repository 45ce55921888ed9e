"""A rolling change that is interrupted, or meets another change or a failure on its way."""

from functools import partial

import pytest
from msgspec.structs import replace

from etcdward.errors import EtcdwardError, RefusedError
from tests.simulation import scenarios as sc
from tests.simulation.etcd import LATE_FLAG
from tests.simulation.scenarios import founded, with_flags, with_members
from tests.simulation.test_probation import TUNED, run
from tests.simulation.world import Killed


def kill(*_):
    raise Killed


def pids(sim):
    return {name: host.server.pid for name, host in sim.etcd.hosts.items() if host.server}


def after_the_first_raft_snapshot(sim, strike):
    whole = founded(sc.THREE).copy(1)
    run(whole, sc.V36)
    sim.strikes = {whole.points.index(("await_raft_snapshot", "after")): strike}


def test_a_member_is_not_restarted_a_second_time_once_another_has_failed():
    sim, seen = founded(sc.THREE).copy(1), {}

    def lose_another(link, op, phase):
        seen[link.host.name] = link.host.server.pid
        next(host for host in sim.etcd.hosts.values() if host is not link.host).power_off(None)
        sim.shake()

    after_the_first_raft_snapshot(sim, lose_another)
    assert isinstance(sim.run(sc.V36, "apply"), EtcdwardError)
    assert seen == {name: pids(sim)[name] for name in seen} != {}


@pytest.mark.parametrize("is_repaired", [False, True])
def test_an_upgrade_that_is_killed_between_the_restarts_and_then_fails_leaves_no_flag_behind(is_repaired):
    sim = founded(sc.THREE).copy(1)

    after_the_first_raft_snapshot(sim, kill)
    assert isinstance(sim.run(sc.V36, "apply"), Killed)
    sim.watch.actor = None
    if is_repaired:
        sc.stopped("c")(sim)
        run(sim, sc.V36, "repair")
    sc.on_every_host("broken_versions", (sc.V36.version,))(sim)
    assert "returned to its previous" in sim.run(sc.V36, "apply").message
    assert not any("snapshot-count" in host.server.command.flags for host in sim.etcd.hosts.values())


def test_an_error_does_not_count_one_member_of_three_as_a_quorum():
    sim = founded(sc.THREE).copy(1)
    state = sim.run(with_flags(sc.THREE, TUNED), "apply", cut_off={"b", "c"}).cluster_state
    assert state == "1 of 3 voters are serving (a); it has a quorum, with members that were not seen to serve"


def test_a_second_election_in_a_long_wait_gets_as_much_time_as_the_first():
    sim = founded(sc.THREE).copy(1)
    cut_off, *others = sorted(sim.etcd.hosts.values(), key=lambda host: host in sim.etcd.leaders)
    cut_off.partitioned, before = True, [host.server.pid for host in others]
    sim.shake()

    def depose():
        for host in others:
            host.server.leader = None

    sim.cures = [(sim.etcd.now + seconds, depose) for seconds in (15, 55)]
    assert isinstance(sim.run(with_flags(sc.THREE, TUNED), "apply"), EtcdwardError)
    assert (sim.cures, [host.server.pid for host in others]) == ([], before)


def test_a_change_that_was_killed_in_its_soak_does_not_reach_a_second_member_unsoaked():
    sim, spec = founded(sc.THREE).copy(1), sc.with_soak(sc.LATE, 30)

    sim.cures = [(sim.etcd.now + 3, kill)]
    assert isinstance(sim.run(spec, "apply"), Killed)
    sim.watch.actor = None
    untouched = {name: host.server.pid for name, host in sim.etcd.hosts.items() if name != "a"}
    assert isinstance(sim.run(spec, "apply"), EtcdwardError)
    assert untouched == {name: sim.host(name).server.pid for name in untouched}


def test_a_member_on_probation_for_another_change_does_not_use_up_the_soak():
    sim, tuned = founded(sc.THREE).copy(1), sc.with_soak(with_flags(sc.THREE, TUNED), 30)
    run(sim, tuned)
    late = replace(tuned, members=(tuned.members[0], *with_flags(tuned, LATE_FLAG).members[1:]))
    assert isinstance(sim.run(late, "apply"), EtcdwardError)


def test_no_raft_snapshot_is_taken_for_settings_that_a_watchdog_has_given_up():
    sim, spec = founded(sc.THREE).copy(1), with_flags(sc.V36, LATE_FLAG)
    sc.on_every_host("watched", True)(sim)
    sim.cures = [(sim.etcd.now + 10, kill)]
    assert isinstance(sim.run(spec, "apply"), Killed)
    sim.watch.actor = None
    sim.pass_time(200)
    sim.etcd.hand_over(sim.etcd.leaders[0], sim.host("a"))
    sim.shake()
    before = pids(sim)
    assert "--retry" in sim.run(spec, "apply").remedy
    assert pids(sim) == before


def test_a_raft_snapshot_that_failed_is_not_taken_for_done():
    def upgraded(strikes):
        sim = founded(sc.THREE).copy(1)
        sim.strikes = {point: partial(strike, sim) for point, strike in strikes.items()}
        sim.run(sc.V36, "apply")
        return sim

    def die(sim, *_):
        sim.host("a").exit(sim.etcd.now, "killed")
        sim.shake()

    waiting = upgraded({}).points.index(("await_raft_snapshot", "before"))
    going_back = upgraded({waiting: die}).points.index(("start", "after"), waiting)
    next_start = upgraded({waiting: die, going_back: die}).points.index(("start", "before"), going_back)
    sim = upgraded({waiting: die, going_back: die, next_start: lambda sim, *_: sim.pass_time(6)})
    restarts = [text for _, _, text in sim.story if "a: restart" in text]
    assert ["raft snapshot" in text for text in restarts[:2]] == [True, True]


@pytest.mark.parametrize(("old", "new"), [(sc.THREE, sc.V36), (sc.V36, sc.THREE)])
def test_a_swap_of_members_that_their_versions_forbid_is_refused_at_once_and_its_advice_works(old, new):
    sim, swapped = founded(old).copy(1), with_members(new, add="d", drop="c")
    sim.host("d")
    before, refusal = pids(sim), sim.run(swapped, "apply", {"remove": ["c"], "allow_downgrade": True})
    assert isinstance(refusal, RefusedError) and "Put c back" in refusal.remedy and pids(sim) == before
    run(sim, with_members(new, add="d"), allow_downgrade=True)
    run(sim, swapped, remove=["c"])


@pytest.mark.parametrize("added", ["", "d"])
@pytest.mark.parametrize(("old", "new"), [(sc.THREE, sc.V36), (sc.V36, sc.THREE)])
def test_a_replacement_that_the_versions_forbid_is_refused_with_advice_that_works(old, new, added):
    sim, (old, new) = founded(old).copy(1), (with_members(spec, add=added) for spec in (old, new))
    sim.host("d")
    before, refusal = pids(sim), sim.run(new, "apply", {"replace": ["c"], "allow_downgrade": True})
    assert f"Keep etcd {old.version} in the spec" in refusal.remedy and pids(sim) == before
    run(sim, old, replace=["c"])
    run(sim, new, allow_downgrade=True)


def test_a_newcomer_waits_for_the_end_of_a_downgrade_that_an_earlier_run_began():
    def downgraded(strikes):
        sim = founded(sc.V36).copy(1)
        sim.host("d")
        sim.strikes = strikes
        sim.run(grown, "apply", {"allow_downgrade": True})
        return sim

    grown = with_members(sc.THREE, add="d")
    sim = downgraded({downgraded({}).points.index(("start", "after")): kill})
    sim.watch.actor = None
    run(sim, grown, allow_downgrade=True)
    restarted = max(at for at, _, text in sim.story if ": restart" in text)
    assert min(at for at, _, text in sim.story if "add as a learner" in text) > restarted + 10


def test_a_repair_without_a_quorum_changes_the_settings_and_leaves_the_peer_urls_for_later():
    sim, spec = founded(sc.THREE).copy(1), sc.with_peer_port(with_flags(sc.THREE, TUNED), 2390)
    seen = set()

    def note(*_):
        flags = [host.server.command.flags for host in sim.etcd.hosts.values() if host.server]
        seen.update((each["listen-peer-urls"][-4:], TUNED[0] in each) for each in flags)

    for host in sim.etcd.hosts.values():
        host.partitioned = True
    sim.shake()
    sim.strikes = dict.fromkeys(range(2000), note)
    assert isinstance(sim.run(spec, "apply"), EtcdwardError)
    assert seen == {("2380", False), ("2380", True)}


def test_a_frozen_member_whose_address_is_gone_moves_without_a_quorum_and_brings_it_back():
    sim = founded(sc.THREE).copy(1)
    sim.host("c").power_off(None)
    sim.host("b").addresses, sim.host("b").server.frozen = ("10.0.0.99",), True
    sim.shake()
    sim.pass_time(10)
    assert not sim.etcd.leaders
    sim.run(sc.with_address(sc.THREE, "b", "10.0.0.99"), "apply")
    assert sim.etcd.leaders


def on_other_ports(sim, spec):
    return sc.with_peer_port(spec, 2390)


def on_second_addresses(sim, spec):
    for number, name in enumerate("abc", 1):
        sim.host(name).addresses += (f"10.0.1.{number}",)
        spec = sc.with_address(spec, name, f"10.0.1.{number}")
    return spec


@pytest.mark.parametrize("moved", [on_other_ports, on_second_addresses])
@pytest.mark.parametrize("trouble", ["none", "exit late", "cannot start"])
@pytest.mark.parametrize("spec", [sc.THREE, sc.SECURE], ids=["plaintext", "tls"])
def test_stopped_members_get_a_quorum_back_before_they_move(spec, trouble, moved):
    sim = founded(spec).copy(1)
    if trouble == "exit late":
        run(sim, with_flags(spec, LATE_FLAG))
        sim.pass_time(200)
    sc.stopped("abc")(sim)
    if trouble == "cannot start":
        sc.on_every_host("broken_versions", (spec.version,))(sim)
        spec = sc.with_version(spec, "3.5.34")
    spec = moved(sim, spec)
    run(sim, spec)
    sim.watch.matches(sim.etcd, spec)


@pytest.mark.parametrize(
    ("names", "taken", "moving", "off"),
    [("a", "a", "a", ""), ("abc", "a", "a", "c"), ("abc", "a", "abc", "c"), ("abc", "ab", "ab", "")],
)
def test_a_member_whose_old_peer_port_is_taken_moves_without_a_quorum(names, taken, moving, off):
    spec = sc.spec_of(names)
    sim = founded(spec).copy(1)
    sc.stopped(names)(sim)
    for name in off:
        sim.host(name).power_off(None)
    for name in taken:
        sim.host(name).taken_peer_port = 2380
    members = (replace(member, peer_port=2390) if member.name in moving else member for member in spec.members)
    sim.run(replace(spec, members=tuple(members)), "apply", {"allow_downtime": True})
    assert sim.etcd.leaders
