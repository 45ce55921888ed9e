"""Gathering what `doctor` judges. It takes no lock, and a check that fails leaves the others standing."""

from collections.abc import Callable, Collection, Iterable

from msgspec.structs import replace

from etcdward.core.cluster.situation import Situation
from etcdward.core.hosts.agents import Agents
from etcdward.core.hosts.world import BULK_SECONDS
from etcdward.core.reports import Event, Finding, Plan
from etcdward.core.request import Request
from etcdward.errors import EtcdwardError, UsageError
from etcdward.features import planners
from etcdward.features.auth.logins import Logins
from etcdward.features.auth.plan import auth_reader
from etcdward.features.health import doctor
from etcdward.features.health.doctor import network, storage, upkeep
from etcdward.features.health.reports import CODES, Checkup, Examinations
from etcdward.features.runs import begin
from etcdward.protocol.doctor import Examination
from etcdward.protocol.facts import KeyHash

# The agent's own limits on a stalled disk and a silent peer, and a slow read of the journal.
_EXAMINE_SECONDS = 60.0
_CLOCK_READINGS = 3
_HASH_ROUNDS = 3


def known_codes(typed: Iterable[str]) -> set[str]:
    codes = {code.strip().lower() for each in typed for code in each.split(",")}
    if unknown := sorted(codes - set(CODES)):
        raise UsageError(f"doctor has no finding {unknown[0]!r}", f"Name one of: {', '.join(sorted(CODES))}.")
    return codes


def check_up(agents: Agents, s: Situation, ignore: Collection[str], emit: Callable[[Event], None]) -> Checkup:
    unchecked: list[str] = []

    def examine(key: str) -> Examination | None:
        try:
            return _examine(agents, s, key)
        except EtcdwardError as error:
            unchecked.append(f"{key}: nothing beyond its status: {'; '.join([error.message, *error.evidence])}")
            return None

    emit(Event("wait", "timing the disks and the network"))
    keys = list(s.facts)
    seen = {key: found for key, found in zip(keys, agents.world.each(examine, keys), strict=True) if found}
    seen = _with_certificates(seen)
    if "hash-mismatch" not in ignore and storage.hashable(s):
        emit(Event("wait", "comparing the members' data"))
        seen = _with_hashes(agents, s, seen)
    plan: Plan | None = None
    try:
        if upkeep.needs_plan(s, doctor.exists(s)):
            plan = begin(agents, planners.APPLY, Request(create=True), lambda event: None, only_plans=True).plan()
            unchecked += [gap.removeprefix("Not compared: ") for gap in plan.not_compared]
    except EtcdwardError as error:
        unchecked.append(f"what `apply` would do: {error.message}. {error.remedy}")
    try:
        if s.spec.auth and (host := auth_reader(s)):
            s = s.amended(replace(s.observation, auth=Logins(agents, {}).read(s, host, everyone=True)))
    except EtcdwardError as error:
        unchecked.append(f"etcd's users and roles: {error.message}")
    return doctor.checkup(s, seen, plan, sorted(unchecked), ignore)


def differing_data(agents: Agents, s: Situation, emit: Callable[[Event], None]) -> list[Finding]:
    """The members whose hash is not that of a majority, or that gave none to compare."""
    if not (keys := storage.hashable(s)):
        return []
    emit(Event("wait", "comparing the members' data"))
    counters = agents.ask_each(keys, BULK_SECONDS, lambda agent: agent.read_counters())
    seen = _with_hashes(agents, s, {key: Examination(last=last) for key, last in counters.items()})
    remedy = "Run this again. If it lasts, look for read errors in `etcdward logs {}`."
    return [
        Finding(each.message, each.remedy, each.host, each.evidence, each.code, each.command)
        for each in storage.hashes(s, seen)
    ] or [
        Finding("its data could not be compared with the others'", remedy.format(key), key, (), "member-unknown")
        for key in keys
        if key not in storage.comparable(seen)
    ]


def _examine(agents: Agents, s: Situation, key: str) -> Examination:
    readings = []
    for _ in range(_CLOCK_READINGS):
        asked = agents.world.now()
        theirs = agents.on(key, _EXAMINE_SECONDS).clock()
        readings.append((theirs - agents.world.now(), theirs - asked))
    report = agents.on(key, _EXAMINE_SECONDS).examine(
        peers=network.peers_of(s, key),
        # Without its volume, the folder is on some other disk.
        probe=not s.facts[key].unmounted,
        churn_seconds=network.CHURN_SECONDS,
    )
    clock = min(readings, key=lambda reading: reading[1] - reading[0])
    return replace(report, clock=clock)


def _with_certificates(seen: Examinations) -> Examinations:
    every = [files for examination in seen.values() for files in examination.tls.values()]
    if not every:
        return seen
    from etcdward.core.x509.pki import read_certificates, read_leaf

    cas = frozenset(ca for files in every for ca in read_certificates(files.trusted))
    return {
        key: replace(
            examination,
            tls={
                port: replace(files, leaf=read_leaf(files.chain, cas), cas=read_certificates(files.trusted))
                for port, files in examination.tls.items()
            },
        )
        for key, examination in seen.items()
    }


def _with_hashes(agents: Agents, s: Situation, seen: Examinations) -> Examinations:
    """A compaction can pass between two members' answers, so a difference counts only if it is there again."""
    keys = [key for key in storage.hashable(s) if key in seen]
    counters = [last for key in keys if (last := seen[key].last)]
    differed = False
    for round_number in range(_HASH_ROUNDS):
        if round_number:
            counters = list(agents.ask_each(keys, BULK_SECONDS, lambda agent: agent.read_counters()).values())
        answers = _hashes(agents, keys, storage.revision_to_hash(counters))
        found = seen | {key: replace(seen[key], hash=each) for key, each in answers.items()}
        compared = storage.comparable(found)
        differs = len({each.hash for each in compared.values()}) > 1
        if (differs and differed) or (not differs and len(compared) == len(keys)):
            return found
        differed = differed or differs
    return seen if differs else found


def _hashes(agents: Agents, keys: list[str], revision: int) -> dict[str, KeyHash]:
    return agents.ask_each(keys, BULK_SECONDS, lambda agent: agent.hash_keys_as_peer(revision))
