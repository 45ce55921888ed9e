"""What lies between members: distance, clocks, and the elections that trouble with either brings."""

from collections.abc import Iterator
from math import ceil

from etcdward.core.cluster.situation import Situation
from etcdward.core.times import span
from etcdward.features.health.doctor.wording import duration
from etcdward.features.health.reports import Diagnosis, Examinations

# Upstream's alert: four changes of leader in 15 minutes.
CHURN_SECONDS, _CHURN = 900, 4
# etcd itself logs a warning from here on.
_SKEW_SECONDS = 1.0
# The age of a backup, and what is left of a certificate, are judged by the operator's clock.
_OPERATOR_SKEW_SECONDS = 60.0
_LONGEST_ELECTION_MS = 50_000


def peers_of(s: Situation, key: str) -> dict[str, str]:
    """The URLs that the member itself dials, of the peers that are up."""
    health = s.health(key)
    up = {peer.id: peer.name for peer in s.peers if (host := s.host_of(peer)) != key and s.health(host)}
    return {up[live.id]: live.peer_url for live in (health and health.members) or () if live.id in up}


def _milliseconds(s: Situation, key: str, flag: str, default: int) -> int:
    process = s.facts[key].process
    text = (process and process.flag(flag)) or ""
    return int(text) if text.isdecimal() else default


def peers(s: Situation, seen: Examinations) -> Iterator[Diagnosis]:
    failed: dict[str, list[str]] = {}
    too_far: dict[str, float] = {}
    for key, examination in seen.items():
        heartbeat = _milliseconds(s, key, "heartbeat-interval", 100)
        election = _milliseconds(s, key, "election-timeout", 1000)
        for name, trip in examination.trips.items():
            if trip.problem:
                failed.setdefault(name, []).append(f"from {key}: {trip.problem}")
            # Upstream: a heartbeat of at least half a round trip, and an election timeout of at least ten.
            elif trip.seconds and trip.seconds * 1000 > min(heartbeat * 2, election / 10):
                timeouts = f"heartbeat-interval is {heartbeat} ms and election-timeout {election} ms"
                too_far[f"{key} to {name} and back takes {duration(trip.seconds)}; {timeouts}"] = trip.seconds
    for name, evidence in failed.items():
        remedy = f"Open its peer port to the other members' hosts. If it is open, see `etcdward logs {name}`."
        message = "it runs, but other members cannot reach its peer port"
        yield Diagnosis("peer-unreachable", "warning", message, remedy, name, tuple(evidence))
    if too_far:
        # With room for the round trip to grow by half.
        heartbeat = min(ceil(max(too_far.values()) * 150) * 10, _LONGEST_ELECTION_MS // 10)
        flags = f"heartbeat-interval = {heartbeat} and election-timeout = {heartbeat * 10}"
        remedy = f"Find what slows the network, or set {flags} in etcd.flags and run `etcdward apply`."
        message = "the members are too far apart for their timeouts, which brings needless elections"
        yield Diagnosis("peer-latency", "warning", message, remedy, None, tuple(too_far))


def _gap(one: tuple[float, float], other: tuple[float, float]) -> float:
    """The least by which two clocks differ, however the time on the way was spent."""
    return max(one[0] - other[1], other[0] - one[1], 0)


def clock_skew(seen: Examinations) -> Iterator[Diagnosis]:
    clocks = {key: examination.clock for key, examination in seen.items() if examination.clock}
    if not clocks:
        return
    evidence = tuple(
        f"{key} is {duration(abs(sum(clock)) / 2)} {'ahead of' if sum(clock) > 0 else 'behind'} this machine, "
        f"give or take {duration((clock[1] - clock[0]) / 2)}"
        for key, clock in clocks.items()
    )
    remedy = "Turn on time synchronisation there: `timedatectl set-ntp true`, or install chrony."
    apart = {key: {other for other in clocks if _gap(clocks[key], clocks[other]) > _SKEW_SECONDS} for key in clocks}
    # The clock that most agree with is taken to be right; between equals, the operator's decides.
    right = min(clocks, key=lambda key: (len(apart[key]), _gap(clocks[key], (0, 0))))
    wrong = apart[right] or {max(clocks, key=lambda key: (len(apart[key]), _gap(clocks[key], (0, 0))))}
    for key in sorted(filter(apart.get, wrong)):
        gap = max(_gap(clocks[key], clocks[other]) for other in apart[key])
        message = f"its clock is {duration(gap)} off that of {', '.join(sorted(apart[key]))}"
        yield Diagnosis("clock-skew", "warning", message, remedy, key, evidence)
    if _gap(clocks[right], (0, 0)) > _OPERATOR_SKEW_SECONDS:
        message = "this machine's clock differs from the hosts', so the ages that etcdward shows are off"
        yield Diagnosis("clock-skew", "advice", message, f"Find which is wrong. {remedy}", None, evidence)


def leader_churn(s: Situation, seen: Examinations) -> Iterator[Diagnosis]:
    """A leader that is restarted or defragmented hands over first, and that is no election."""
    logs = [examination.elections for examination in seen.values() if examination.elections]
    terms = sorted({term for log in logs for term in log.terms} - {term for log in logs for term in log.handovers})
    evidence = []
    if len(terms) >= _CHURN:
        evidence = [f"in the last {span(CHURN_SECONDS)}, elections began terms {', '.join(map(str, terms))}"]
    counters = {key: examination.last for key, examination in seen.items() if examination.last}
    # With no log, only a rate that every member has seen all its life is evidence. Its first leader is no change.
    rates = [(each.leader_changes - 1) / max(each.uptime / CHURN_SECONDS, 1) for each in counters.values()]
    if not logs and rates and min(rates) >= _CHURN:
        evidence = [f"{key} has seen {c.leader_changes} leaders in {span(c.uptime)}" for key, c in counters.items()]
    if evidence and len(s.voters) > 1:
        remedy = (
            "Deal with any slow disk or network reported here, and look for members that crash or lack CPU: "
            "etcdward logs NAME. Otherwise raise `election-timeout` in etcd.flags and run `etcdward apply`."
        )
        message = "the leader keeps being lost, and writes wait each time"
        yield Diagnosis("leader-churn", "warning", message, remedy, None, tuple(evidence))
