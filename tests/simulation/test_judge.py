"""After something has happened behind etcdward's back, `status` is true and its advice works."""

import os

import pytest

from etcdward.errors import RefusedError
from etcdward.features import planners
from etcdward.features.recovery.safety import end_only_the_named_cluster
from etcdward.features.replaced import plan as succession
from tests.simulation.disturbances import DISTURBANCES
from tests.simulation.host import RECORD, SETTINGS
from tests.simulation.judge import Trial, judged, pair

PAIRS = int(os.environ.get("ETCDWARD_TEST_SIMULATED_PAIRS", "200"))


@pytest.mark.parametrize("name", DISTURBANCES)
def test_the_cause_comes_first_and_its_advice_ends_in_health(name):
    for host in "abc":
        firsts = judged((name, host)).firsts
        # A leader that is rolled back loses its term, and the next one expects nothing of it.
        assert firsts or (name, host) == ("rolled-back", "c")
        assert not firsts or firsts[0].code == DISTURBANCES[name].code


@pytest.mark.parametrize("name", DISTURBANCES)
def test_repair_does_all_that_loses_nothing(name):
    assert judged((name, "b"), repairs=True).status().healthy


@pytest.mark.parametrize("first", range(0, PAIRS, 50))
def test_seeded_pairs_of_disturbances(first):
    for seed in range(first, first + 50):
        assert judged(*pair(seed), seed=seed + 1, repairs=seed % 2).status().healthy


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


@pytest.mark.parametrize("trouble", ["wiped", "damaged-log"])
def test_repair_leaves_a_move_to_apply_when_the_first_host_has_lost_its_data(trouble):
    trial = judged(("cloned", "a"), (trouble, "a"), repairs=True)
    assert trial.sim.etcd.leader_of(trial.sim.host("f"))


def test_a_damaged_key_of_a_retired_ca_is_no_fault_and_apply_removes_it():
    trial = judged(("rolled-back-over-a-rotation", "b"), ("empty-ca-key", "b"), repairs=True)
    trial.run("apply")
    assert [bool(text) for path, text in trial.sim.host("b").files.items() if path.endswith(".key")] == [True]


def two_clusters(name="fenced-majority-returns", without=None):
    """b has the newer one."""
    trial = Trial((name, "b"), rules=[rule for rule in planners.RULES if rule is not without])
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
    trial.kill_at("set_aside", *restore)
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


def test_a_cluster_that_could_have_no_quorum_is_neither_offered_nor_chosen():
    trial, logs = two_clusters("fenced-majority-stops-itself")
    trial.sim.host("c").power_off(None)
    assert not any("--keep-cluster" in found.remedy for found in trial.status().findings)
    assert isinstance(trial.attempt("apply", "--keep-cluster", logs["a"].cluster_id, "--replace", "b"), RefusedError)
    assert trial.sim.etcd.leader_of(trial.sim.host("b"))


@pytest.mark.parametrize(("kept", "others"), [("a", "b"), ("b", "ac")], ids=["older", "newer"])
def test_a_record_from_before_a_recovery_does_not_cost_the_newer_cluster_its_data(kept, others):
    trial = Trial()
    b = trial.sim.host("b")
    before = b.files[RECORD]
    DISTURBANCES["fenced-majority-returns"].strike(trial, b)
    b.write(RECORD, before, mode=0o600)
    trial.wait(20)
    first, chosen = trial.status().findings[0], trial.sim.host(kept).data.log.cluster_id
    assert (first.code, first.command) == ("two-clusters", None)
    assert isinstance(trial.attempt("apply", "--replace", "b"), RefusedError)
    trial.decide("apply", "--keep-cluster", chosen, *(word for name in others for word in ("--replace", name)))
    assert trial.status().healthy
    assert {trial.sim.host(name).data.log.cluster_id for name in "abc"} == {chosen}


def test_a_replaced_member_stays_stopped_though_its_volume_was_unmounted_for_a_while():
    trial, _ = two_clusters("fenced-majority-stops-itself")
    volumes = {host: host.data for host in map(trial.sim.host, "ac")}
    for host in volumes:
        host.data = None
    trial.run("start", "b")
    assert isinstance(trial.attempt("apply"), RefusedError)
    for host, data in volumes.items():
        host.data = data
        host.boot(trial.sim.etcd.now)
    trial.wait(20)
    assert [host.name for host in trial.sim.etcd.leaders] == ["b"]


def test_a_clone_that_runs_is_refused_while_its_original_answers_its_peers():
    trial = Trial(("cloned", "b"))
    clone = trial.sim.host("f")
    trial.sim.cut_off |= {"b"}
    clone.write(SETTINGS, clone.files[SETTINGS].replace("peer-urls=https://10.0.0.2", "peer-urls=https://10.0.0.6"))
    clone.boot(trial.sim.etcd.now)
    trial.wait(70)
    assert clone.server
    assert "is a copy" in trial.attempt("apply").message


def test_a_rotation_first_mends_a_host_that_was_rolled_back_over_the_last_one():
    trial = Trial(("rolled-back-over-a-rotation", "a"))
    trial.run("cert", "rotate-ca")
    assert trial.follow().firsts == []


def test_a_refusal_keeps_the_choice_of_cluster_in_its_advice():
    trial, logs = two_clusters()
    refusal = trial.attempt("apply", "--keep-cluster", logs["a"].cluster_id)
    assert f"`etcdward apply --keep-cluster {logs['a'].cluster_id} --replace b`" in refusal.remedy


def test_stopping_everything_needs_leave_while_only_the_replaced_cluster_serves():
    trial, _ = two_clusters("majority-rolled-back")
    assert "--allow-downtime" in trial.attempt("stop").remedy
