"""What differs between etcd's releases, as data. docs/releases.md says how each part was checked."""

from msgspec import Struct

from etcdward.protocol.version import Line, Version

# The newest patch of the line before the newest, which has had time to show its faults.
DEFAULT_VERSION = Version(3, 6, 14)


class Since(Struct, frozen=True):
    """Releases that have something: the first patch on each line it reached, and every line after the last of those."""

    patches: tuple[Version, ...]

    def __contains__(self, version: Version) -> bool:
        return any(version >= first and (version.line == first.line or first == self.newest) for first in self.patches)

    @property
    def newest(self) -> Version:
        return max(self.patches)

    def first_after(self, version: Version) -> Version:
        return min(first for first in self.patches if first > version)


def _since(*patches: tuple[int, int]) -> Since:
    return Since(tuple(Version(3, minor, patch) for minor, patch in patches))


class LineRules(Struct, frozen=True, kw_only=True):
    newest: Version
    # The patch that every member must run before the cluster moves up a line.
    leave_from: Version
    # The lowest patch fit for production, and what is wrong below it.
    floor: Version
    below_floor: str = ""
    end_of_life: bool = False
    leaves_with_auth: bool = True
    has_v2_store: bool = False
    has_etcdutl: bool = True
    # Whether `etcdctl downgrade` can take a cluster from this line to the one before.
    downgrades: bool = False
    # The next line cannot read what the one before wrote to the raft log, and a member replays that at its start.
    leaves_after_raft_snapshot: bool = False
    # Others start only with ETCD_UNSUPPORTED_ARCH.
    architectures: tuple[str, ...] = ("amd64", "arm64", "ppc64le", "s390x")


_DEFRAG_RACE = "a defragmentation that meets an incoming raft snapshot can corrupt a member"

LINES: dict[Line, LineRules] = {
    (3, 4): LineRules(
        newest=Version(3, 4, 45),
        leave_from=Version(3, 4, 0),
        floor=Version(3, 4, 22),
        below_floor="upstream does not recommend it for production",
        end_of_life=True,
        leaves_with_auth=False,
        has_v2_store=True,
        has_etcdutl=False,
        architectures=("amd64", "ppc64le"),
    ),
    (3, 5): LineRules(
        newest=Version(3, 5, 33),
        leave_from=Version(3, 5, 32),
        floor=Version(3, 5, 6),
        below_floor="upstream does not recommend it for production",
        has_v2_store=True,
        leaves_after_raft_snapshot=True,
    ),
    (3, 6): LineRules(
        newest=Version(3, 6, 14),
        leave_from=Version(3, 6, 11),
        floor=Version(3, 6, 5),
        below_floor=_DEFRAG_RACE,
        downgrades=True,
        leaves_after_raft_snapshot=True,
    ),
    (3, 7): LineRules(newest=Version(3, 7, 1), leave_from=Version(3, 7, 0), floor=Version(3, 7, 0), downgrades=True),
}

# First and last release affected, and the harm.
KNOWN_BAD = ((Version(3, 5, 0), Version(3, 5, 2), "can lose committed writes when a member is killed under load"),)

# Upstream's security advisories: the releases that have each fix, and what it is about.
ADVISORIES = {
    "GHSA-xg4h-6gfc-h4m8": (_since((5, 33), (6, 14), (7, 1)), "a user who may read one key can watch all after it"),
    "GHSA-6vch-q96h-7gc3": (_since((5, 33), (6, 14), (7, 1)), "TLS handshakes have no time limit"),
}

MEMBER_LIST_NEEDS_LOGIN = _since((4, 42), (5, 28), (6, 9))
SAFE_DEFRAGMENTATION = _since((5, 23), (6, 5))
ADDS_BESIDE_A_DEAD_VOTER = _since((7, 0))
BUMPS_REVISION = _since((4, 27), (5, 10), (6, 0))

ALWAYS = _since((4, 0))
_V35, _V36, _V37 = _since((5, 0)), _since((6, 0)), _since((7, 0))


class Spelling(Struct, frozen=True):
    """One way to write a setting: a flag, or an entry in `feature-gates`."""

    name: str
    since: Since = ALWAYS
    removed_in: Line | None = None
    is_gate: bool = False

    def works_on(self, version: Version) -> bool:
        return version in self.since and (self.removed_in is None or version.line < self.removed_in)


class Setting(Struct, frozen=True):
    """Spellings run from oldest to newest. `instead` is the advice once the last is gone."""

    spellings: tuple[Spelling, ...]
    instead: str = "Remove it"


def _added(name: str, since: Since) -> Setting:
    return Setting((Spelling(name, since),))


def _removed(name: str, line: Line, instead: str = "Remove it") -> Setting:
    return Setting((Spelling(name, removed_in=line),), instead)


def _promoted(name: str, since: Since = ALWAYS) -> Setting:
    return Setting((Spelling(f"experimental-{name}", since, (3, 7)), Spelling(name, _V36)))


def _gated(name: str, gate: str, since: Since = ALWAYS) -> Setting:
    return Setting((Spelling(f"experimental-{name}", since, (3, 7)), Spelling(gate, _V36, is_gate=True)))


INITIAL_CHECK = _gated("initial-corrupt-check", "InitialCorruptCheck")
COMPACT_HASH_CHECK = _gated("compact-hash-check-enabled", "CompactHashCheck", _since((5, 5)))
PERIODIC_CHECK = _promoted("corrupt-check-time")

_NO_V2 = "Move its clients to the v3 API, then remove it"
_PROXY_FLAGS = ("", "-failure-wait", "-refresh-interval", "-dial-timeout", "-write-timeout", "-read-timeout")
_TRACING_FLAGS = ("address", "service-name", "instance-id")

# Only settings that differ between releases. The staged binary has the last word on every flag.
SETTINGS = (
    INITIAL_CHECK,
    COMPACT_HASH_CHECK,
    PERIODIC_CHECK,
    _gated("stop-grpc-service-on-defrag", "StopGRPCServiceOnDefrag", _since((5, 14))),
    _gated("enable-lease-checkpoint", "LeaseCheckpoint"),
    _gated("enable-lease-checkpoint-persist", "LeaseCheckpointPersist", _since((4, 20), (5, 2))),
    _gated("txn-mode-write-with-shared-buffer", "TxnModeWriteWithSharedBuffer", _V35),
    Setting((Spelling("SetMemberLocalAddr", _V36, is_gate=True),)),
    Setting((Spelling("FastLeaseKeepAlive", _V37, is_gate=True),)),
    Setting((Spelling("PriorityRequest", _V37, is_gate=True),)),
    _promoted("compaction-batch-limit"),
    _promoted("watch-progress-notify-interval", _since((4, 11))),
    _promoted("warning-apply-duration", _since((4, 16))),
    _promoted("peer-skip-client-san-verification"),
    _promoted("compact-hash-check-time", _since((5, 5))),
    _promoted("compaction-sleep-interval", _since((5, 16))),
    _promoted("bootstrap-defrag-threshold-megabytes", _V35),
    _promoted("downgrade-check-time", _V35),
    _promoted("memory-mlock", _V35),
    _promoted("snapshot-catchup-entries", _since((5, 14))),
    _promoted("enable-distributed-tracing", _V35),
    _promoted("distributed-tracing-sampling-rate", _since((5, 11))),
    *(_promoted(f"distributed-tracing-{name}", _V35) for name in _TRACING_FLAGS),
    _promoted("warning-unary-request-duration", _V36),
    Setting(
        (
            Spelling("experimental-backend-bbolt-freelist-type", removed_in=(3, 5)),
            Spelling("backend-bbolt-freelist-type", _V35),
        )
    ),
    Setting((Spelling("log-output", removed_in=(3, 5)), Spelling("log-outputs"))),
    _removed("debug", (3, 5), 'Write log-level = "debug"'),
    _removed("log-package-levels", (3, 5), "Use log-level, which applies to all packages"),
    _removed("enable-v2", (3, 6), _NO_V2),
    _removed("experimental-enable-v2v3", (3, 6), _NO_V2),
    *(_removed(f"proxy{suffix}", (3, 6), "Remove it; `etcd grpc-proxy` is the v3 proxy") for suffix in _PROXY_FLAGS),
    _removed("discovery", (3, 7), "Remove it: the spec lists the members"),
    _removed("discovery-proxy", (3, 7), "Remove it: the spec lists the members"),
    _added("discovery-token", _V36),
    _added("discovery-endpoints", _V36),
    _added("max-learners", _V36),
    _added("log-format", _V36),
    _added("feature-gates", _V36),
    *(
        _added(name, _since((4, 25), (5, 8)))
        for name in ("listen-client-http-urls", "tls-min-version", "tls-max-version")
    ),
    _added("max-concurrent-streams", _since((4, 20), (5, 5))),
    *(_added(name, _since((4, 10))) for name in ("auth-token-ttl", "unsafe-no-fsync")),
    *(_added(name, _V35) for name in ("enable-log-rotation", "log-rotation-config-json", "v2-deprecation")),
    *(_added(name, _V35) for name in ("raft-read-timeout", "raft-write-timeout")),
    *(_added(name, _V35) for name in ("socket-reuse-address", "socket-reuse-port")),
    Setting((Spelling("next-cluster-version-compatible", _since((4, 31)), (3, 5)),)),
)
