"""The database: whether every member has the same, and whether it can go on growing."""

import re
from collections import Counter
from collections.abc import Iterator

from etcdward.core.cluster.condition import disk_is_full
from etcdward.core.cluster.situation import Situation
from etcdward.core.command import typed
from etcdward.features.health.doctor.wording import mebibytes
from etcdward.features.health.reports import Diagnosis, Examinations
from etcdward.features.install.preflight import DATA_BYTES, MIB
from etcdward.features.members.verdict import UNDECIDED_REMEDY
from etcdward.protocol.doctor import Counters
from etcdward.protocol.facts import KeyHash

# Upstream alerts when under half of the file is in use, and leaves small files alone.
_LEAST_WASTE = 100 * MIB
# Less history than this is harmless, whoever last compacted.
_SHORT_HISTORY = 10_000
_HOUR = 3600


def hashable(s: Situation) -> list[str]:
    keys = [key for peer in s.peers if (key := s.host_of(peer)) and (health := s.health(key)) and health.quorate]
    keys = [key for key in keys if key not in s.replaced]
    return keys if len(keys) > 1 else []


def revision_to_hash(counters: list[Counters]) -> int:
    """One that every member has reached. etcd hashes a compacted revision only as "the newest", which is 0."""
    common = min((each.revision for each in counters), default=0)
    return common if all(common > each.compacted for each in counters) else 0


def comparable(seen: Examinations) -> dict[str, KeyHash]:
    """The largest group of hashes that cover the same history, if there are two."""
    found = {key: examination.hash for key, examination in seen.items() if examination.hash}
    for history, count in Counter((each.revision, each.compacted) for each in found.values()).most_common(1):
        return {key: each for key, each in found.items() if count > 1 and (each.revision, each.compacted) == history}
    return {}


def hashes(s: Situation, seen: Examinations) -> Iterator[Diagnosis]:
    found = comparable(seen)
    votes = Counter(each.hash for each in found.values()).most_common()
    if len(votes) < 2:
        return
    evidence = tuple(f"{key}: hash {each.hash} at revision {each.revision}" for key, each in found.items())
    if votes[0][1] * 2 <= len(s.voters):
        message = "the members hold different data, and no majority agrees"
        yield Diagnosis("hash-mismatch", "critical", message, UNDECIDED_REMEDY, None, evidence)
        return
    for key in (key for key, each in found.items() if each.hash != votes[0][0]):
        command, message = ("apply", "--replace", s.hosts[key].member.name), "its data differs from the majority's"
        remedy = f"Rebuild it from the others: {typed(command)}"
        yield Diagnosis("hash-mismatch", "critical", message, remedy, key, evidence, command)


def space(s: Situation, seen: Examinations) -> Iterator[Diagnosis]:
    wasteful = []
    for key, facts in s.facts.items():
        health, volume = facts.health, facts.data_volume
        if health is None:
            continue
        # etcd reports nothing in use until its first commit.
        if health.size_in_use and health.size - health.size_in_use > max(health.size_in_use, _LEAST_WASTE):
            wasteful.append(f"{key}: {mebibytes(health.size_in_use)} of {mebibytes(health.size)} is in use")
        if volume.free < DATA_BYTES + health.size_in_use and not disk_is_full(s, key):
            needed = f"etcd's next log files and a defragmentation need {mebibytes(DATA_BYTES + health.size_in_use)}"
            remedy = "Make room there, or set another `data_dir` in the spec and run `etcdward apply`."
            evidence = (f"{volume.mount} has {mebibytes(volume.free)} free; {needed}",)
            yield Diagnosis("disk-space", "warning", "its data's disk is nearly full", remedy, key, evidence)
        elif (log := facts.wal_volume) and log.free < DATA_BYTES and not disk_is_full(s, key):
            remedy = "Make room there, or set another `wal_dir` in the spec and run `etcdward apply`."
            evidence = (
                f"{log.mount} has {mebibytes(log.free)} free; etcd's next log files need {mebibytes(DATA_BYTES)}",
            )
            yield Diagnosis("disk-space", "warning", "its log's disk is nearly full", remedy, key, evidence)
    if wasteful:
        message = "most of the database file is free space, which still counts against the quota"
        yield Diagnosis("fragmented", "warning", message, "Run `etcdward defrag`.", None, tuple(wasteful), ("defrag",))


def _a_client_compacts(counters: Counters) -> bool:
    """As kube-apiserver does every five minutes."""
    hourly = counters.uptime < (counters.compactions + 1) * _HOUR
    return counters.compacted > 0 and (hourly or counters.revision - counters.compacted < _SHORT_HISTORY)


def compaction(s: Situation, seen: Examinations) -> Iterator[Diagnosis]:
    """Only the leader compacts, so a member without the setting stops it whenever it leads."""
    evidence = []
    for key, examination in seen.items():
        process, counters = s.facts[key].process, examination.last
        if not process or not counters or _a_client_compacts(counters):
            continue
        if not re.search("[1-9]", process.flag("auto-compaction-retention") or ""):
            oldest = max(counters.compacted, 1)
            evidence.append(
                f"{key}: auto-compaction-retention is off, and revisions {oldest} to {counters.revision} are kept"
            )
    if evidence:
        remedy = 'Set auto-compaction-retention = "1h" in etcd.flags, and run `etcdward apply`.'
        message = "nothing compacts the history of the keys, so the database will grow until it reaches its quota"
        yield Diagnosis("no-compaction", "warning", message, remedy, None, tuple(evidence))
