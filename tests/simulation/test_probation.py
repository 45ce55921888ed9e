"""What a member goes back to, and when a run waits or stops."""

import json
from random import Random

import pytest
from msgspec.structs import replace

from etcdward.errors import FailedError, RefusedError
from etcdward.spec.model import Rollout
from tests.simulation import scenarios as sc
from tests.simulation.disasters import lost
from tests.simulation.host import PROBATION, SETTINGS, read_settings
from tests.simulation.old_service import run_by_another_tool
from tests.simulation.rebuild_promises import RebuildWatch
from tests.simulation.scenarios import LATE, SECURE, THREE, V36, founded, with_flags, with_version

TUNED = ("snapshot-count", "5000")


def watched(spec, seed=1):
    sim = founded(spec).copy(seed)
    sc.on_every_host("watched", True)(sim)
    return sim


def run(sim, spec, command="apply", **options):
    outcome = sim.run(spec, command, options)
    assert not isinstance(outcome, BaseException), outcome
    sim.watch.actor = None
    return outcome


def fallback_of(host):
    """The command that its watchdog would go back to."""
    entries = json.loads(host.files[PROBATION])["start"]["entries"]
    return read_settings(next(entry["text"] for entry in entries if entry["path"] == SETTINGS))


@pytest.mark.parametrize("seed", range(10))
def test_every_member_serves_within_two_minutes_with_nobody_present(seed):
    sim = watched(THREE, seed)
    run(sim, LATE)
    sim.pass_time(20 + 120)
    sim.watch.matches(sim.etcd, THREE)
    assert all(not host.exits for host in sim.etcd.hosts.values())
    assert [found.code for found in run(sim, LATE, "status").findings] == ["went-back"]
    assert run(sim, THREE, "status").healthy
    assert not run(sim, THREE).changed


def test_settings_that_have_outlasted_their_probation_are_the_ones_to_go_back_to():
    sim, tuned = watched(THREE), with_flags(THREE, TUNED)
    run(sim, tuned)
    sim.pass_time(7200)
    run(sim, with_flags(tuned, sc.LATE_FLAG))
    sim.pass_time(140)
    sim.watch.matches(sim.etcd, tuned)


def test_without_probation_a_host_keeps_nothing():
    sim = watched(THREE)
    run(sim, replace(with_flags(THREE, TUNED), rollout=Rollout(probation_seconds=0)))
    assert not any(PROBATION in host.files for host in sim.etcd.hosts.values())


@pytest.mark.parametrize("seed", range(12))
def test_the_way_back_never_has_a_retired_ca_an_old_address_an_old_line_or_a_lower_quota(seed):
    rng, sim, spec = Random(seed), watched(SECURE, seed), with_flags(SECURE, TUNED)
    run(sim, spec)
    for change in rng.sample(["rotate", "move", "upgrade", "quota"], 3):
        if change == "rotate":
            run(sim, spec, "rotate_ca")
            run(sim, spec, "rotate_ca", finish=True)
            continue
        if change == "move":
            sc.addressed("10.0.0.3", "10.0.1.3")(sim)
            spec = sc.with_address(spec, "c", "10.0.1.3")
        spec = with_version(spec, "3.6.14") if change == "upgrade" else spec
        spec = with_flags(spec, ("quota-backend-bytes", str(4 << 30))) if change == "quota" else spec
        run(sim, spec)
    for host in sim.etcd.hosts.values():
        now, back = host.server.command, fallback_of(host)
        assert back.version == now.version
        assert back.flags == {name: value for name, value in now.flags.items() if name != TUNED[0]}


@pytest.mark.parametrize(
    ("spec", "seconds"),
    [
        (with_flags(THREE, TUNED), None),
        (with_version(THREE, "3.5.34"), None),
        (sc.with_soak(with_flags(THREE, TUNED), 120), 120),
        (V36, 60),
        (sc.with_soak(V36, 0), None),
    ],
)
def test_the_first_member_is_watched_on_request_and_before_a_point_of_no_return(spec, seconds):
    sim = watched(THREE)
    soaks = [step.description for step in run(sim, spec, "plan").steps if step.action == "soak"]
    assert soaks == ([f"watch it for {seconds} s before the others follow"] if seconds else [])
    run(sim, spec)
    first, second, _ = (at for at, _, text in sim.story if ": restart: " in text and "raft" not in text)
    assert (seconds or 0) <= second - first < (seconds or 0) + 30


def test_an_exit_past_the_point_of_no_return_fails_the_run_and_takes_nobody_back():
    sim = watched(THREE)

    def crash_once_all_have_moved(link, op, phase, point=sim.point):
        if op == "prove_write" or not all(map(sim.etcd.leader_of, sim.etcd.hosts.values())):
            return point(link, op, phase)
        if {host.server.command.version for host in sim.etcd.hosts.values()} == {V36.version} and op == "write_files":
            del sim.point
            sim.host("a").exit(sim.etcd.now, "killed")
            sim.shake()
        return point(link, op, phase)

    sim.point = crash_once_all_have_moved
    failure = sim.run(V36, "apply")
    assert isinstance(failure, FailedError)
    assert "too late to go back to 3.5.33" in failure.remedy
    sim.pass_time(10)
    sim.watch.matches(sim.etcd, V36)


def test_a_downgrade_that_was_left_enabled_is_found_and_called_off():
    sim = watched(V36)
    sim.etcd.commit(sim.etcd.leaders[0], line=(3, 5), downgrading=True)
    sim.pass_time(5)
    (found,) = run(sim, V36, "status").findings
    assert (found.code, found.command) == ("cluster-version", ("apply",))
    run(sim, sc.V37)
    assert sim.etcd.leaders[0].data.log.line == (3, 7)


def test_no_command_succeeds_having_left_a_member_down_that_it_found_serving():
    sim = watched(SECURE)

    def stop_b(link, op, phase):
        sim.etcd.shut_down(sim.host("b"))
        sim.shake()

    sim.strikes = {7: stop_b}
    failure = sim.run(SECURE, "renew_certificates", {"member": "a"})
    assert isinstance(failure, FailedError)
    assert failure.host == "b"


def test_a_defragmentation_meets_the_quorum_rules_before_a_takeover_too():
    sim = founded(sc.ONE).copy(1)
    run_by_another_tool(sim)
    sim.host("a").data.size = 100 << 20
    sim.shake()
    sim.pass_time(10)
    assert "--allow-downtime" in sim.run(sc.adopting(sc.ONE), "defrag").remedy
    assert sim.host("a").data.size == 100 << 20


@pytest.mark.parametrize(("command", "options"), [("defrag", {"compact": True}), ("rotate_ca", {})])
def test_a_spec_that_lacks_a_live_member_is_refused(command, options):
    refusal = founded(SECURE).copy(1).run(sc.with_members(SECURE, drop="c"), command, options)
    assert (type(refusal), refusal.host) == (RefusedError, "c")


@pytest.mark.parametrize(
    ("trouble", "words"),
    [(sc.corrupt, "corruption alarm"), (sc.full, "quota"), (lambda sim: sim.cut_off.update("bc"), "locked")],
)
def test_putting_keys_back_passes_the_gate(trouble, words):
    sim = founded(THREE).copy(1)
    trouble(sim)
    sim.pass_time(5)
    refusal = sim.run(THREE, "restore_prefix", {"backup": "latest", "prefix": "/", "confirm_name": "main"})
    assert isinstance(refusal, RefusedError)
    assert words in refusal.message


def kill_twice(sim, name):
    for _ in range(2):
        sim.host(name).exit(sim.etcd.now, "")
        sim.shake()
        sim.pass_time(6)


def test_earlier_exits_do_not_make_an_upgrade_a_correction_that_needs_no_soak():
    sim = watched(THREE)
    sc.on_every_host("dying_versions", (V36.version,))(sim)
    kill_twice(sim, "c")
    assert isinstance(sim.run(V36, "apply"), FailedError)
    assert {host.server.command.version for host in sim.etcd.hosts.values()} == {THREE.version}


@pytest.mark.parametrize("guarded", [False, True])
@pytest.mark.parametrize("corrected", [THREE, with_flags(THREE, TUNED)], ids=["as before", "other flags"])
def test_a_corrected_spec_takes_one_apply_whenever_it_comes(corrected, guarded):
    for seconds in range(0, 60, 3):
        sim = founded(THREE).copy(seconds)
        sc.on_every_host("watched", guarded)(sim)
        run(sim, LATE)
        sim.pass_time(seconds)
        run(sim, corrected)
        sim.pass_time(60)
        sim.watch.matches(sim.etcd, corrected)


def test_one_exit_of_a_new_patch_is_enough_to_go_back_without_leave():
    sim = watched(THREE)
    sc.on_every_host("dying_versions", (sc.DYING,))(sim)
    run(sim, replace(THREE, version=sc.DYING))
    assert "--allow-downgrade" in sim.run(THREE, "apply").remedy
    sim.pass_time(25)
    run(sim, THREE)


def test_settings_that_were_found_failing_are_never_the_ones_to_go_back_to():
    sim = founded(THREE).copy(1)
    run(sim, LATE)
    sim.pass_time(7300)
    run(sim, THREE)
    assert not any(PROBATION in host.files for host in sim.etcd.hosts.values())


@pytest.mark.parametrize(
    ("command", "options"), [("apply", {"replace": ["c"]}), ("restore", {"backup": "saved", "confirm_name": "main"})]
)
def test_nothing_is_rebuilt_with_settings_that_the_watchdogs_gave_up(command, options):
    sim = watched(THREE)
    run(sim, LATE)
    sim.pass_time(140)
    sim.etcd.snapshots = {"saved": sim.watch.log}
    assert isinstance(sim.run(LATE, command, options), RefusedError)
    sim.watch.matches(sim.etcd, THREE)


def test_the_exit_of_a_member_that_is_being_replaced_does_not_stop_its_replacement():
    sim = watched(THREE)
    sim.strikes = {4: lambda *_: sim.host("c").exit(sim.etcd.now, "killed") or sim.shake()}
    run(sim, THREE, replace=["c"])
    assert sim.host("c").aside


def test_a_recovery_takes_the_release_that_the_watchdogs_went_back_to():
    sim = watched(THREE)
    sc.on_every_host("dying_versions", (sc.DYING,))(sim)
    run(sim, replace(THREE, version=sc.DYING))
    sim.pass_time(140)
    lost("bc")(sim)
    sim.shake()
    sim.pass_time(10)
    sim.watch = sim.etcd.watch = RebuildWatch(sim.watch, sim.etcd)
    outcome = sim.run(THREE, "recover", {"confirm_name": "main", "fenced": "bc"})
    assert sim.etcd.leader_of(sim.host("a")), outcome
    assert sim.host("a").server.command.version == THREE.version
