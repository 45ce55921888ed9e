"""The diagnosis: what `status` finds, and what only a closer look shows, in order of urgency."""

from collections.abc import Collection, Iterable, Iterator

from msgspec.structs import replace

from etcdward.core.cluster.situation import Situation
from etcdward.core.reports import Plan
from etcdward.features.health.doctor import certificates, disk, exposure, logins, network, storage, upgrades, upkeep
from etcdward.features.health.findings.cluster import overriding
from etcdward.features.health.findings.vetting import vetted
from etcdward.features.health.reports import CODES, Checkup, Diagnosis, Examinations, Measurement
from etcdward.protocol.doctor import Examination

_SEEN_TWICE = ("disk-stalled", "certificate-mismatch", "peer-unreachable")


def exists(s: Situation) -> bool | None:
    if s.spec.adopt or (s.cluster and not s.unfounded):
        return True
    return False if len(s.facts) == len(s.hosts) else None


def checkup(
    s: Situation, seen: Examinations, plan: Plan | None, unchecked: Iterable[str] = (), ignore: Collection[str] = ()
) -> Checkup:
    """`plan` is what `apply` would do, where that is worth asking: see `upkeep.needs_plan`."""
    found = [*disk.findings(s, seen), *network.clock_skew(seen), *upgrades.findings(s, seen)]
    found += _of_a_cluster(s, seen, plan) if exists(s) else upkeep.before_creation(s, plan)
    ranked = vetted(s, sorted(_merged(found), key=lambda each: (CODES.index(each.code), each.host or "")))
    findings = tuple(each for each in ranked if each.severity != "advice" and each.code not in ignore)
    return Checkup(
        cluster=s.spec.name,
        healthy=not findings,
        exists=exists(s),
        findings=findings,
        advice=tuple(each for each in ranked if each.severity == "advice" and each.code not in ignore),
        measurements=tuple(_measurement(key, examination) for key, examination in seen.items()),
        unchecked=(*unchecked, *_unchecked(s, seen)),
    )


def _merged(found: list[Diagnosis]) -> list[Diagnosis]:
    """`status` and the closer look may both have seen a thing. The first says what to do, and both give evidence."""
    merged: dict[object, Diagnosis] = {}
    for each in found:
        name = (each.code, each.host) if each.code in _SEEN_TWICE else each
        first = merged.get(name, each)
        merged[name] = replace(first, evidence=tuple(dict.fromkeys((*first.evidence, *each.evidence))))
    return list(merged.values())


def _of_a_cluster(s: Situation, seen: Examinations, plan: Plan | None) -> Iterator[Diagnosis]:
    yield from upkeep.from_status(s)
    if overriding(s):
        return
    yield from upkeep.drift(s, plan)
    yield from logins.findings(s)
    for check in (
        upkeep.monit,
        network.peers,
        network.leader_churn,
        storage.hashes,
        storage.space,
        storage.compaction,
        certificates.findings,
        exposure.findings,
    ):
        yield from check(s, seen)


def _unchecked(s: Situation, seen: Examinations) -> Iterator[str]:
    for key, examination in seen.items():
        if examination.probe and examination.probe.problem:
            yield f"{key}: its disk could not be timed: {examination.probe.problem}"
    left_out = [key for key in storage.hashable(s) if key not in storage.comparable(seen)]
    if left_out:
        yield f"{', '.join(left_out)}: no hash could be compared with another member's at one revision"


def _measurement(key: str, examination: Examination) -> Measurement:
    def in_ms(seconds: float | None) -> float | None:
        return None if seconds is None else round(seconds * 1000, 1)

    samples = examination.probe.samples if examination.probe else ()
    trips = [trip.seconds for trip in examination.trips.values() if trip.seconds is not None]
    return Measurement(
        key,
        len(samples),
        in_ms(disk.percentile(samples, 0.5) if samples else None),
        in_ms(disk.percentile(samples, 0.99) if samples else None),
        in_ms(max(trips, default=None)),
        in_ms(sum(examination.clock) / 2 if examination.clock else None),
    )
