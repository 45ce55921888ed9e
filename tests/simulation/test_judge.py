"""After something has happened behind etcdward's back, `status` is true and its advice works."""

import pytest

from etcdward.model.errors import RefusedError
from etcdward.planning import safety, succession
from etcdward.planning.rebuild_safety import end_only_the_named_cluster
from tests.simulation.disturbances import DISTURBANCES
from tests.simulation.host import RECORD
from tests.simulation.judge import Trial, judged, pair


@pytest.mark.parametrize("name", DISTURBANCES)
def test_the_cause_comes_first_and_its_advice_ends_in_health(name):
    for host in "abc":
        firsts = judged((name, host)).firsts
        # A leader that is rolled back loses its term, and the next one expects nothing of it.
        assert firsts or (name, host) == ("rolled-back", "c")
        assert not firsts or firsts[0].code == DISTURBANCES[name].code


@pytest.mark.parametrize("first", range(0, 400, 100))
def test_seeded_pairs_of_disturbances(first):
    for seed in range(first, first + 100):
        assert judged(*pair(seed), seed=seed + 1).status().healthy


@pytest.mark.parametrize(
    "blows",
    [
        ("damaged-log:b", "empty-peer-key:c"),
        ("wiped:b", "empty-peer-key:a"),
        ("corrupt:b", "empty-peer-key:a"),
        ("false-corruption-alarm:b", "rolled-back:b"),
        ("rolled-back-over-a-rotation:a", "frozen:b"),
        ("cloned:c", "empty-record:c"),
        ("fenced-majority-returns:b", "empty-record:b"),
        ("fenced-majority-stops-itself:b", "wiped:b"),
        ("empty-record:a", "empty-record:b", "empty-record:c"),
        ("empty-ca-key:a", "empty-ca-key:b"),
    ],
    ids="+".join,
)
def test_combinations_that_long_runs_have_found(blows):
    assert judged(*(blow.split(":") for blow in blows)).firsts


def two_clusters(name="fenced-majority-returns", without=None):
    """b has the newer one."""
    trial = Trial((name, "b"), rules=[rule for rule in safety.RULES if rule is not without])
    trial.sim.rebuild_rules = [rule for rule in trial.sim.rebuild_rules if rule is not without]
    return trial, {host: trial.sim.host(host).data.log for host in "ab"}


@pytest.mark.parametrize("damaged", [False, True], ids=["records", "no-record"])
@pytest.mark.parametrize(("kept", "others"), [("a", "b"), ("b", "ac")], ids=["older", "newer"])
def test_the_operator_goes_on_with_either_cluster_by_naming_it(kept, others, damaged):
    trial, logs = two_clusters()
    if damaged:
        trial.sim.host("b").write(RECORD, "")
    replaced = (word for name in others for word in ("--replace", name))
    trial.decide("apply", "--keep-cluster", logs[kept].cluster_id, *replaced)
    trial.wait(10)
    assert trial.status().healthy
    for host in map(trial.sim.host, "abc"):
        assert host.data.log.cluster_id == logs[kept].cluster_id
        assert not logs[kept].writes & ~host.data.log.writes
        assert bool(host.aside) == (host.name in f"b{others}")


def rebuilding_its_members(without):
    trial, _ = two_clusters(without=without)
    return trial.attempt("apply", "--replace", "a", "--replace", "c"), trial.sim.host("a").aside


def restoring_over_it(without):
    """It comes to serve while the restore lies half done."""
    trial, _ = two_clusters("majority-rolled-back", without)
    restore, old = ("restore", "saved.db", "--confirm", "main", "--again"), list(map(trial.sim.host, "ac"))
    for host in old:
        host.stop()
    trial.wait(1)
    trial.kill_at("lifecycle.set_aside", *restore)
    for host in old:
        host.boot(trial.sim.etcd.now)
    trial.wait(10)
    return trial.attempt(*restore[:-1]), old[0].aside


def starting_it_out_of_its_successors_sight(without):
    trial, _ = two_clusters("fenced-majority-stops-itself", without)
    trial.sim.cut_off |= {"b"}
    return trial.attempt("start", "a", "c"), "a: start etcd" in trial.story()


# For each rule, a command that it refuses, and a sign of the harm that the command does without it.
NEEDED_FOR = {
    succession.spare_a_serving_cluster: rebuilding_its_members,
    succession.never_start_a_replaced_member: starting_it_out_of_its_successors_sight,
    end_only_the_named_cluster: restoring_over_it,
}


@pytest.mark.parametrize("rule", NEEDED_FOR, ids=lambda rule: rule.__name__)
def test_a_replaced_cluster_is_neither_ended_nor_started_unless_it_is_named(rule):
    refusal, harm = NEEDED_FOR[rule](None)
    assert isinstance(refusal, RefusedError), refusal
    assert "--keep-cluster" in refusal.remedy
    assert not harm
    assert NEEDED_FOR[rule](rule)[1]
