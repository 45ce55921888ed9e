"""What `doctor` gathers beyond an observation, and what it answers."""

from typing import Literal

from msgspec import Struct

from etcdward.model.certificate import Certificate, Leaf
from etcdward.model.command import Command
from etcdward.model.observation import KeyHash

Severity = Literal["critical", "warning", "advice"]
SEVERITIES = ("critical", "warning", "advice")

# Every code, causes before their symptoms and the more urgent first. Users script against these.
CODES = (
    "two-clusters",
    "wrong-cluster",
    "disk-full",
    "disk-unusable",
    "unfinished",
    "disk-stalled",
    "port-taken",
    "cloned-member",
    "certificate-expired",
    "damaged-files",
    "certificate-mismatch",
    "foreign-service",
    "keeps-exiting",
    "peer-unreachable",
    "no-quorum",
    "replaced-cluster",
    "corruption-alarm",
    "hash-mismatch",
    "no-space",
    "data-missing",
    "member-down",
    "unreachable",
    "member-unknown",
    "client-unreachable",
    "went-back",
    "bad-version",
    "cannot-create",
    "slow-fsync",
    "quota",
    "disk-space",
    "peer-latency",
    "leader-churn",
    "clock-skew",
    "certificate-expiring",
    "watchdog",
    "backup",
    "backup-on-host",
    "monit-stopped",
    "plaintext",
    "open-access",
    "no-compaction",
    "fragmented",
    "gateway",
    "obstacle",
    "cluster-version",
    "drift",
    "old-version",
    "upgrade-blocked",
    "ca-rotation",
    "not-adopted",
)
# These keep a member from serving, or soon will.
SERVING_CODES = frozenset(CODES[: CODES.index("bad-version")])


class Timings(Struct, frozen=True):
    """How long some syncs took. `slower` gives, for rising bounds in seconds, how many took longer."""

    count: int = 0
    seconds: float = 0
    slower: tuple[tuple[float, int], ...] = ()

    def over(self, seconds: float) -> int:
        """How many are known to have taken longer."""
        return next((count for bound, count in self.slower if bound >= seconds), 0)

    def since(self, earlier: "Timings") -> "Timings":
        slower = tuple((bound, count - earlier.over(bound)) for bound, count in self.slower)
        return Timings(self.count - earlier.count, self.seconds - earlier.seconds, slower)


class Counters(Struct, frozen=True):
    """etcd's own, from the start of its process. `at` is the host's monotonic clock."""

    at: float = 0
    uptime: float = 0
    revision: int = 0
    compacted: int = 0
    compactions: int = 0
    leader_changes: int = 0
    fsync: Timings = Timings()
    commit: Timings = Timings()


class Probe(Struct, frozen=True):
    """The seconds that each sync of a temporary file took. `unfinished` if another was still under way at the end."""

    folder: str
    samples: tuple[float, ...] = ()
    unfinished: bool = False
    problem: str | None = None


class Trip(Struct, frozen=True):
    seconds: float | None = None
    problem: str | None = None


class Elections(Struct, frozen=True):
    terms: tuple[int, ...] = ()
    handovers: tuple[int, ...] = ()


class TlsFiles(Struct, frozen=True):
    """One port's. `leaf` and `cas` are read from the two texts on the operator's side."""

    path: str
    chain: str = ""
    trusted: str = ""
    problem: str | None = None
    leaf: Leaf | None = None
    cas: tuple[Certificate, ...] = ()


class Examination(Struct, frozen=True):
    """One host's. None means unknown."""

    # The counters at the start and end of the look, and whether etcd waited for one sync all that time.
    first: Counters | None = None
    last: Counters | None = None
    stuck: bool = False
    probe: Probe | None = None
    trips: dict[str, Trip] = {}
    elections: Elections | None = None
    tls: dict[str, TlsFiles] = {}
    auth_enabled: bool | None = None
    monit_running: bool | None = None
    # The least and the most that its clock can be ahead of the operator's.
    clock: tuple[float, float] | None = None
    hash: KeyHash | None = None


Examinations = dict[str, Examination]


class Diagnosis(Struct, frozen=True):
    """One finding or piece of advice from `doctor`, with its evidence and what to do about it."""

    code: str
    severity: Severity
    message: str
    remedy: str
    host: str | None = None
    evidence: tuple[str, ...] = ()
    command: Command | None = None


class Measurement(Struct, frozen=True):
    """One member's timings in milliseconds: fsync, round trip to its farthest peer, and clock offset from yours."""

    member: str
    fsync_samples: int = 0
    fsync_median_ms: float | None = None
    fsync_p99_ms: float | None = None
    round_trip_ms: float | None = None
    clock_offset_ms: float | None = None


class Checkup(Struct, frozen=True):
    """The result of `doctor`. `exists` is None if that is unknown. `advice` does not affect `healthy`."""

    cluster: str
    healthy: bool
    exists: bool | None
    findings: tuple[Diagnosis, ...] = ()
    advice: tuple[Diagnosis, ...] = ()
    measurements: tuple[Measurement, ...] = ()
    # What could not be checked, and why.
    unchecked: tuple[str, ...] = ()
