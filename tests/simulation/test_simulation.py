from collections import Counter
from itertools import islice, product

import pytest
from msgspec.structs import replace

from etcdward.errors import RefusedError
from etcdward.features import planners
from etcdward.features.members import safety
from tests.simulation import seeds, steps
from tests.simulation.disasters import DISASTERS, Incident
from tests.simulation.faults import Fault
from tests.simulation.judge import judged
from tests.simulation.schedule import SCENARIOS, Play, Schedule, points_of, seeded, single_faults
from tests.simulation.test_judge import NEEDED_FOR


def keeps_its_promises(schedule):
    play = Play(schedule).run()
    assert not play.violation, play.story()
    return play


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_sample_of_single_faults_breaks_no_promise(scenario):
    # A prime stride, so that the sample walks through the kinds of fault as well as the points.
    for schedule in islice(single_faults(scenario), 17, None, 499):
        assert keeps_its_promises(schedule).struck


@pytest.mark.parametrize(
    "scenario", ["create-one", "settings", "replace-wiped", "shrink", "destroy", "takeover", "auth-on", "leave"]
)
def test_a_run_killed_inside_or_after_any_change_is_finished_by_the_next(scenario):
    for point, (_, phase) in enumerate(points_of(scenario)):
        if phase != "before":
            assert keeps_its_promises(Schedule(scenario, (Fault(point, "kill"),))).struck


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_seeded_combinations_of_faults_break_no_promise(first):
    for seed in range(first, first + 50):
        play = seeds.play(seed)
        assert not play.violation, play.story()


def test_every_kind_of_step_is_taken_by_something_that_a_seed_can_choose():
    with steps.counted_in(counts := Counter()):
        for scenario in SCENARIOS:
            keeps_its_promises(Schedule(scenario))
        for disaster in DISASTERS:
            Incident(disaster).succeeds()
        for kind, seed in product((seeds.Disturbed, seeds.OldClusterKept), range(3)):
            assert not kind(seed).run().violation
        _, under_the_lock, *_ = (at for at, point in enumerate(points_of("auth-off")) if point[0] == "read_auth")
        keeps_its_promises(Schedule("auth-off", (Fault(under_the_lock, "etcd-timeout"),)))
        judged(("fenced-majority-returns", "a"))
    assert steps.left_out(counts) == []


@pytest.mark.parametrize(
    "schedule",
    [
        Schedule("remove-dead", (Fault(1, "edit", 3), Fault(3, "edit", 4))),
        Schedule("remove-dead", (Fault(16, "edit", 0), Fault(22, "edit", 2))),
        Schedule("changed-address", (Fault(42, "rival", 2), Fault(45, "edit", 3)), 28009),
        Schedule("patch-downgrade", (Fault(78, "reinstall", 3),), 19799),
        Schedule("settings", (Fault(52, "reboot", 3), Fault(64, "edit", 0, 2)), 16408),
        Schedule("takeover-tls", (Fault(4, "partition", 4, 2), Fault(16, "split-rival", 4, 200)), 12394),
        Schedule("renew-from-the-future", (Fault(12, "reinstall", 1, 2),), 462),
        Schedule("takeover", (Fault(22, "split-rival", 2, 200), Fault(152, "partition", 5)), 6803),
        Schedule("late-death-in-soak", (Fault(30, "freeze", 0, 2), Fault(46, "partition", 3)), 2191),
        Schedule(
            "own-certificates",
            (Fault(158, "freeze", 4, 20), Fault(173, "reinstall", 1, 2), Fault(217, "kill", 4, 20)),
            485683,
            shuffled=True,
        ),
        Schedule(
            "takeover-less-one", (Fault(5, "freeze", 5, 200), Fault(9, "ssh-outage", 1, 2)), 572347, shuffled=True
        ),
        Schedule(
            "replace-elsewhere",
            (Fault(61, "reinstall", 5, 200), Fault(79, "reinstall", 3, 2), Fault(91, "partition", 3, 20)),
            591633,
            shuffled=True,
        ),
        Schedule(
            "grow-from-one",
            (Fault(193, "edit", 0, 20), Fault(195, "reinstall", 5, 200), Fault(210, "ssh-outage", 3, 2)),
            947331,
            shuffled=True,
        ),
        Schedule("create-one", (Fault(27, "edit", 5),), 463446),
        Schedule("grow-from-one", (Fault(77, "lost-reply"), Fault(91, "wipe", 1)), 274217, shuffled=True),
        Schedule("late-death-in-soak", (Fault(38, "partition", 5, 200), Fault(93, "crash", 4)), 128556),
        Schedule(
            "late-death-corrected",
            (Fault(90, "crash", 2), Fault(109, "split-rival", 0, 2), Fault(111, "power-cut")),
            120549,
            shuffled=True,
        ),
    ],
    ids=str,
)
def test_schedules_that_long_runs_have_found(schedule):
    keeps_its_promises(schedule)


@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("destroy", {"confirm_name": "main"}),
        ("restart", {}),
        ("stop", {"member": "b"}),
        ("restore", {"backup": "any", "confirm_name": "main"}),
    ],
)
def test_nothing_but_apply_touches_a_cluster_that_is_half_taken_over(command, options):
    play = Play(Schedule("failed-takeover"))
    play.sim.etcd.snapshots["any"] = play.sim.watch.log
    assert "runs it again" in str(play.sim.run(play.spec, "apply"))
    # The hosts remember the takeover, even for a spec that does not.
    refusal = play.sim.run(play.before, command, options)
    assert isinstance(refusal, RefusedError)
    assert "has not been taken over" in refusal.message


def test_a_seed_replays_the_same_story():
    for seed in range(10):
        assert Play(seeded(seed)).run().story() == Play(seeded(seed)).run().story()


def split_from_a_rival(scenario):
    return [Schedule(scenario, (Fault(point, "split-rival", 1),)) for point in range(len(points_of(scenario)))]


# For each rule, where it matters and which promise falls without it.
NEEDED_IN = {
    "found_only_on_request": ("no-create", "empty is never taken for new"),
    "name_what_is_lost": ("unnamed-removal", "losses are named"),
    "name_the_downgrade": ("unnamed-downgrade", "losses are named"),
    "name_the_retry": ("unnamed-retry", "mistakes are refused"),
    "clocks_agree": ("renew-with-a-slow-clock", "mistakes are refused"),
    "stop_after_an_exit": ("exit-during-restart", "mistakes are refused"),
    "never_restart_empty": ("unnamed-wipe", "empty is never taken for new"),
    "hold_the_locks": ("upgrade", "one operator at a time"),
    "spare_live_data": ("disk-on-wrong-host", "data is set aside, not deleted"),
    "contain_corruption": ("restart-while-corrupt", "corruption is contained"),
    "keep_quorum": ("stop-second", "quorum is kept"),
    "one_voter_down_at_a_time": ("restart-second", "one voter down at a time"),
    "removal_keeps_quorum": ("remove-needed", "quorum is kept"),
}


# Simulated hosts keep no reservation; tests/loopback/members/test_maintaining.py fails without that rule.
SHOWN_ELSEWHERE = {*NEEDED_FOR, safety.heed_the_reservation}


@pytest.mark.parametrize(
    "rule", [r for r in planners.RULES if r not in SHOWN_ELSEWHERE], ids=lambda rule: rule.__name__
)
def test_a_promise_is_broken_without_the_rule(rule):
    scenario, promise = NEEDED_IN[rule.__name__]
    schedules = split_from_a_rival(scenario) if rule is safety.hold_the_locks else [Schedule(scenario)]
    others = [other for other in planners.RULES if other is not rule]
    broken = next((play for schedule in schedules if (play := Play(schedule, others).run()).violation), None)
    assert broken
    assert broken.violation.promise == promise, broken.story()
    keeps_its_promises(broken.schedule)


def test_a_takeover_without_the_key_of_the_ca_is_refused_before_any_change():
    play = Play(Schedule("takeover-tls"))
    before = [dict(host.files) for host in play.sim.etcd.hosts.values()]
    refusal = play.sim.run(replace(play.spec, adopt=replace(play.spec.adopt, ca_key=None)), "apply")
    assert "where the key of the cluster's CA is" in refusal.message
    assert [host.files for host in play.sim.etcd.hosts.values()] == before
