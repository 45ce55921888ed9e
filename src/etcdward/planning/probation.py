"""New settings count as good only once they have lasted. Until then the host keeps the earlier ones."""

from msgspec.structs import replace

from etcdward.model import version_rules
from etcdward.model.outcomes import Blocked
from etcdward.model.probation import Probation
from etcdward.model.record import Launch
from etcdward.model.steps import LaunchStep, Step
from etcdward.model.times import timestamp
from etcdward.planning.goal import Goal
from etcdward.planning.situation import Situation
from etcdward.render.flags import quota_of, same_settings, with_settings, with_tuning

RETRY_REMEDY = (
    "Correct the spec and run `etcdward apply`. To try the same settings again, run `etcdward apply --retry`."
)


def running_probation(s: Situation, key: str) -> Probation | None:
    found = s.facts[key].probation
    return found if found and not found.went_back and s.clock_of(key) < found.until else None


def for_launch(s: Goal, key: str, launch: Launch) -> Probation | None:
    """What the host is to keep once the member is run this way."""
    found, running = s.facts[key].probation, running_probation(s, key)
    if found and found.went_back and same_settings(launch, found.fallback):
        return replace(found, launch=with_settings(launch, found.launch), fallback=launch)
    earlier = running.fallback if running else s.good(key)
    fallback = earlier and _fallback(launch, earlier)
    if fallback is None or same_settings(launch, fallback) or not s.spec.rollout.probation_seconds:
        return None
    goes_on = running and same_settings(launch, running.launch)
    until = running.until if running and goes_on else s.clock_of(key) + s.spec.rollout.probation_seconds
    return Probation(launch, fallback, until)


def _fallback(launch: Launch, earlier: Launch) -> Launch | None:
    """Invariant: it has today's addresses, CAs and line of etcd, and room for today's data.

    One host cannot know that another line is still safe: the cluster's version rises by itself.
    """
    if earlier.version.line != launch.version.line:
        if version_rules.flag_problems(launch.version, earlier.member.flags):
            return None
        earlier = with_tuning(replace(earlier, version=launch.version), earlier.member.flags)
    if quota_of(earlier) < quota_of(launch):
        kept = {**dict(earlier.member.flags), "quota-backend-bytes": launch.flag("quota-backend-bytes") or "0"}
        earlier = with_tuning(earlier, tuple(sorted(kept.items())))
    return with_settings(launch, earlier)


def given_up(s: Situation, launch: Launch) -> list[str]:
    """The hosts whose watchdogs have gone back from these very settings."""
    found = {key: facts.probation for key, facts in s.facts.items() if s.seat_on(key)}
    return [key for key, each in found.items() if each and each.went_back and same_settings(each.launch, launch)]


def went_back_evidence(s: Situation, keys: list[str]) -> tuple[str, ...]:
    events = {key: found.went_back for key in keys if (found := s.facts[key].probation) and found.went_back}
    words = dict.fromkeys(line for event in events.values() for line in event.last_words)
    return (*(f"{key} went back at {timestamp(event.at)}" for key, event in events.items()), *words)


def name_the_retry(step: Step, s: Goal) -> Blocked | None:
    """A spec that is applied on a schedule must not bring back, each time, what made the members exit."""
    if not isinstance(step, LaunchStep) or s.request.retry:
        return None
    current = s.current(step.host)
    failed_on = [] if current and same_settings(current, step.launch) else given_up(s, step.launch)
    if not failed_on:
        return None
    reason = "etcd kept exiting with the spec's settings, so the watchdog went back to the earlier ones"
    return Blocked(reason, RETRY_REMEDY, failed_on[0], went_back_evidence(s, failed_on), after_repairs=True)


def is_correction(s: Goal) -> bool:
    """The run found a member that had exited by itself, and the spec has other settings than it had then."""
    first = s.first
    for key, desired in first.desired.items():
        facts, current, found = first.facts[key], first.current(key), first.facts[key].probation
        if found and found.went_back and not same_settings(found.launch, desired):
            failed = any((other := first.current(k)) and same_settings(other, found.launch) for k in first.facts)
        elif current is None or same_settings(current, desired):
            failed = False
        else:
            taken_back = found and running_probation(first, key) and same_settings(found.fallback, desired)
            exited = facts.exits and not facts.exits.cause
            failed = bool(exited or (taken_back and facts.process is None))
        if failed:
            return True
    return False


def takes_back_a_release(s: Goal) -> bool:
    """The spec names the release from before one that is on probation and has failed."""
    notes = (facts.probation for facts in s.first.facts.values())
    return is_correction(s) and any(found and found.fallback.version == s.spec.version for found in notes)
