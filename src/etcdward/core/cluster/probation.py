"""New settings count as good only once they have lasted. Until then the host keeps the earlier ones."""

from msgspec.structs import replace

from etcdward.core.cluster.observed import Observed
from etcdward.core.cluster.situation import Situation
from etcdward.core.outcomes import Blocked
from etcdward.core.record import Probation, RunConfig
from etcdward.core.service.flags import quota_of, same_settings, with_settings, with_tuning
from etcdward.core.step import Step
from etcdward.core.steps import LaunchStep, MemberExited
from etcdward.core.times import timestamp
from etcdward.spec import version_rules

RETRY_REMEDY = (
    "Correct the spec and run `etcdward apply`. To try the same settings again, run `etcdward apply --retry`."
)


def running_probation(s: Observed, key: str) -> Probation | None:
    found = s.facts[key].probation
    return found if found and not found.went_back and s.clock_of(key) < found.until else None


def for_config(s: Situation, key: str, config: RunConfig) -> Probation | None:
    """What the host is to keep once the member is run this way."""
    found, running = s.facts[key].probation, running_probation(s, key)
    if found and found.went_back and same_settings(config, found.fallback):
        return replace(found, config=with_settings(config, found.config), fallback=config)
    earlier = running.fallback if running else s.good(key)
    fallback = earlier and _fallback(config, earlier)
    if fallback is None or same_settings(config, fallback) or not s.spec.rollout.probation_seconds:
        return None
    if not running and earlier and _is_known_to_fail(s.first, earlier):
        return None
    goes_on = running and same_settings(config, running.config)
    until = running.until if running and goes_on else s.clock_of(key) + s.spec.rollout.probation_seconds
    return Probation(config, fallback, until)


def _fallback(config: RunConfig, earlier: RunConfig) -> RunConfig | None:
    """Invariant: it has today's addresses, CAs and line of etcd, and room for today's data.

    One host cannot know that another line is still safe: the cluster's version rises by itself.
    """
    if earlier.version.line != config.version.line:
        if version_rules.flag_problems(config.version, earlier.member.flags):
            return None
        earlier = with_tuning(replace(earlier, version=config.version), earlier.member.flags)
    if quota_of(earlier) < quota_of(config):
        kept = {**dict(earlier.member.flags), "quota-backend-bytes": config.flag("quota-backend-bytes") or "0"}
        earlier = with_tuning(earlier, tuple(sorted(kept.items())))
    return with_settings(config, earlier)


def given_up(s: Observed, config: RunConfig) -> list[str]:
    """The hosts whose watchdogs have gone back from these very settings."""
    found = {key: facts.probation for key, facts in s.facts.items() if s.peer_on(key)}
    return [key for key, each in found.items() if each and each.went_back and same_settings(each.config, config)]


def went_back_evidence(s: Observed, keys: list[str]) -> tuple[str, ...]:
    events = {key: found.went_back for key in keys if (found := s.facts[key].probation) and found.went_back}
    words = dict.fromkeys(line for event in events.values() for line in event.last_words)
    return (*(f"{key} went back at {timestamp(event.at)}" for key, event in events.items()), *words)


def name_the_retry(step: Step, s: Situation) -> Blocked | None:
    """A spec that is applied on a schedule must not bring back, each time, what made the members exit.

    Nor is anything taken apart that could only be put together again with those settings.
    """
    configs = isinstance(step, LaunchStep)
    if isinstance(step, LaunchStep):
        current = s.current(step.host)
        config = None if current and same_settings(current, step.config) else step.config
    else:
        config = s.desired.get(step.subject) if step.rebuilds_member else None
    failed_on = given_up(s, config) if config and not s.request.retry else []
    if not failed_on:
        return None
    reason = "etcd kept exiting with the spec's settings, so the watchdog went back to the earlier ones"
    remedy = (
        "Put the earlier settings back in the spec, and run the command again." if s.request.rebuild else RETRY_REMEDY
    )
    return Blocked(reason, remedy, failed_on[0], went_back_evidence(s, failed_on), after_repairs=configs)


def _to_be_changed(first: Situation) -> list[str]:
    """Nobody, in a move to another line: that is never a mere correction."""
    pairs = {key: (current, new) for key, new in first.desired.items() if (current := first.current(key))}
    if any(current.version.line != new.version.line for current, new in pairs.values()):
        return []
    return [key for key, pair in pairs.items() if not same_settings(*pair)]


def _is_taken_back(first: Situation, key: str) -> bool:
    tried = running_probation(first, key)
    return tried is not None and same_settings(tried.fallback, first.desired[key])


def _had_failed(first: Situation, key: str) -> bool:
    """With the settings that it has, here or on another host. One exit counts only while they are on probation."""
    facts, current = first.facts[key], first.current(key)
    exits = facts.exits if facts.exits and not facts.exits.cause else None
    return bool(
        (exits and (exits.repeated or exits.last_words or running_probation(first, key)))
        or (facts.process is None and _is_taken_back(first, key))
        or (current and given_up(first, current))
    )


def is_correction(s: Situation) -> bool:
    """The spec takes back settings that are on probation, or replaces some with which a member has exited."""
    first, launched, panicked = s.first, set(), set()
    for step in s.history:
        if isinstance(step, LaunchStep):
            launched.add(step.host)
        elif isinstance(step, MemberExited) and step.fatal and step.host not in launched:
            panicked.add(step.host)
    return any(
        _had_failed(first, key) or _is_taken_back(first, key) or (key in panicked and running_probation(first, key))
        for key in _to_be_changed(first)
    )


def takes_back_a_release(s: Situation) -> bool:
    """The spec names the release from before one that is on probation and has failed."""
    first = s.first
    notes = (facts.probation for facts in first.facts.values())
    failed = any(_had_failed(first, key) for key in _to_be_changed(first))
    return failed and any(found and found.fallback.version == s.spec.version for found in notes)


def _is_known_to_fail(first: Situation, config: RunConfig) -> bool:
    """A member with these settings was found exiting with a fatal error that nothing else explains."""
    for key in _to_be_changed(first):
        exits, current = first.facts[key].exits, first.current(key)
        if exits and exits.last_words and not exits.cause and current and same_settings(current, config):
            return True
    return False
