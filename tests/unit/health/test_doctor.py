"""What `doctor` makes of measurements, beside observations that the simulated hosts supply."""

import re
from functools import cache

import pytest
from msgspec.structs import replace

from etcdward.core.cluster.situation import Situation
from etcdward.core.hosts.agents import Agents
from etcdward.core.request import Request
from etcdward.core.x509.pki import read_certificates, read_leaf
from etcdward.features.health import doctor
from etcdward.features.health.doctor import storage
from etcdward.features.health.rates import frame_of
from etcdward.features.health.reports import CODES
from etcdward.protocol.doctor import Counters, Elections, Examination, Probe, Timings, TlsFiles, Trip
from etcdward.protocol.facts import KeyHash, OldService, Volume
from etcdward.protocol.version import Version
from etcdward.spec.model import Source
from tests.simulation import scenarios as sc
from tests.simulation.scenarios import SECURE, THREE, V34, founded, with_flags, with_version
from tests.simulation.world import Operator, address_of
from tests.support.certificates import Signed
from tests.support.manual import ROOT

MIB, DAY = 1 << 20, 86400


@cache
def look(spec=THREE, trouble=None, asked=None):
    sim = founded(spec).copy(0)
    if trouble:
        trouble(sim)
        sim.shake()
    sim.pass_time(10)
    with Agents(asked or spec, Operator(sim, "operator", spec, {}, set())) as agents:
        return Situation(asked or spec, Request(), agents.observe())


def altered(s, keys, change):
    hosts = {key: replace(host, facts=change(host.facts)) if key in keys else host for key, host in s.hosts.items()}
    return Situation(s.spec, s.request, replace(s.observation, hosts=hosts))


def with_health(s, keys, **fields):
    return altered(s, keys, lambda facts: replace(facts, health=replace(facts.health, **fields)))


def with_settings(s, keys, **flags):
    def change(facts):
        now = dict(arg[2:].split("=", 1) for arg in facts.process.argv[1:])
        now |= {name.replace("_", "-"): value for name, value in flags.items()}
        return replace(facts, process=replace(facts.process, settings=tuple(now.items())))

    return altered(s, keys, change)


def said(s, **seen):
    """Each finding and piece of advice as "severity code host", but for the plaintext that all these specs have."""
    checkup = doctor.checkup(s, {key: seen.get(key, Examination()) for key in s.facts}, None, ignore=["plaintext"])
    every = (*checkup.findings, *checkup.advice)
    assert all(found.evidence and found.remedy for found in every)
    assert checkup.healthy == all(found.severity == "advice" for found in every)
    return [f"{found.severity} {found.code} {found.host or ''}".strip() for found in every]


def syncs(*groups):
    """A histogram with etcd's bounds, from (count, seconds) pairs."""
    bounds = [0.001 * 2**power for power in range(14)]
    slower = tuple((bound, sum(count for count, seconds in groups if seconds > bound)) for bound in bounds)
    return Timings(sum(count for count, _ in groups), sum(count * seconds for count, seconds in groups), slower)


def etcd(history, lately=(), uptime=600, commit=()):
    first = Counters(0, uptime, fsync=syncs(*history), commit=syncs(*commit))
    return Examination(first, replace(first, at=1, fsync=syncs(*history, *lately)))


def probed(*groups, **fields):
    return Examination(probe=Probe("/data", tuple(s for count, s in groups for _ in range(count)), **fields))


@pytest.mark.parametrize(
    ("seen", "expected"),
    [
        (probed((500, 0.002)), None),
        (probed((19, 0.002), (1, 3.0)), None),
        (probed((90, 0.002), (10, 0.06)), None),
        (probed((80, 0.06)), "warning slow-fsync"),
        (probed((30, 0.002), (3, 0.6)), "warning slow-fsync"),
        (probed((4, 1.2), unfinished=True), "critical slow-fsync"),
        (probed(unfinished=True), "critical disk-stalled"),
        (probed(problem="read-only"), None),
        (etcd([(9, 0.002), (2, 4.0)]), None),
        (etcd([(10_000, 0.002), (50, 4.0)]), None),
        (etcd([(100, 0.002), (5, 4.0)]), "critical slow-fsync"),
        (etcd([(100, 0.002), (5, 4.0)], uptime=30 * DAY), "advice slow-fsync"),
        (etcd([(100, 0.002), (5, 4.0)], lately=[(40, 0.002)]), "advice slow-fsync"),
        (etcd([(10**7, 0.002)], lately=[(5, 0.7)], uptime=30 * DAY), "warning slow-fsync"),
        (etcd([(100, 0.002)], commit=[(50, 0.01), (5, 0.4)]), "warning slow-fsync"),
        (replace(etcd([(100, 0.002)]), stuck=True), "critical disk-stalled"),
    ],
)
def test_a_disk_is_slow_only_on_enough_recent_evidence(seen, expected):
    assert said(look(), b=seen) == ([f"{expected} b"] if expected else [])


def test_a_disk_that_is_less_than_ideal_is_mentioned_only_before_it_holds_data():
    seen = probed((90, 0.002), (10, 0.015))
    empty = altered(look(), "abc", lambda f: replace(f, record=None, process=None, data=type(f.data)("absent")))
    assert said(look(), b=seen) == []
    assert said(empty, b=seen) == ["advice slow-fsync b"]


@pytest.mark.parametrize(
    ("trip", "flags", "expected"),
    [
        (Trip(0.09), {}, []),
        (Trip(0.11), {}, ["warning peer-latency"]),
        (Trip(0.19), {"election_timeout": "5000"}, []),
        (Trip(0.25), {"election_timeout": "5000"}, ["warning peer-latency"]),
        (Trip(0.25), {"election_timeout": "3800", "heartbeat_interval": "380"}, []),
        (Trip(problem="timed out"), {}, ["warning peer-unreachable c"]),
    ],
)
def test_a_round_trip_is_held_against_the_timeouts(trip, flags, expected):
    assert said(with_settings(look(), "a", **flags), a=Examination(trips={"c": trip})) == expected


@pytest.mark.parametrize(
    ("clocks", "expected"),
    [
        ([(0, 0.01), (0.9, 0.91), (0.3, 0.31)], []),
        ([(0, 0.01), (0.5, 9), (0, 0.01)], []),
        ([(0, 0.01), (-3, -2.9), (0, 0.01)], ["warning clock-skew b"]),
        ([(5, 5.1), (0, 0.01), (5, 5.1)], ["warning clock-skew b"]),
        ([(5, 5.1), (0, 0.01), None], ["warning clock-skew a"]),
        ([(0, 0), (0.7, 0.7), (1.4, 1.4)], ["warning clock-skew c"]),
        ([(500, 500.1)] * 3, ["advice clock-skew"]),
    ],
)
def test_a_clock_is_wrong_only_beyond_what_a_slow_connection_explains(clocks, expected):
    assert said(look(), **{key: Examination(clock=clock) for key, clock in zip("abc", clocks, strict=True)}) == expected


@pytest.mark.parametrize(
    ("logs", "changes", "uptime", "churns"),
    [
        ([Elections((3, 4, 5))] * 3, 90, 60, False),
        ([Elections((3, 4)), Elections((5, 6)), None], 1, 60, True),
        ([Elections((3, 4, 5, 6)), Elections((3, 4, 5, 6), handovers=(4,)), None], 5, 60, False),
        ([None] * 3, 4, 60, False),
        ([None] * 3, 5, 60, True),
        ([None] * 3, 50, 30 * DAY, False),
    ],
)
def test_churn_is_four_unplanned_elections_of_late(logs, changes, uptime, churns):
    counters = Counters(uptime=uptime, leader_changes=changes)
    seen = {key: Examination(last=counters, elections=log) for key, log in zip("abc", logs, strict=True)}
    assert said(look(), **seen) == ["warning leader-churn"] * churns


@pytest.mark.parametrize(
    ("hashes", "expected"),
    [
        ([(9, 0, 1)] * 3, []),
        ([(9, 0, 1), (9, 0, 2), (9, 0, 1)], ["critical hash-mismatch b"]),
        ([(9, 0, 1), (9, 5, 2), (9, 0, 1)], []),
        ([(7, 0, 1), (8, 0, 2), (9, 0, 3)], []),
        ([(9, 0, 1), (9, 0, 2), (9, 0, 3)], ["critical hash-mismatch"]),
        ([(9, 0, 1), (9, 0, 2), (8, 0, 1)], ["critical hash-mismatch"]),
    ],
)
def test_only_hashes_of_the_same_history_are_compared_and_only_a_majority_names_a_member(hashes, expected):
    seen = {key: Examination(hash=KeyHash(*found)) for key, found in zip("abc", hashes, strict=True)}
    assert said(look(), **seen) == expected


def test_the_hashed_revision_is_one_that_every_member_still_has():
    assert storage.revision_to_hash([Counters(revision=9, compacted=5), Counters(revision=7, compacted=-1)]) == 7
    assert storage.revision_to_hash([Counters(revision=9, compacted=9), Counters(revision=9, compacted=9)]) == 0


@pytest.mark.parametrize(
    ("size", "in_use", "free", "expected"),
    [
        (90, 1, 9000, []),
        (400, 201, 9000, []),
        (400, 199, 9000, ["warning fragmented"]),
        (1800, 1800, 9000, ["warning quota b"]),
        (2000, 900, 9000, ["critical quota b", "warning fragmented"]),
        (400, 400, 600, ["warning disk-space b"]),
    ],
)
def test_space(size, in_use, free, expected):
    s = with_health(look(), "b", size=size * MIB, size_in_use=in_use * MIB)
    assert said(altered(s, "b", lambda facts: replace(facts, data_volume=Volume(free=free * MIB)))) == expected


@pytest.mark.parametrize(
    ("retention", "counters", "neglected"),
    [
        ("1h", Counters(revision=10**6), False),
        ("0s", Counters(revision=5, compacted=-1), True),
        ("", Counters(uptime=DAY, revision=10**6, compacted=900_000, compactions=288), False),
        ("", Counters(uptime=9 * DAY, revision=10**6, compacted=900_000, compactions=1), True),
    ],
)
def test_compaction_may_be_left_to_a_client(retention, counters, neglected):
    s = with_settings(look(), "b", auto_compaction_retention=retention)
    assert said(s, b=Examination(last=counters)) == ["warning no-compaction"] * neglected


@pytest.mark.parametrize(
    ("flags", "auth", "expected"),
    [
        ({}, False, []),
        ({"listen_client_urls": "http://127.0.0.1:1,http://[::1]:1,http://localhost:1"}, False, []),
        ({"listen_client_urls": "http://0.0.0.0:1"}, True, ["plaintext"]),
        ({"listen_peer_urls": "http://10.0.0.1:1"}, True, ["plaintext"]),
        ({"trusted_ca_file": "", "client_cert_auth": "false"}, False, ["open-access"]),
        ({"trusted_ca_file": "", "client_cert_auth": "false"}, True, []),
        ({"trusted_ca_file": "", "client_cert_auth": "false"}, None, []),
        ({"peer_trusted_ca_file": "", "peer_client_cert_auth": ""}, True, ["open-access"]),
    ],
)
def test_exposure(flags, auth, expected):
    checkup = doctor.checkup(with_settings(look(SECURE), "a", **flags), {"a": Examination(auth_enabled=auth)}, None)
    assert [found.code for found in (*checkup.findings, *checkup.advice)] == expected


CA, OTHER_CA = Signed("ca", ca=True, days=(-9000, 9000)), Signed("other", ca=True, days=(-9000, 9000))


def peer_files(name="etcdward-peer", issuer=CA, sans=None, days=(-9000, 9000), member="b"):
    leaf, cas = Signed(name, issuer, sans=sans or [address_of(member)], days=days), read_certificates(CA.pem)
    return Examination(tls={"peer": TlsFiles("peer.pem", leaf=read_leaf(leaf.pem, frozenset(cas)), cas=cas)})


@pytest.mark.parametrize(
    ("options", "evidence"),
    [
        ({}, None),
        ({"sans": ["10.9.9.9"]}, "is for 10.9.9.9, but its peers are told to dial"),
        ({"issuer": OTHER_CA}, "not signed by a CA that a trusts"),
        ({"name": "b"}, "has the common name b, and a lets in only etcdward-peer"),
        ({"days": (8000, 9000)}, "is not valid before"),
    ],
)
def test_a_peer_certificate_must_fit_its_address_and_its_peers(options, evidence):
    found = doctor.checkup(look(SECURE), {"a": peer_files(member="a"), "b": peer_files(**options)}, None).findings
    assert [(each.code, each.host) for each in found] == ([("certificate-mismatch", "b")] if evidence else [])
    assert all(evidence in each.evidence[0] for each in found)


@pytest.mark.parametrize(
    ("days", "expected"), [(30, []), (5, ["warning certificate-expiring b"]), (-1, ["critical certificate-expired b"])]
)
def test_a_member_that_is_not_ours_yet_is_judged_by_its_own_files(days, expected):
    seen = peer_files()
    s = altered(look(SECURE), "abc", lambda facts: replace(facts, old_service=OldService("a unit", noted=True)))
    leaf = seen.tls["peer"].leaf
    ending = replace(leaf, certificate=replace(leaf.certificate, not_after=s.observation.now + days * DAY))
    seen = replace(seen, tls={"peer": replace(seen.tls["peer"], leaf=ending)})
    assert said(s, b=seen) == [*expected, "advice not-adopted"]


@pytest.mark.parametrize(
    ("spec", "running", "auth", "expected"),
    [
        (THREE, "3.5.33", True, []),
        (THREE, "3.7.1", True, []),
        (THREE, "3.5.30", False, ["advice security-fixes", "advice upgrade-blocked"]),
        (replace(THREE, source=Source("apt")), "3.5.30", False, ["advice security-fixes"]),
        (THREE, "3.7.0", False, ["advice security-fixes"]),
        (THREE, "3.5.4", False, ["warning old-version", "advice upgrade-blocked"]),
        (THREE, "3.5.1", False, ["critical bad-version", "advice upgrade-blocked"]),
        (THREE, "3.3.27", False, ["critical bad-version"]),
        (with_flags(THREE, ("enable-v2", "true")), "3.5.33", False, ["advice upgrade-blocked"]),
        (sc.V36, "3.5.30", False, ["warning upgrade-blocked", "advice security-fixes"]),
        (with_flags(sc.V36, ("experimental-memory-mlock", "true")), "3.6.14", False, ["advice upgrade-blocked"]),
        (V34, "3.4.45", False, ["warning old-version"]),
        (V34, "3.4.45", True, ["warning old-version", "warning upgrade-blocked"]),
    ],
)
def test_versions_and_the_way_to_the_next_line(spec, running, auth, expected):
    s = with_health(look(spec), "abc", version=Version.parse(running), cluster_line=None, storage_line=None)
    assert said(s, a=Examination(auth_enabled=auth)) == expected


@pytest.mark.parametrize(
    ("spec", "trouble", "asked", "expected"),
    [
        (SECURE, None, None, []),
        (THREE, sc.dead("c"), None, ["critical unreachable c"]),
        (THREE, sc.wiped("c"), None, ["critical data-missing c"]),
        (THREE, sc.corrupt, None, ["critical corruption-alarm c"]),
        (THREE, sc.full, None, ["critical no-space"]),
        (THREE, sc.stopped("bc"), None, ["critical no-quorum", *(f"critical member-down {key}" for key in "abc")]),
        (THREE, None, with_version(THREE, "3.5.32"), [f"warning drift {key}" for key in "abc"]),
        (THREE, sc.dead("c"), sc.with_members(THREE, drop="a"), ["critical unreachable c", "warning drift a"]),
    ],
)
def test_what_status_finds_is_ranked_and_given_evidence(spec, trouble, asked, expected):
    assert said(look(spec, trouble, asked)) == expected


def test_rates_are_never_taken_across_a_restart():
    s, before = look(), Counters(at=10, uptime=50, revision=100, fsync=syncs((10, 0.002)))
    after = Counters(at=12, uptime=52, revision=160, fsync=syncs((10, 0.002), (4, 0.008)))
    restored = replace(after, uptime=1, revision=10**9)
    frames = [frame_of(s, {s.leader.name: before}, {s.leader.name: now}) for now in (after, restored)]
    assert [(frame.writes_per_second, list(frame.fsync_ms.values())) for frame in frames] == [(30, [8]), (None, [])]


def test_the_manual_lists_every_code_in_order():
    page = (ROOT / "docs/doctor.md").read_text()
    assert tuple(re.findall(r"^\| `([a-z-]+)` \|", page.partition("## Findings")[2], re.MULTILINE)) == CODES
