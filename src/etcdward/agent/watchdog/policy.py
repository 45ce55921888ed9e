"""What the watchdog makes of what it sees, and what it may do about it. Pure: no clock, files or processes.

A restart helps a process that is dead, frozen or deadlocked. It harms one that is loading, defragmenting, short of a
quorum, under an alarm or waiting for its disk, and each of those also fails some health URL.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

Condition = Literal["well", "stopped", "crashed", "frozen", "wedged", "stalled-disk"]
Act = Literal["restart", "revive", "hand-over"]

# A process that still runs may be only slow, so it gets this many times the patience of one that does not.
WEDGE_FACTOR = 6
# Upstream asks for 10 ms. At half a second, heartbeats are late enough for elections.
SLOW_SYNC_SECONDS = 0.5
# Longer than any round of probes: the watchdog itself was held up, and knows nothing of the time between.
BLIND_SECONDS = 20.0
BUDGET_SECONDS = 3600.0
# What three restarts did not cure, a fourth will not. Starting a dead member costs the cluster nothing.
BUDGET: dict[Act, int] = {"restart": 3, "revive": 10, "hand-over": 3}
# Time for a handover to show, or for the election that follows a failed one.
HAND_OVER_GAP_SECONDS = 60.0


class Sample(NamedTuple):
    """One look at the member. `at` is monotonic."""

    at: float
    pid: int | None = None
    # Without a process: its supervisor means it to be running.
    wanted: bool = False
    # Clock ticks used so far, and what its threads are doing.
    cpu: int = 0
    suspended: bool = False
    runnable: bool = False
    on_disk: bool = False
    # The port is closed while etcd loads its data. The rest is known only if it answered.
    metrics: Literal["answered", "hung", "closed"] = "closed"
    read_hung: bool = False
    has_leader: bool = False
    leader: bool = False
    # Defragmenting, or taking in a snapshot. None if this etcd does not say.
    occupied: bool | None = None
    applied: int = 0
    syncs: int = 0
    sync_seconds: float = 0.0
    # The generation of a cluster that has said it replaces this one.
    successor: int = 0


class Memory(NamedTuple):
    """The last sample, and since when each symptom has lasted without a break."""

    last: Sample | None = None
    just_died: bool = False
    missing: float | None = None
    inert: float | None = None
    unresponsive: float | None = None
    # The first and the latest sign of a bad disk.
    disk: tuple[float, float] | None = None


class Circumstances(NamedTuple):
    """`now` and the times of earlier `acts` are by the wall clock, since they outlive a reboot."""

    now: float
    acts: Sequence[tuple[float, str]] = ()
    leader: bool = False
    wanted: bool = True
    paused: bool = False
    # Why etcd would not come back if it were started.
    obstacle: Literal["removed", "no-data"] | None = None


class Decision(NamedTuple):
    act: Act | None = None
    held_back: str | None = None


class Tally(NamedTuple):
    """What speaks against new settings: the exits that were seen, and the looks that found a fatal line."""

    exits: int = 0
    fatal: int = 0
    last_words: tuple[str, ...] = ()


def tally(before: Tally, exits: int, last_words: Sequence[str], other_cause: bool, told_to_stop: bool) -> Tally:
    if other_cause:
        return Tally()
    if told_to_stop and not last_words:
        return before
    return Tally(before.exits + exits, before.fatal + bool(last_words), tuple(last_words) or before.last_words)


def keeps_failing(count: Tally) -> bool:
    """One fatal error may be chance. An exit with no word may be someone's kill, so that takes one more."""
    return count.fatal >= 2 or count.exits >= 3


def remember(memory: Memory, sample: Sample, hang_seconds: float) -> Memory:
    last = memory.last
    just_died = sample.pid is None and last is not None and last.pid is not None
    if last is None or last.pid != sample.pid or sample.at - last.at > BLIND_SECONDS:
        memory, last = Memory(), sample

    def since(began: float | None, lasts: bool) -> float | None:
        return None if not lasts else sample.at if began is None else began

    if sample.pid is None:
        return Memory(sample, just_died, since(memory.missing, sample.wanted))
    return Memory(
        sample,
        inert=since(memory.inert, _inert(last, sample)),
        unresponsive=since(memory.unresponsive, _unresponsive(last, sample)),
        disk=_disk(memory.disk, last, sample, hang_seconds),
    )


def _inert(last: Sample, sample: Sample) -> bool:
    """It neither answers nor runs, and is not waiting for a processor or a disk."""
    idle = sample.metrics == "hung" and sample.cpu == last.cpu and not sample.runnable
    return (sample.suspended or idle) and not sample.on_disk


def _unresponsive(last: Sample, sample: Sample) -> bool:
    """It hangs, and nothing that would pass by itself explains that."""
    if sample.on_disk:
        return False
    if sample.metrics != "answered":
        # Overload strikes every member at once, and a restart adds to it. CPU time is in hundredths of a second.
        working = (sample.runnable and last.runnable) or sample.cpu - last.cpu > 10 * (sample.at - last.at)
        return sample.metrics == "hung" and not working
    progress = last.metrics == "answered" and sample.applied != last.applied
    return sample.read_hung and sample.has_leader and sample.occupied is False and not progress


def _disk(signs: tuple[float, float] | None, last: Sample, sample: Sample, quiet: float) -> tuple[float, float] | None:
    syncs = sample.syncs - last.syncs if sample.metrics == last.metrics == "answered" else 0
    slow = syncs > 0 and (sample.sync_seconds - last.sync_seconds) / syncs >= SLOW_SYNC_SECONDS
    if sample.occupied or sample.metrics == "closed" or (syncs > 0 and not slow):
        return None
    if slow or sample.on_disk:
        return (signs[0] if signs else sample.at, sample.at)
    # An idle member says nothing of its disk.
    return signs if signs and sample.at - signs[1] <= quiet else None


def diagnose(memory: Memory, hang_seconds: float) -> Condition:
    sample = memory.last
    assert sample

    def lasted(began: float | None, factor: int = 1) -> bool:
        return began is not None and sample.at - began >= hang_seconds * factor

    if sample.pid is None:
        # One that was not seen to die may be in the middle of being started.
        return "crashed" if sample.wanted and (memory.just_died or lasted(memory.missing)) else "stopped"
    if lasted(memory.inert):
        return "frozen"
    if memory.disk and memory.disk[1] - memory.disk[0] >= hang_seconds:
        return "stalled-disk"
    return "wedged" if lasted(memory.unresponsive, WEDGE_FACTOR) else "well"


def decide(condition: Condition, given: Circumstances) -> Decision:
    act = _remedy(condition, given)
    if act is None:
        return Decision()
    if given.paused:
        return Decision(held_back="paused")
    if given.obstacle and act != "hand-over":
        return Decision(held_back=given.obstacle)
    # abs, so that a clock that was once far ahead does not use the budget up for good.
    ages = [age for at, done in given.acts if done == act and (age := abs(given.now - at)) < BUDGET_SECONDS]
    if len(ages) >= BUDGET[act]:
        return Decision(held_back="budget")
    return Decision() if act == "hand-over" and any(age < HAND_OVER_GAP_SECONDS for age in ages) else Decision(act)


def _remedy(condition: Condition, given: Circumstances) -> Act | None:
    if not given.wanted:
        return None
    if condition in ("frozen", "wedged"):
        return "restart"
    if condition == "crashed":
        return "revive"
    return "hand-over" if condition == "stalled-disk" and given.leader else None
