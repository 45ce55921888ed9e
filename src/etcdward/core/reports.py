"""What commands answer. These are the Python API's results and, field for field, the JSON output."""

from typing import Literal

from msgspec import Struct

from etcdward.core.command import Command
from etcdward.protocol.backup import Span


class Event(Struct, frozen=True):
    """A report of progress, as passed to `on_event`.

    For a `transfer`, `done` and `total` (where known) are in bytes. For a `wait` of fixed length they are in seconds.
    """

    kind: Literal["step", "step-done", "wait", "note", "warning", "transfer"]
    text: str
    host: str | None = None
    done: int = 0
    total: int | None = None


class PlannedStep(Struct, frozen=True):
    """One step of a plan, or one step that a command took."""

    action: str
    member: str
    host: str
    description: str
    disruptive: bool = False
    irreversible: bool = False
    # How many voters could fail during the step without stopping the cluster.
    tolerates: int | None = None
    diff: str = ""
    # Each says which clients that work today may be turned away by the step.
    warnings: tuple[str, ...] = ()


class Finding(Struct, frozen=True):
    """A problem, and what to do about it.

    `command` holds the arguments of the etcdward command that `remedy` names. It is None where a person must act, or
    must decide to lose something.
    """

    message: str
    remedy: str
    host: str | None = None
    evidence: tuple[str, ...] = ()
    code: str | None = None
    command: Command | None = None


class Plan(Struct, frozen=True):
    """The steps that a command would take. `changes` says whether any of them changes something."""

    cluster: str
    changes: bool
    steps: tuple[PlannedStep, ...] = ()
    needs_create: bool = False
    assumes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    # Why the plan stops short of the spec.
    blocked: Finding | None = None
    # What was taken to be as the spec says, for lack of a file or a secret on this machine.
    not_compared: tuple[str, ...] = ()


class Result(Struct, frozen=True):
    """What a command did. `summary` describes the state of the cluster afterwards."""

    cluster: str
    changed: bool
    steps: tuple[PlannedStep, ...] = ()
    summary: str = ""
    # Where data was set aside or a snapshot saved, and the like.
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


class BackupStatus(Struct, frozen=True):
    """The newest backup that passed its checksum, passed a trial restore, and was read back from the destination."""

    latest: str | None = None
    age_seconds: int | None = None
    verified: str | None = None
    verified_age_seconds: int | None = None
    off_host: str | None = None
    off_host_age_seconds: int | None = None
    # With `backup.continuous`: what the hosts can restore of the present timeline, oldest first.
    spans: tuple[Span, ...] = ()


class WatchdogEvent(Struct, frozen=True):
    """Something that a watchdog noticed or did."""

    at: str
    event: str
    condition: str
    message: str


class WatchdogStatus(Struct, frozen=True):
    """The state of a watchdog. `restarts` covers the last 24 hours. `events` has the latest few, oldest first."""

    running: bool
    silent: bool = False
    heartbeat_age: float | None = None
    condition: str | None = None
    paused_until: str | None = None
    paused_by: str | None = None
    restarts: int = 0
    events: tuple[WatchdogEvent, ...] = ()


class Pause(Struct, frozen=True):
    """When the pause of a member's watchdog ends. `until` is None once the watchdog has resumed."""

    member: str
    until: str | None


class OtherEtcd(Struct, frozen=True):
    """An etcd on a member's host that is not one of the cluster's members."""

    host: str
    pid: int
    user: str
    unit: str | None
    data_dir: str | None
    cluster_id: str | None


class MemberStatus(Struct, frozen=True):
    """The state of one member. Sizes are in bytes, and None means unknown or not applicable."""

    name: str
    address: str | None
    state: Literal["serving", "not-serving", "stopped", "unreachable", "not-a-member", "unknown"]
    role: Literal["leader", "follower", "learner"] | None = None
    id: str | None = None
    supervisor: str | None = None
    version: str | None = None
    installed_versions: tuple[str, ...] = ()
    declared_version: str | None = None
    # Log entries that the member has yet to apply.
    lag: int | None = None
    size: int | None = None
    size_in_use: int | None = None
    quota: int | None = None
    alarms: tuple[str, ...] = ()
    certificate_expires: str | None = None
    client_url: str | None = None
    watchdog: WatchdogStatus | None = None
    # Of the data on its host. It differs from the cluster's where that host has a cluster that was replaced.
    cluster_id: str | None = None
    # Until then, it goes back to its earlier settings if it keeps exiting.
    probation_until: str | None = None


class Status(Struct, frozen=True):
    """The state of the cluster and its members. It is `healthy` when there are no findings."""

    cluster: str
    healthy: bool
    quorum: bool
    cluster_id: str | None
    leader: str | None
    failures_tolerated: int
    members: tuple[MemberStatus, ...]
    findings: tuple[Finding, ...] = ()
    warnings: tuple[str, ...] = ()
    backups: BackupStatus | None = None
    # Whether a new client could write. None if too little could be seen to tell.
    takes_writes: bool | None = None
    other_etcds: tuple[OtherEtcd, ...] = ()


class CertificateStatus(Struct, frozen=True):
    """A certificate and its expiry.

    `member` is None where `role` is "ca" or "old-ca", "issued" for a client's, or "env" for an operator's. The last
    four fields are set only for those last two roles.
    """

    member: str | None
    role: str
    common_name: str | None
    names: tuple[str, ...]
    expires: str
    days_left: int
    fingerprint: str
    issued_to: str | None = None
    issued_by: str | None = None
    serial: str | None = None
    revoked: bool = False


class ClientFiles(Struct, frozen=True):
    """The URLs and certificate files with which a client connects. The paths are None when TLS is off."""

    endpoints: tuple[str, ...]
    ca: str | None = None
    cert: str | None = None
    key: str | None = None


class Verdict(Struct, frozen=True):
    """Whether a member can be stopped now, and why."""

    member: str
    can_stop: bool
    reason: str


class CommandOutput(Struct, frozen=True):
    """The exit status and output of etcdctl, and the member on whose host it ran."""

    member: str
    status: int
    stdout: bytes
    stderr: bytes
