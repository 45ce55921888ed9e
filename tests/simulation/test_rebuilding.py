"""Restore and recovery: killed at every point, and with hosts that go and come back meanwhile."""

import pytest

from etcdward.errors import FailedError, RefusedError
from etcdward.features import planners
from tests.simulation.disasters import DISASTERS, Disaster, Incident, back, blank, damaged, lost, points_of
from tests.simulation.promises import Violation
from tests.simulation.rebuild_promises import NO_SILENT_LOSS, ONE_CLUSTER
from tests.simulation.scenarios import FIVE, SECURE, THREE, stopped, wiped, with_members, with_version
from tests.simulation.test_judge import NEEDED_FOR
from tests.simulation.world import Killed

TWO_OF_FIVE = Disaster("recover", (stopped("b"), lost("cde")), "cde", FIVE)
ONE_SURVIVOR = Disaster("recover", (wiped("bc"),))


def ends_in(kind, outcome, *words):
    assert isinstance(outcome, kind), outcome
    for word in words:
        assert word in f"{outcome.message} {outcome.remedy}"


@pytest.mark.parametrize("disaster", DISASTERS)
def test_a_run_killed_at_any_point_is_finished_by_the_next_and_not_repeated(disaster):
    # Nothing changes between the end of one operation and the point before the next.
    for point in [at for at, (_, phase) in enumerate(points_of(DISASTERS[disaster])) if phase != "before"]:
        incident = Incident(disaster)
        assert isinstance(incident.interrupted(point), Killed)
        incident.sim.pass_time(point % 3 * 5)
        if not incident.has_concluded():
            incident.succeeds()
        repeat = "--again" if incident.disaster.command == "restore" else "nothing to recover"
        ends_in(RefusedError, incident.run(), repeat)
        incident.ends_well()
        assert len(incident.sim.watch.born) == 2, incident.story()


@pytest.mark.parametrize("disaster", ["recover-from-lost-hosts", "restore-onto-one-blank-host"])
def test_fenced_hosts_that_return_after_a_kill_at_any_point_cost_no_write_silently(disaster):
    for point in [at for at, (_, phase) in enumerate(points_of(DISASTERS[disaster])) if phase != "before"]:
        incident = Incident(disaster)
        incident.interrupted(point)
        incident.happen(back("bc"), stopped("bc"))
        outcome = incident.run()
        if isinstance(outcome, RefusedError):
            a_has_data = incident.sim.host("a").data is not None
            replace = ["b", "c"] if incident.has_concluded() else [] if a_has_data else ["a"]
            incident.succeeds("apply", replace=replace)
        incident.sim.watch.matches(incident.sim.etcd, THREE)
        incident.sim.watch.nothing_else_was_lost(incident.sim.etcd)


@pytest.mark.parametrize("before", [THREE, SECURE], ids=["plain", "tls"])
def test_a_fenced_majority_does_not_outvote_the_host_that_was_restored(before):
    incident = Incident(Disaster("restore", (lost("bc"), blank("a")), "bc", before))
    incident.succeeds()
    incident.happen(back("bc"))
    ends_in(RefusedError, incident.run("apply", replace=["b", "c"]), "etcdward stop b c")
    incident.succeeds("stop", member=["b", "c"])
    ends_in(RefusedError, incident.run("apply"), "--replace b --replace c")
    incident.succeeds("apply", replace=["b", "c"])
    incident.ends_well()


def test_a_recovery_takes_the_most_advanced_of_the_sound_survivors():
    incident = Incident(Disaster("recover", (stopped("a"), damaged("c"), wiped("d"), lost("e")), "e", FIVE))
    incident.succeeds()
    incident.ends_well()
    assert incident.sim.watch.owed["b"] > incident.sim.watch.owed["a"]


def test_a_host_that_could_be_reached_is_not_recorded_as_fenced():
    incident = Incident(Disaster("recover", (stopped("b"), lost("cde")), "bcde", FIVE))
    incident.kill_after("set_aside")
    assert incident.sim.host("b").data
    incident.succeeds()
    incident.ends_well()


def test_a_recovery_whose_source_dies_goes_on_from_the_next_survivor():
    incident = Incident(TWO_OF_FIVE)
    incident.kill_after("write_files", 2)
    incident.happen(lost("a"))
    incident.succeeds(fenced="acde")
    incident.ends_well()


def test_a_recovery_is_dropped_when_a_stopped_member_with_sound_data_makes_a_quorum():
    incident = Incident(Disaster("recover", (stopped("abc"), lost("bc")), "bc"))
    incident.kill_after("write_files")
    incident.sim.host("b").powered = True
    ends_in(RefusedError, incident.run("apply"), "unfinished")
    ends_in(RefusedError, incident.run(fenced=""), "are a quorum", "etcdward apply")
    incident.spec = with_members(THREE, drop="c")
    incident.succeeds("apply", remove=["c"])
    assert len(incident.sim.watch.born) == 1


def test_data_that_was_tried_with_another_version_does_not_count_as_ready():
    incident = Incident("restore")
    incident.kill_after("write_files")
    incident.spec = with_version(THREE, "3.6.5")
    ends_in(RefusedError, incident.run(), "was not tried with etcd 3.6.5", "--again", f'"{THREE.version}"')
    assert all(incident.sim.host(name).data for name in "abc")
    incident.succeeds(again=True)
    incident.ends_well()


def no_release(name):
    return lambda sim: sim.host(name).releases.clear()


def test_a_survivor_without_etcd_counts_toward_a_quorum():
    incident = Incident(Disaster("recover", (stopped("abc"), lost("c"), no_release("a")), "c"))
    ends_in(RefusedError, incident.run(), "a, b have sound data")


def test_a_survivor_without_etcd_is_given_one_and_read_by_the_next_run():
    incident = Incident(Disaster("recover", (*TWO_OF_FIVE.troubles, stopped("a"), no_release("a")), "cde", FIVE))
    ends_in(RefusedError, incident.run(), "run the command again")
    incident.succeeds()
    incident.ends_well()


def test_a_survivor_that_could_not_be_read_stops_the_recovery():
    incident = Incident(TWO_OF_FIVE)
    incident.sim.host("a").short_of_memory = True
    ends_in(FailedError, incident.run(), "was not read")
    assert not any(host.aside for host in incident.sim.etcd.hosts.values())


@pytest.mark.parametrize("version", ["3.5.30", "3.4.45", "3.6.14"])
def test_a_recovery_neither_goes_back_nor_changes_the_line(version):
    incident = Incident(Disaster("recover", (lost("bc"),), "bc", spec=with_version(THREE, version)))
    ends_in(RefusedError, incident.run(), 'etcd.version = "3.5.33"')


def test_a_recovery_that_read_every_voter_still_warns_of_the_last_moment():
    warnings = " ".join(Incident("recover-after-a-move").run().warnings)
    assert "Every voter was read. If they were not stopped cleanly, the last moment's writes may be lost" in warnings


def test_a_founder_lost_before_the_switch_must_be_fenced():
    incident = Incident("restore")
    ends_in(FailedError, incident.interrupted(incident.point_after("write_files", 3), lost("b")), "--fenced b")
    incident.succeeds(fenced="b")
    incident.ends_well()


@pytest.mark.parametrize("fenced", ["", "c"])
def test_a_founder_lost_after_the_switch_is_an_error_unless_it_is_fenced(fenced):
    incident = Incident("restore")
    incident.kill_after("activate_data")
    incident.happen(lost("c"))
    if fenced:
        incident.succeeds(fenced=fenced)
    else:
        ends_in(FailedError, incident.run(), "without c", "etcdward apply --remove c")
    incident.spec = with_members(THREE, drop="c")
    incident.succeeds("apply", remove=["c"])
    incident.ends_well()


@pytest.mark.parametrize("fenced", ["", "b"])
def test_a_learner_whose_host_dies_is_left_to_apply(fenced):
    incident = Incident(ONE_SURVIVOR)
    incident.kill_after("start", 2)
    incident.happen(lost("b"))
    ends_in(FailedError, incident.run(fenced=fenced), "without b", "etcdward apply --remove b")
    incident.spec = with_members(THREE, drop="b")
    incident.succeeds("apply", remove=["b"])
    incident.ends_well()


@pytest.mark.parametrize("others", [(), (stopped("ab"),)], ids=["serving", "stopped"])
def test_a_founder_wiped_after_the_switch_is_left_to_apply_and_newer_writes_are_kept(others):
    incident = Incident("restore")
    incident.kill_after("start", 3)
    incident.happen(lambda sim: sim.pass_time(10), wiped("c"), *others)
    ends_in(FailedError, incident.run(), "without c", "etcdward apply --replace c")
    incident.succeeds("apply", replace=["c"])
    incident.ends_well()
    assert len(incident.sim.watch.born) == 2


def test_a_new_cluster_that_loses_its_quorum_is_recovered_with_its_newer_writes():
    incident = Incident("restore")
    incident.kill_after("start", 3)
    incident.happen(lambda sim: sim.pass_time(10), wiped("bc"))
    ends_in(FailedError, incident.run(), "no quorum without b, c", "etcdward recover --again")
    incident.succeeds("recover", again=True)
    assert incident.sim.watch.owed["a"]
    assert not incident.sim.watch.owed["a"] & ~incident.sim.watch.log.writes


def test_apply_leaves_an_unfinished_restore_alone():
    incident = Incident("restore")
    incident.kill_after("set_aside")
    ends_in(RefusedError, incident.run("apply", replace=["a"]), "etcdward restore saved.db --confirm main")


def hosts_out_of_reach(without):
    """The gate's own turn comes once a procedure is recorded. Here a majority drops out of the operator's sight."""
    incident = Incident("restore", without=without)
    incident.kill_after("write_files", 3)
    incident.sim.cut_off |= {"b", "c"}
    return incident, incident.run()


def restored_twice(without):
    incident = Incident("restore", without=without)
    incident.succeeds()
    incident.sim.pass_time(5)
    return incident, incident.run()


def only_stopped(without):
    incident = Incident(Disaster("recover", (stopped("abc"),)), without=without)
    return incident, incident.run()


def quorum_for_a_moment(without):
    """Between the reading and the plan, b comes back, and the cluster takes writes until b is lost again."""
    incident = Incident("recover-from-lost-hosts", without=without)
    return incident, incident.interrupted(incident.point_after("read_survivor"), back("b"), lost("b"))


def fenced_host_is_back(without):
    """While the recovery lies half done, b and c take writes. Then c is lost again."""
    incident = Incident("recover-from-lost-hosts", without=without)
    incident.kill_after("set_aside")
    incident.happen(back("bc"), lost("c"))
    return incident, incident.run()


# For each rule, where it matters, what the refusal says, and which promise falls without it.
NEEDED_IN = {
    "fence_every_host": (hosts_out_of_reach, "--fenced b --fenced c", ONE_CLUSTER),
    "never_restore_twice": (restored_twice, "--again", NO_SILENT_LOSS),
    "recover_only_without_quorum": (only_stopped, "are a quorum", "no recovery without need"),
    "recover_from_the_newest": (quorum_for_a_moment, "has committed more", NO_SILENT_LOSS),
    "heed_fenced_hosts_that_return": (fenced_host_is_back, "--again", NO_SILENT_LOSS),
}


@pytest.mark.parametrize(
    "rule",
    [r for r in planners.REBUILD.rules if r not in (*planners.RULES, *NEEDED_FOR)],
    ids=lambda rule: rule.__name__,
)
def test_a_promise_is_broken_without_the_rule(rule):
    play, refusal, promise = NEEDED_IN[rule.__name__]
    ends_in(RefusedError, play(None)[1], refusal)
    with pytest.raises(Violation, match=promise):
        play(rule)[0].ends_well()


def test_again_recovers_from_a_fenced_host_that_is_back():
    incident, _ = fenced_host_is_back(None)
    incident.succeeds(fenced="c", again=True)
    incident.ends_well()


def test_a_recovery_that_can_reach_only_a_learner_says_which_host_it_lacks():
    incident = Incident("recover-after-a-move")
    outcome = incident.interrupted(incident.point_after("start", 2), lambda sim: sim.host("a").links[0].close())
    ends_in(FailedError, outcome, "without a", "run the command again")
    incident.succeeds()
    incident.ends_well()
