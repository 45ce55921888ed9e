"""Upgrades through several releases, and changes while a host is away."""

from random import Random

import pytest
from msgspec.structs import replace

from etcdward.errors import RefusedError
from etcdward.spec.model import Auth, User
from tests.simulation import scenarios as sc
from tests.simulation.scenarios import founded, spec_of, with_flags, with_members, with_version
from tests.simulation.test_probation import TUNED, run
from tests.simulation.test_rolling import kill
from tests.simulation.world import Killed

OLD = spec_of(version="3.4.23")
NEW = with_version(OLD, "3.7.1")


def versions(sim):
    return {".".join(map(str, host.server.command.version)) for host in sim.etcd.hosts.values() if host.server}


@pytest.mark.parametrize(("old", "stops"), [("3.4.23", 3), ("3.5.16", 2), ("3.6.5", 1)])
def test_the_plan_shows_each_point_of_no_return_and_every_release_is_there_before_the_first_restart(old, stops):
    sim = founded(with_version(OLD, old)).copy(1)
    assert "--stepwise" in sim.run(NEW, "apply").remedy
    plan = run(sim, NEW, "plan", stepwise=True)
    actions = [step.action for step in plan.steps]
    assert sum(step.irreversible for step in plan.steps) == stops <= actions.count("save-snapshot")
    assert "install-release" not in actions[actions.index("restart-member") :]
    done = [step.action for step in run(sim, NEW, stepwise=True).steps]
    assert versions(sim) == {"3.7.1"} and done.count("restart-member") == actions.count("restart-member")


def test_an_obstacle_of_a_later_release_stops_it_before_any_restart():
    sim = founded(OLD).copy(1)
    sc.v2_keys(sim)
    assert "v2 store" in sim.run(NEW, "apply", {"stepwise": True}).message
    assert versions(sim) == {"3.4.23"}


def test_a_run_that_is_killed_anywhere_goes_on():
    whole = founded(OLD).copy(1)
    run(whole, NEW, stepwise=True)

    for point in Random(1).sample([at for at, (op, _) in enumerate(whole.points) if op != "observe"], 8):
        sim = founded(OLD).copy(1)
        sim.strikes = {point: kill}
        assert isinstance(sim.run(NEW, "apply", {"stepwise": True}), Killed)
        sim.watch.actor = None
        run(sim, NEW, stepwise=True)
        assert versions(sim) == {"3.7.1"}


def test_five_members_are_changed_without_one_which_catches_up_later():
    five = spec_of("abcde", tls="auto")
    sim, changed = founded(five).copy(1), replace(with_flags(five, TUNED), auth=Auth(users=(User("app"),)))
    sc.dead("e")(sim)
    sim.etcd.settle()
    assert "--without e" in sim.run(changed, "apply").remedy
    assert "e is left out" in run(sim, changed, without=["e"]).warnings[0]
    run(sim, changed, "renew_certificates", member=list("abcd"))
    assert "app" in sim.etcd.logins.users
    assert all(sim.host(name).server.command.flags["snapshot-count"] == "5000" for name in "abcd")
    sim.host("f")
    for unsafe, why in (
        (with_version(changed, "3.6.14"), "every member"),
        (with_members(changed, add="f"), "voter is down"),
    ):
        refusal = sim.run(unsafe, "apply", {"without": ["e"]})
        assert isinstance(refusal, RefusedError) and why in refusal.message
    assert "voter is down" in sim.run(changed, "apply", {"without": ["e"], "replace": ["b"]}).message
    assert sim.etcd.leader_of(sim.host("b"))
    sim.host("e").boot(sim.etcd.now)
    sim.pass_time(30)
    assert run(sim, changed).changed


def test_a_member_is_added_beside_one_whose_host_only_ssh_cannot_reach():
    three = spec_of(tls="auto")
    sim = founded(three).copy(1)
    sim.host("d")
    outcome = sim.run(with_members(three, add="d"), "apply", {"without": ["c"]}, cut_off={"c"})
    assert [step.member for step in outcome.steps if step.action == "promote-learner"] == ["d"]
