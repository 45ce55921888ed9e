"""The safety gate. Every step passes its rules, on the freshest observation, before it takes effect."""

from collections.abc import Callable, Sequence

from etcdward.core.cluster.condition import why_not_serving
from etcdward.core.cluster.situation import Situation
from etcdward.core.outcomes import SETTLE_SECONDS, Blocked, Do, Done, Outcome, Wait
from etcdward.core.step import Step

# A rule answers with a refusal, or with a wait where its cause may pass.
Rule = Callable[[Step, Situation], Blocked | Wait | None]


def gate(outcome: Outcome, s: Situation, rules: Sequence[Rule]) -> Outcome:
    if isinstance(outcome, Done):
        return none_left_down(s) or outcome
    if not isinstance(outcome, Do):
        return outcome
    assert sum(step.disruptive for step in outcome.steps) <= 1, "at most one disruptive step at a time"
    return next((answer for step in outcome.steps for rule in rules if (answer := rule(step, s))), outcome)


def none_left_down(s: Situation) -> Wait | None:
    """No command succeeds while a member that it found serving does not, unless it was told to stop that one."""
    request, found = s.request, {peer.name for peer in s.first.peers if s.first.serving(peer)}
    if request.stopping:
        found = set() if request.allow_downtime else found - set(request.targets)
    lost = [peer for peer in s.peers if peer.name in found and s.host_of(peer) in s.facts and not s.serving(peer)]
    if not lost:
        return None
    evidence = tuple(f"{peer.name}: {why_not_serving(s, peer)}" for peer in lost)
    reason, key = "it was serving when the command began, and does not serve now", s.host_of(lost[0])
    failure = Blocked(reason, "See `etcdward status`.", key, evidence, "failed", quote_log=True, after_repairs=True)
    return Wait("serving-again", f"{lost[0].name} to serve", min(SETTLE_SECONDS, request.timeout), failure)
