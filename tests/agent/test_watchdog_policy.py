"""The watchdog's decisions, on made-up histories."""

import random

import pytest

from etcdward.agent.member import exits
from etcdward.agent.watchdog import policy
from etcdward.agent.watchdog.policy import Circumstances, Decision, Memory, Sample, decide, diagnose, remember

HANG = 8
WELL = {"pid": 7, "metrics": "answered", "has_leader": True, "occupied": False}
HUNG = {"pid": 7, "metrics": "hung"}
WEDGED = {**WELL, "read_hung": True}


def conditions(*phases):
    """Each phase is seconds and fields, sampled every 2 s. A field that is a function gets the time."""
    memory, now, found = Memory(), 0, {}
    for seconds, fields in phases:
        for _ in range(seconds // 2):
            values = {name: value(now) if callable(value) else value for name, value in fields.items()}
            memory = remember(memory, Sample(now, **values), HANG)
            found.setdefault(diagnose(memory, HANG), now)
            now += 2
    return {condition: at for condition, at in found.items() if condition not in ("well", "stopped")}


HISTORIES = {
    "frozen": ([(10, WELL), (20, {**HUNG, "suspended": True, "cpu": 5})], {"frozen": 18}),
    "frozen before the watchdog started": ([(20, HUNG)], {"frozen": 8}),
    "frozen while loading": ([(20, {"pid": 7, "suspended": True})], {"frozen": 8}),
    "frozen, but never for long": ([(8, HUNG), (2, WELL)] * 20, {}),
    "silent but for its timers": ([(60, {**HUNG, "cpu": int})], {"wedged": 48}),
    "silent and overloaded": ([(3600, {**HUNG, "cpu": lambda at: 80 * at})], {}),
    "silent and starved of the processor": ([(3600, {**HUNG, "runnable": True})], {}),
    "wedged": ([(10, WELL), (60, WEDGED)], {"wedged": 58}),
    "each process hangs only briefly": ([(8, {**HUNG, "pid": pid}) for pid in range(1, 20)], {}),
    "loading": ([(3600, {"pid": 7, "on_disk": True})], {}),
    "without a quorum": ([(3600, {**WEDGED, "has_leader": False})], {}),
    "defragmenting": ([(3600, {**WEDGED, "occupied": True, "on_disk": True})], {}),
    "defragmenting in memory": ([(3600, {**WEDGED, "occupied": True})], {}),
    "too old to say whether it defragments": ([(3600, {**WEDGED, "occupied": None})], {}),
    "catching up": ([(3600, {**WEDGED, "applied": int})], {}),
    "stalled disk": ([(10, WELL), (3600, {**WEDGED, "on_disk": True})], {"stalled-disk": 18}),
    "stalled disk that silences the metrics": ([(3600, {**HUNG, "on_disk": True})], {"stalled-disk": 8}),
    "slow disk": ([(60, {**WELL, "syncs": int, "sync_seconds": float})], {"stalled-disk": 10}),
    "busy disk": ([(3600, {**WELL, "on_disk": True, "syncs": int, "sync_seconds": lambda at: at / 100})], {}),
    "one slow sync": ([(10, WELL), (2, {**WELL, "on_disk": True}), (60, WELL)] * 3, {}),
    "crashed": ([(10, WELL), (2, {"wanted": True})], {"crashed": 10}),
    "dead before the watchdog started": ([(20, {"wanted": True})], {"crashed": 8}),
    "stopped": ([(10, WELL), (3600, {})], {}),
    "being started after a stop": ([(10, WELL), (60, {}), (6, {"wanted": True}), (10, WELL)], {}),
}


@pytest.mark.parametrize("name", HISTORIES)
def test_a_condition_is_found_when_its_symptoms_have_lasted_and_no_sooner(name):
    phases, expected = HISTORIES[name]
    assert conditions(*phases) == expected


def test_time_in_which_the_watchdog_did_not_look_does_not_count():
    memory = remember(Memory(), Sample(0, **HUNG), HANG)
    assert diagnose(remember(memory, Sample(600, **HUNG), HANG), HANG) == "well"


SPENT = [(9000, "restart")] * 3


@pytest.mark.parametrize(
    ("condition", "given", "expected"),
    [
        ("well", {}, Decision()),
        ("frozen", {}, Decision("restart")),
        ("wedged", {}, Decision("restart")),
        ("crashed", {}, Decision("revive")),
        ("frozen", {"wanted": False}, Decision()),
        ("crashed", {"paused": True}, Decision(None, "paused")),
        ("crashed", {"obstacle": "removed"}, Decision(None, "removed")),
        ("frozen", {"obstacle": "no-data"}, Decision(None, "no-data")),
        ("frozen", {"acts": SPENT}, Decision(None, "budget")),
        ("crashed", {"acts": SPENT}, Decision("revive")),
        ("frozen", {"acts": SPENT, "now": 12601}, Decision("restart")),
        ("frozen", {"acts": SPENT, "now": 0}, Decision("restart")),
        ("stalled-disk", {}, Decision()),
        ("stalled-disk", {"leader": True}, Decision("hand-over")),
        ("stalled-disk", {"leader": True, "paused": True}, Decision(None, "paused")),
        ("stalled-disk", {"leader": True, "acts": [(9990, "hand-over")]}, Decision()),
    ],
)
def test_what_is_done_about_a_condition(condition, given, expected):
    assert decide(condition, Circumstances(**{"now": 10000, **given})) == expected


def random_fields(rng):
    fields = {name: rng.random() < 0.3 for name in ("suspended", "runnable", "on_disk", "leader")}
    fields |= {name: rng.random() < 0.7 for name in ("read_hung", "has_leader", "wanted")}
    fields["metrics"] = rng.choice(["answered", "answered", "hung", "closed"])
    return {**fields, "pid": rng.choice([7, 7, 7, 8, None]), "occupied": rng.choice([False, False, True, None])}


def excused(sample):
    """A state that a restart would not improve."""
    if sample.on_disk:
        return True
    if sample.suspended or sample.metrics == "hung":
        return False
    return sample.metrics == "closed" or not sample.read_hung or not sample.has_leader or sample.occupied is not False


@pytest.mark.parametrize("seed", range(20))
def test_whatever_happens_restarts_follow_only_unexcused_symptoms_and_keep_to_the_budget(seed):
    rng, memory, acts, seen = random.Random(seed), Memory(), [], []
    while len(seen) < 4000:
        fields, paused = random_fields(rng), rng.random() < 0.2
        for _ in range(rng.choice([1, 3, 10, 40])):
            seen.append(sample := Sample(2.0 * len(seen), **fields))
            memory = remember(memory, sample, HANG)
            given = Circumstances(sample.at, acts, sample.leader, sample.wanted, paused)
            if act := decide(diagnose(memory, HANG), given).act:
                assert sample.wanted and not paused
                assert (act == "revive") == (sample.pid is None)
                if act == "restart":
                    assert all(each.pid == sample.pid and not excused(each) for each in seen[-5:])
                acts.append((sample.at, act))
                assert sum(done == act and sample.at - at < 3600 for at, done in acts) <= policy.BUDGET[act]
    assert {"restart", "revive"} <= {act for _, act in acts}


PANIC = ["panic: non-positive interval for NewTicker"]
# What one look found: exits, last words, whether they have another cause, and whether someone asked for a stop.
FATAL, KILLED, STOPPED = (1, PANIC, False, False), (1, [], False, False), (1, [], False, True)
TOO_BRIEF_TO_SEE, DISK_FULL = (0, PANIC, False, False), (1, ["no space left on device"], True, False)


@pytest.mark.parametrize(
    ("looks", "goes_back"),
    [
        ([FATAL], False),
        ([FATAL, FATAL], True),
        ([KILLED, TOO_BRIEF_TO_SEE], False),
        ([TOO_BRIEF_TO_SEE] * 2, True),
        ([KILLED] * 2, False),
        ([KILLED] * 3, True),
        ([STOPPED] * 9, False),
        ([KILLED, STOPPED, KILLED, KILLED], True),
        ([DISK_FULL] * 9, False),
        ([KILLED, KILLED, DISK_FULL, KILLED], False),
    ],
)
def test_only_exits_with_no_other_known_cause_speak_against_new_settings(looks, goes_back):
    count = policy.Tally()
    for look in looks:
        count = policy.tally(count, *look)
    assert policy.keeps_failing(count) == goes_back


@pytest.mark.parametrize(
    "line",
    [
        "etcdward: refusing to start etcd: /srv is not mounted. Mount it, then run: etcdward start a",
        '{"level":"fatal","msg":"failed","error":"listen tcp 10.0.0.1:2380: bind: cannot assign requested address"}',
        '{"level":"fatal","msg":"discovery failed","error":"listen tcp 10.0.0.1:2380: bind: address already in use"}',
    ],
)
def test_what_a_host_lacks_just_after_a_boot_is_not_held_against_its_settings(line):
    assert exits.read([line]).cause == "host"
