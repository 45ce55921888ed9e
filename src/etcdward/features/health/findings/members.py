"""Findings about each member: whether it serves, and whether it runs as the spec says."""

from collections.abc import Iterator

from msgspec.structs import replace

from etcdward.core.cluster.condition import has_sound_data, host_is_unfit, why_not_serving, worth_starting
from etcdward.core.cluster.identity import if_gone_for_good
from etcdward.core.cluster.probation import given_up
from etcdward.core.cluster.situation import Situation
from etcdward.core.observation import Facts
from etcdward.core.record import Peer
from etcdward.core.remedies import APPLY, advised, waiting
from etcdward.core.reports import Finding
from etcdward.core.times import span
from etcdward.features.health.findings.cluster import has_quorum, quorum_is_unknown
from etcdward.features.members.rollout import differences
from etcdward.features.members.safety import is_copy
from etcdward.features.members.verdict import NO_SPACE_REMEDY
from etcdward.protocol.facts import Exits

# Upstream alerts at 95%; this leaves time to act.
_NEARLY_FULL = 0.85
_REBUILD = "Rebuild it from the others with `{}`; what is left of its data is set aside."


def names(s: Situation) -> list[str]:
    return list(dict.fromkeys([*(member.name for member in s.spec.members), *(peer.name for peer in s.peers)]))


def findings(s: Situation) -> Iterator[Finding]:
    # Without a quorum there is one way on, which that finding gives.
    symptoms = () if has_quorum(s) or quorum_is_unknown(s) else ("data-missing", "member-down")
    for name in names(s):
        for found in _of(s, name):
            yield waiting(found) if found.code in symptoms else found


def _of(s: Situation, name: str) -> Iterator[Finding]:
    peer = s.peer(name)
    key = s.host_of(peer) if peer else name
    if peer and key != name and not (name in s.facts and is_copy(s, name)):
        remedy = "Update the spec, or run `etcdward plan` to see what it would take."
        yield Finding("it is in the cluster, but the spec does not have it on that host", remedy, name, (), "drift")
    if key in s.hosts and key and (trouble := s.hosts[key].trouble):
        remedy = f"{trouble.remedy} {if_gone_for_good(s, name) if has_quorum(s) else ''}".strip()
        yield Finding(trouble.message, remedy, name, trouble.evidence, "unreachable")
    elif key is None or key not in s.facts or key in s.replaced:
        return
    elif peer is None:
        yield advised("drift", "it is in the spec, but not in the cluster", APPLY, name)
    else:
        yield from (waiting(each) if host_is_unfit(s, key) else each for each in _service(s, peer, key, s.facts[key]))
        yield from _database(s, name, key)


def _service(s: Situation, peer: Peer, key: str, facts: Facts) -> Iterator[Finding]:
    name, ours = peer.name, key not in s.old_services
    if s.cluster_id and facts.data.cluster_id not in (None, s.cluster_id):
        message = f"{facts.data.path} holds the data of another cluster, {facts.data.cluster_id}"
        remedy = f"If that data is not needed, give up its writes and run `etcdward apply --replace {name}`."
        yield Finding(message, remedy, name, (), "data-missing")
    elif peer.joined and not s.holds_own_data(key):
        remedy = "If its volume is only unmounted, mount it. Otherwise rebuild it from the others with `{}`."
        evidence = tuple(filter(None, [facts.data.problem]))
        message = f"its data is not in {facts.data.path}"
        yield advised("data-missing", message, ("apply", "--replace", name), name, evidence, remedy)
    elif facts.silence == "unknown":
        remedy = f"Look at the host, and at `etcdward logs {name}`."
        yield Finding(f"its state is {why_not_serving(s, peer)}", remedy, name, (), "member-unknown")
    elif not s.serving(peer) or s.keeps_exiting(key):
        yield _not_serving(s, peer, key, facts)
    elif peer.learner:
        yield advised("drift", "it is still a learner, and has no vote", APPLY, name)
    elif ours and key in s.desired and not s.runs_desired(key) and facts.process and facts.process.supervisor:
        if given_up(s, s.desired[key]):
            return
        message = f"it does not run as the spec says: {differences(s, key, s.desired[key])}"
        yield advised("drift", message, APPLY, name, (), "See `etcdward plan`, then run `{}`.")


def _not_serving(s: Situation, peer: Peer, key: str, facts: Facts) -> Finding:
    name, exits = peer.name, facts.exits or Exits()
    code, message = "member-down", f"not serving: {why_not_serving(s, peer)}"
    evidence = exits.last_words
    if exits.repeated:
        code, message = "keeps-exiting", "it keeps exiting"
        ages = ", ".join(span(age) for age in exits.ages[-5:])
        evidence = (*([f"it exited {ages} ago"] if ages else []), *(evidence or ["etcd logged no reason"]))
    by_hand = Finding(message, f"Find the cause in `etcdward logs {name}`.", name, evidence, code)
    if key in s.old_services:
        return replace(by_hand, remedy="Read its log, and start it as you did before etcdward.")
    if peer.joined and not has_sound_data(s, key):
        return advised(code, message, ("apply", "--replace", name), name, evidence, _REBUILD)
    if exits.cause == "log-behind":
        remedy = "Its disk has gone back in time. Run `{}`, which lets it catch up with the others."
        return advised(code, message, APPLY, name, evidence, remedy)
    if not peer.joined or key != name or facts.foreign_service or (exits.repeated and s.current(key) != s.desired[key]):
        return advised(code, message, APPLY, name, evidence)
    if worth_starting(s, key):
        return advised(code, message, ("start", name), name, evidence)
    if facts.silence == "hung":
        return advised(code, message, ("restart", name), name, evidence)
    if exits.repeated:
        then = f"run `etcdward start {name}`" if facts.process is None else "see that it stays up"
        silent = "" if exits.last_words else " If something kills it, `dmesg` on the host may say what."
        return replace(
            by_hand, remedy=f"{by_hand.remedy}{silent} Correct that on the host or in the spec, then {then}."
        )
    return by_hand if s.runs_desired(key) else advised(code, message, APPLY, name, evidence)


def _database(s: Situation, name: str, key: str) -> Iterator[Finding]:
    health, process = s.health(key), s.facts[key].process
    if health and health.gateway_problem and process and process.supervisor:
        message = f"its JSON gateway does not work: {health.gateway_problem}"
        yield Finding(message, f"Find the cause in `etcdward logs {name}`.", name, (), "gateway")
    if health and 0 < health.quota * _NEARLY_FULL < health.size and not s.alarms:
        message = f"its database is at {health.size / health.quota:.0%} of the quota"
        yield Finding(message, NO_SPACE_REMEDY, name, (), "quota", ("defrag", "--compact"))
