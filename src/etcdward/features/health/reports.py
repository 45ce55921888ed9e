"""What `doctor` and `status --watch` answer."""

from typing import Literal

from msgspec import Struct

from etcdward.core.command import Command
from etcdward.core.reports import Status
from etcdward.protocol.doctor import Examination
from etcdward.protocol.usage import Branch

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
    "revocation",
    "slow-fsync",
    "quota",
    "disk-space",
    "peer-latency",
    "leader-churn",
    "clock-skew",
    "certificate-expiring",
    "no-renewal",
    "watchdog",
    "backup",
    "backup-on-host",
    "monit-stopped",
    "plaintext",
    "open-access",
    "unknown-login",
    "no-compaction",
    "fragmented",
    "gateway",
    "obstacle",
    "cluster-version",
    "drift",
    "old-version",
    "security-fixes",
    "upgrade-blocked",
    "ca-rotation",
    "not-adopted",
)
# These keep a member from serving, or soon will.
SERVING_CODES = frozenset(CODES[: CODES.index("bad-version")])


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


class Frame(Struct, frozen=True):
    """One refresh of `status --watch`.

    The rates cover the time since the previous frame. `fsync_ms` has each member's mean, or None if it made no sync.
    """

    time: str
    status: Status
    writes_per_second: float | None = None
    fsync_ms: dict[str, float | None] = {}


class Usage(Struct, frozen=True):
    """What fills one member's database, in bytes. The first of `branches` is the total of the keys asked about.

    `history` is what is in use besides the present keys: their earlier versions, and the database's own bookkeeping.
    It is None if only a prefix was read. `free` is what a defragmentation would give back.
    """

    cluster: str
    member: str
    branches: tuple[Branch, ...]
    size: int
    free: int
    history: int | None
    quota: int


class Glance(Struct, frozen=True):
    """One line of `overview`. `problem` is the first finding, or why the cluster could not be asked."""

    spec: str
    health: Literal["down", "unknown", "needs-attention", "healthy"]
    problem: str | None = None
    cluster: str | None = None
    versions: tuple[str, ...] = ()
    failures_tolerated: int | None = None
    backup_age_seconds: int | None = None
    next_expiry: str | None = None
    drift: bool | None = None
