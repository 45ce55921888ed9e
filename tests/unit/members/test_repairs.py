"""Repairs that fail must leave a way on. The hosts are simulated."""

import pytest

from etcdward.errors import EtcdwardError, FailedError
from tests.simulation.agent import ASKING_ETCD
from tests.simulation.disasters import Disaster, Incident, back, lost
from tests.simulation.etcd import FATAL_FLAG, ISOLATING_FLAG
from tests.simulation.scenarios import THREE, cannot_run, founded, isolated, wiped, with_flags, with_members
from tests.simulation.schedule import Play, Schedule, points_of


@pytest.mark.parametrize("flag", [FATAL_FLAG, ISOLATING_FLAG], ids=["fatal", "isolating"])
def test_bad_settings_applied_during_an_outage_do_not_outlast_it(flag):
    sim = founded(THREE).copy(0)
    for name in "abc":
        isolated(name)(sim)
    sim.shake()
    sim.pass_time(10)
    assert isinstance(sim.run(with_flags(THREE, flag), "apply"), FailedError)
    sim.calm()
    sim.watch.matches(sim.etcd, THREE)


@pytest.mark.parametrize("trouble", [cannot_run("b", "3.5.33"), isolated("b")], ids=["exits", "never-serves"])
def test_a_learner_that_cannot_join_does_not_hold_a_recovery_open(trouble):
    incident = Incident(Disaster("recover", (wiped("bc"), trouble)))
    error = incident.run()
    assert isinstance(error, FailedError), incident.story()
    assert (error.host, "the recovery has ended" in error.message) == ("b", True)
    assert "etcdward apply --remove b" in error.remedy
    incident.spec = with_members(THREE, drop="b")
    incident.succeeds("apply", remove=["b"])
    incident.ends_well()


def test_a_leaver_whose_host_is_lost_midway_is_not_forgotten():
    struck = 0
    first_change = next(at for at, (op, _) in enumerate(points_of("shrink")) if op in ASKING_ETCD)
    for point in range(first_change, len(points_of("shrink"))):
        play = Play(Schedule("shrink"))
        sim, leaver = play.sim, play.sim.host("d")
        sim.strikes = {point: lambda *_, leaver=leaver: [link.close() for link in list(leaver.links)]}
        outcome = sim.run(play.spec, "apply", {"remove": ["d"]})
        struck += bool(leaver.enabled)
        assert isinstance(outcome, EtcdwardError) or not leaver.enabled, play.story()
        sim.run(play.spec, "apply", {"remove": ["d"]})
        assert not leaver.enabled, play.story()
    assert struck


def test_the_remedy_works_when_a_newcomer_is_lost_from_a_recovery_beside_a_fenced_host():
    incident = Incident(Disaster("recover", (lost("a"), wiped("b")), "a"))
    error = incident.interrupted(incident.point_after("activate_data"), lost("b"))
    assert error.remedy.startswith("Delete the fenced a from the spec for now. Bring b back and run `etcdward apply`")
    incident.happen(back("b"))
    assert "to go on without it, delete it from the spec" in incident.run("apply").remedy
    incident.spec = with_members(THREE, drop="a")
    incident.succeeds("apply")
    incident.ends_well()


def test_a_learner_whose_first_start_left_debris_can_be_replaced():
    play = Play(Schedule("grow"))
    sim, newcomer = play.sim, play.sim.host("d")
    cannot_run("d", str(play.spec.version))(sim)
    assert isinstance(sim.run(play.spec, "apply"), FailedError)
    newcomer.broken_versions, newcomer.debris = (), True
    assert "--replace d" in sim.run(play.spec, "apply").remedy
    assert sim.run(play.spec, "apply", {"replace": ["d"]}).changed, play.story()
