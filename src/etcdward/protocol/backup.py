"""Backups: their manifests, and what a host keeps of its scheduled jobs."""

from typing import Annotated, Literal, Optional

from etcdward.protocol.limits import AbsolutePath, Count, Flags, Name, Positive, Printable, Seconds
from etcdward.protocol.values import Meta, Struct

BACKUP_ID = r"[0-9]{8}T[0-9]{6}Z-[A-Za-z0-9_.-]+"
# How the name of a snapshot's file ends.
SNAPSHOT_ENDING = r"\.db(?:\.gz)?(?:\.age)?"
Period = Literal["hourly", "daily", "weekly", "monthly", "yearly"]


class Packed(Struct, frozen=True):
    """The file that holds a snapshot, where that is compressed or encrypted."""

    ending: Literal[".gz", ".age", ".gz.age"]
    size: Count
    sha256: str


class Manifest(Struct, frozen=True):
    """Stored beside each snapshot. A new field needs a default.

    `keys` and `hash` are the live cluster's at `revision`. The snapshot holds that revision, and may hold later ones.
    """

    id: Annotated[str, Meta(pattern=rf"^{BACKUP_ID}\Z")]
    time: Seconds
    member: Printable
    cluster: Printable
    cluster_id: Printable
    etcd_version: Printable
    revision: Count
    keys: Count
    hash: Count
    # The hash covers the history since this revision.
    compact_revision: Annotated[int, Meta(ge=-1, le=(1 << 63) - 1)]
    size: Count
    sha256: str
    # "scheduled", "manual", or "before-" and the change that it preceded.
    reason: Printable = "manual"
    omits_v2: bool = False
    # When it last passed a trial restore.
    verified: Optional[Seconds] = None
    # Why this copy must not be used.
    damaged: Optional[str] = None
    # 2 if it is packed, so that a release that would take it for damaged leaves it alone.
    format: Annotated[int, Meta(ge=1, le=2)] = 1
    packed: Optional[Packed] = None
    # The newest revision in the snapshot, and a time by which the cluster had reached it.
    last_revision: Optional[Count] = None
    finished: Seconds = 0
    # The changes after it were to be recorded.
    continuous: bool = False

    @property
    def file(self) -> str:
        """The name of the file that holds the snapshot."""
        return f"{self.id}.db{self.packed.ending if self.packed else ''}"

    @property
    def encrypted(self) -> bool:
        """Whether only an age key opens it."""
        return self.file.endswith(".age")

    @property
    def file_sums(self) -> tuple[int, str]:
        """The size and the SHA-256 of `file`."""
        return (self.packed.size, self.packed.sha256) if self.packed else (self.size, self.sha256)


class Unreadable(Struct, frozen=True):
    """A backup of which no place has a manifest that this etcdward can read."""

    id: str
    problem: str
    places: tuple[str, ...] = ()


class Mark(Struct, frozen=True):
    """A backup that a job dealt with, and when that backup was taken."""

    id: Name
    time: Seconds
    cluster_id: str


class JobFailure(Struct, frozen=True):
    time: Seconds
    message: str
    remedy: str
    evidence: tuple[str, ...] = ()


class Defrag(Struct, frozen=True):
    """Hosts store this. `threshold` is the percentage of the file that is free, and `least_gain` is in bytes."""

    threshold: Positive
    least_gain: Positive = 100 << 20
    every: Positive = 300


class BackupSettings(Struct, frozen=True):
    """What a host needs to work without the operator."""

    cluster: Name
    every: Positive
    keep: Positive
    verify_every: Positive
    scheduled: bool = True
    to: Optional[Name] = None
    rclone_config: Optional[AbsolutePath] = None
    defrag: Optional[Defrag] = None
    # Of rclone.
    environment: Flags = ()
    # Either of these stands in the place of `keep`. A tier is a period's name, and how many of those keep a backup.
    keep_seconds: Optional[Positive] = None
    keep_tiers: tuple[tuple[Period, Positive], ...] = ()
    continuous: bool = False
    compress: bool = False
    encrypt_to: tuple[Name, ...] = ()


class SealedHeader(Struct, frozen=True):
    """Enough of an encrypted copy of the CA to tell which CA it holds, and whether a passphrase opens it."""

    name: Name
    authority: str
    salt: str
    check: str


class BackupState(Struct, frozen=True):
    """A stored format. `done` and `failed` are by job: "take", "verify", "copy" or "defrag"."""

    settings: Optional[BackupSettings] = None
    # When the settings last changed.
    since: Seconds = 0
    done: dict[str, Mark] = {}
    failed: dict[str, JobFailure] = {}
    ca_copy: Optional[SealedHeader] = None
    # Whether the destination of its last copy was on another machine.
    off_host: bool = True
    # The backup and the copy of the CA that were last offered to the destination.
    offered: Optional[tuple[str, Optional[str]]] = None
    defrag_looked: Seconds = 0
    # The ID of a cluster whose revision has fallen. Its later changes must not be joined to those from before.
    rolled_back: Optional[str] = None
    format: Literal[1] = 1

    def overdue_at(self, job: str) -> Optional[float]:
        """One miss is allowed, of no more than an hour. The clock of a job never done starts with its settings."""
        if self.settings is None:
            return None
        # A trial restore is of the newest backup, which may itself be a period old.
        period = self.settings.every + (self.settings.verify_every if job == "verify" else 0)
        last = self.done[job].time if job in self.done else self.since
        return last + period + min(max(self.settings.every, 10), 3600)


class Span(Struct, frozen=True):
    """The cluster can be restored to every revision from `first` to `last`, and every time from `since` to `until`."""

    cluster_id: Printable
    first: Count
    last: Count
    since: Seconds
    until: Seconds


class Recording(Struct, frozen=True):
    """How far a host's recording of changes has come. It is kept in memory, and written anew every few seconds."""

    spans: tuple[Span, ...] = ()
    # Every change that was made before this time is on this host; and, as far as it knows, at the destination.
    recorded: Seconds = 0
    copied: Seconds = 0
    # The newest backup, or "" for none, while that leads to none of the changes being made now.
    needs_backup_after: Optional[str] = None
    problem: Optional[JobFailure] = None
    copy_problem: Optional[JobFailure] = None
    format: Literal[1] = 1


class Listing(Struct, frozen=True):
    """The backups in one place, oldest first."""

    manifests: list[Manifest]
    unreadable: list[Unreadable]
    # The names of its files of changes; and for a host, what is known beyond them.
    segments: list[str] = []
    recording: Optional[Recording] = None


class Trial(Struct, frozen=True):
    """A backup that passed. `caveat` says why its hash could not be compared, if it could not."""

    manifest: Manifest
    caveat: Optional[str] = None
    # How many recorded revisions were replayed, and gave what the cluster had.
    replayed: int = 0


class Reading(Struct, frozen=True):
    """What etcd made of a copy of a survivor's data. `problem` says why it could not start on it."""

    revision: int = 0
    applied: int = 0
    problem: Optional[str] = None
    # The running member's commit index when the copy was taken.
    committed: Optional[int] = None
    # The host has no etcd to read it with, so it may well be sound.
    untried: bool = False
