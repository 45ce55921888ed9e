"""Planning decisions, on observations that the simulated hosts supply."""

from random import Random

import pytest
from msgspec.structs import replace

from etcdward.core.cluster.situation import Situation
from etcdward.core.hosts.agents import Agents
from etcdward.core.prediction import predict
from etcdward.core.request import Request
from etcdward.core.service.flags import Bootstrap
from etcdward.core.steps import RestartMember, RevertMember, SetDataAside, StartMember, StopMember
from etcdward.errors import RefusedError
from etcdward.features import planners
from etcdward.features.members import safety
from etcdward.features.members.steps import RemoveMember
from etcdward.features.versions import plan as versions
from tests.simulation import scenarios as sc
from tests.simulation.faults import Fault
from tests.simulation.scenarios import FIVE, ONE, THREE, founded, spec_of, with_flags, with_members, with_version
from tests.simulation.schedule import Play, Schedule, points_of
from tests.simulation.world import Operator, Simulation


def cluster(spec, *troubles):
    sim = founded(spec).copy(0)
    for name in "abcdef":
        sim.host(name)
    for trouble in troubles:
        trouble(sim)
        sim.shake()
    sim.pass_time(10)
    return sim


def look(sim, spec, **request):
    with Agents(spec, Operator(sim, "operator", spec, {}, set()), "operator") as agents:
        return Situation(spec, Request(**request), agents.observe())


STEPS = {
    "start": lambda s, name: StartMember(name, s.desired[name]),
    "join": lambda s, name: StartMember(name, s.desired[name], Bootstrap(())),
    "found": lambda s, name: StartMember(name, s.desired[name], Bootstrap((), "token")),
    "restart": lambda s, name: RestartMember(name, s.desired[name], "a test"),
    "revert": lambda s, name: RevertMember(name, s.desired[name], "a test"),
    "stop": lambda s, name: StopMember(name),
    "remove": lambda s, name: RemoveMember("a", name, s.peer(name).id),
    "set aside": lambda s, name: SetDataAside(name),
}
OLDER, FOUR = with_version(THREE, "3.5.30"), with_members(THREE, add="d")


@pytest.mark.parametrize(
    ("rule", "before", "spec", "troubles", "refused", "permitted", "asking"),
    [
        ("found_only_on_request", THREE, THREE, [], "found a", "found a", {"create": True}),
        ("name_what_is_lost", THREE, THREE, [], "remove c", "remove c", {"replace": frozenset("c")}),
        (
            "name_what_is_lost",
            THREE,
            FOUR,
            [sc.foreign_data],
            "set aside d",
            "set aside d",
            {"replace": frozenset("d")},
        ),
        ("name_the_downgrade", THREE, OLDER, [], "restart a", "restart a", {"allow_downgrade": True}),
        ("name_the_downgrade", THREE, OLDER, [], "restart a", "revert a", {}),
        ("never_restart_empty", THREE, FOUR, [sc.wiped("c")], "join c", "join d", {}),
        ("spare_live_data", THREE, FOUR, [sc.foreign_data], "set aside c", "set aside d", {}),
        ("contain_corruption", THREE, THREE, [sc.corrupt], "remove b", "remove c", {}),
        ("keep_quorum", THREE, THREE, [sc.stopped("c")], "stop b", "start c", {}),
        ("keep_quorum", THREE, THREE, [sc.isolated("c")], "restart b", "restart c", {}),
        ("keep_quorum", ONE, ONE, [], "restart a", "restart a", {"allow_downtime": True}),
        ("one_voter_down_at_a_time", FIVE, FIVE, [sc.stopped("e")], "restart b", "restart e", {}),
        ("removal_keeps_quorum", THREE, THREE, [sc.stopped("c")], "remove b", "remove c", {}),
    ],
)
def test_a_rule_refuses_harm_and_permits_repair(rule, before, spec, troubles, refused, permitted, asking):
    def answer(text, **request):
        s = look(cluster(before, *troubles), spec, **request)
        verb, name = text.rsplit(" ", 1)
        return getattr(safety, rule)(STEPS[verb](s, name), s)

    assert answer(refused) is not None
    assert answer(permitted, **asking) is None


@pytest.mark.parametrize(("lost", "permitted"), [("c", True), ("bc", False)])
def test_a_step_needs_the_locks_of_a_majority(lost, permitted):
    s = look(cluster(THREE, *map(sc.dead, lost)), THREE)
    assert (safety.hold_the_locks(STEPS["start"](s, "a"), s) is None) == permitted


@pytest.mark.parametrize(("voters", "spare"), [("a", 0), ("ab", 0), ("abc", 1), ("abcd", 1), ("abcde", 2)])
@pytest.mark.parametrize("trouble", [sc.stopped, sc.dead, sc.isolated])
def test_can_stop_says_yes_only_while_a_voter_is_spare(voters, spare, trouble):
    spec = spec_of(voters)
    for down in range(spare + 1):
        sim = cluster(spec, *map(trouble, voters[1 : down + 1]))
        assert sim.run(spec, "can_stop", {"member": "a"}).can_stop == (down < spare)
        assert not down or sim.run(spec, "can_stop", {"member": "b"}).can_stop


def test_an_election_is_not_taken_for_a_quorum_that_is_lost_anyway():
    sim = cluster(THREE)
    leader = sim.etcd.leaders[0]
    leader.stop()
    sim.shake()
    survivor = next(name for name in "abc" if name != leader.name)
    assert not sim.run(THREE, "can_stop", {"member": survivor}).can_stop
    assert sim.run(THREE, "restart", {"member": survivor}).exit_code == RefusedError.exit_code


V2 = spec_of(flags=(("enable-v2", "true"),))


@pytest.mark.parametrize(
    ("before", "spec", "troubles", "says"),
    [
        (spec_of(version="3.5.19"), sc.V36, [], "3.5.19 -> 3.5.33 -> 3.6.14"),
        (sc.V34, sc.V36, [], "3.4.45 -> 3.5.33 -> 3.6.14"),
        (sc.V34, with_members(sc.V36, add="d"), [], "skips one"),
        (V2, sc.V36, [], "v2 API"),
        (THREE, sc.V36, [sc.v2_keys], "v2 store"),
        (THREE, sc.V34, [], "no downgrade protocol"),
        (sc.V34, spec_of(version="3.5.1"), [], "3.5.1"),
    ],
)
def test_an_unsafe_change_of_version_is_refused_before_any_member_is_touched(before, spec, troubles, says):
    sim = cluster(before, *troubles)
    processes = [host.server for host in sim.etcd.hosts.values()]
    error = sim.run(spec, "apply", {"allow_downgrade": True})
    assert isinstance(error, RefusedError)
    assert says in str(error)
    assert [host.server for host in sim.etcd.hosts.values()] == processes
    sim.watch.matches(sim.etcd, before)


def test_the_last_member_on_the_old_line_is_not_removed_on_the_way_back_to_it():
    points = [at for at, point in enumerate(points_of("upgrade")) if point == ("start", "after")]
    play = Play(Schedule("upgrade", (Fault(points[1], "kill"),)))
    sim = play.sim
    sim.run(THREE, "apply")
    sim.pass_time(10)
    last = next(name for name, host in sim.etcd.hosts.items() if host.server.command.version == sc.V34.version)
    sc.wiped(last)(sim)
    sim.calm()
    error = sim.run(sc.V34, "apply", {"replace": [last], "allow_downgrade": True, "allow_downtime": True})
    assert "no downgrade protocol" in error.message
    assert sim.watch.log.line == (3, 4)


def test_there_is_no_way_back_in_the_seconds_before_the_clusters_version_rises():
    seen = look(cluster(THREE), sc.V34).observation
    lagging = {
        key: replace(host, facts=replace(host.facts, health=replace(host.facts.health, cluster_line=(3, 4))))
        for key, host in seen.hosts.items()
    }
    s = Situation(sc.V34, Request(allow_downgrade=True), replace(seen, hosts=lagging))
    assert "no downgrade protocol" in versions.version_allowed(s).reason


def test_an_upgrade_keeps_every_members_id_and_role():
    sim = cluster(THREE)
    members = sim.watch.log.members
    assert sim.run(sc.V36, "apply").changed
    assert sim.watch.log.members == members


@pytest.mark.parametrize(("running", "warned"), [("3.5.27", True), ("3.5.28", False)])
def test_the_plan_warns_on_crossing_the_patch_that_makes_listing_members_need_a_login(running, warned):
    plan = cluster(spec_of(version=running)).run(THREE, "plan")
    assert any("Patroni" in warning for warning in plan.warnings) == warned


@pytest.mark.parametrize("seed", range(30))
def test_apply_takes_the_disruptive_steps_that_plan_showed(seed):
    rng = Random(seed)
    before = spec = rng.choice([ONE, THREE, FIVE, sc.V34, sc.SECURE])
    names = [member.name for member in before.members]
    drop = rng.sample(names, rng.randrange(min(len(names), 3)))
    spec = with_members(spec, add=rng.choice(["", "f"]), drop=drop)
    spec = rng.choice([spec, with_flags(spec, ("snapshot-count", "5000"))])
    spec = rng.choice([spec, with_version(spec, "3.5.32")])
    replace = [member.name for member in spec.members[:1] if len(spec.members) > 2 and rng.random() < 0.3]
    options = {"remove": drop, "replace": replace, "allow_downtime": True, "allow_downgrade": True}
    sim = cluster(before)
    plan, result = sim.run(spec, "plan", options), sim.run(spec, "apply", options)
    assert not plan.blocked
    shown, taken = ([(step.action, step.member) for step in x.steps if step.disruptive] for x in (plan, result))
    assert taken == shown


def test_plan_changes_no_host():
    sim = Simulation()
    hosts = [sim.host(name) for name in "abc"]
    assert sim.run(THREE, "plan").needs_create
    assert not any(host.files or host.releases or host.has_account for host in hosts)


@pytest.mark.parametrize("name", "abc")
def test_a_member_that_follows_the_leader_but_answers_no_client_can_be_replaced(name):
    s = look(cluster(THREE), THREE, replace=frozenset({name}))
    facts = s.facts[name]
    deaf = replace(facts, health=replace(facts.health, client_problem="timed out", applied=facts.health.applied + 1))
    s = s.seeing(replace(s.observation, hosts={**s.hosts, name: replace(s.hosts[name], facts=deaf)}))
    predicted = predict(planners.APPLY, s)
    assert predicted.blocked is None
    assert [each.step.name for each in predicted.steps if isinstance(each.step, RemoveMember)] == [name]
