"""Backups: their manifests, what a host knows of them, and what the commands answer."""

from msgspec import Struct

from etcdward.model.spec import Defrag
from etcdward.model.steps import Step
from etcdward.model.times import Moment

# Where a backup is, when that is not a member's host.
DESTINATION = "(destination)"


class Manifest(Struct, frozen=True):
    """Stored beside each snapshot. A new field needs a default.

    `keys` and `hash` are the live cluster's at `revision`. The snapshot holds that revision, and may hold later ones.
    """

    id: str
    time: Moment
    member: str
    cluster: str
    cluster_id: str
    etcd_version: str
    revision: int
    keys: int
    hash: int
    # The hash covers the history since this revision.
    compact_revision: int
    size: int
    sha256: str
    # "scheduled", "manual", or "before-" and the change that it preceded.
    reason: str = "manual"
    omits_v2: bool = False
    # When it last passed a trial restore.
    verified: Moment | None = None
    # Why this copy must not be used.
    damaged: str | None = None
    format: int = 1


class Listed(Struct, frozen=True):
    """One backup, and the places (members' names, or DESTINATION) that hold a sound copy or a damaged one."""

    manifest: Manifest
    places: tuple[str, ...]
    damaged_places: tuple[str, ...] = ()
    # Its cluster had been replaced by a restore or recovery when it was taken.
    from_replaced_cluster: bool = False


class Unreadable(Struct, frozen=True):
    """A backup of which no place has a manifest that this etcdward can read."""

    id: str
    problem: str
    places: tuple[str, ...] = ()


class Catalog(Struct, frozen=True):
    """The backups that were found, newest first. `warnings` names the places that could not be read."""

    backups: tuple[Listed, ...]
    warnings: tuple[str, ...] = ()
    unreadable: tuple[Unreadable, ...] = ()


class Fetched(Struct, frozen=True):
    """A snapshot on the operator's machine. `sha256` is of the whole file."""

    path: str
    sha256: str
    size: int
    manifest: Manifest | None = None
    # False for a copy of member/snap/db, which nothing can check and which needs --skip-hash-check.
    has_checksum: bool = True


class Verification(Struct, frozen=True):
    """A trial restore that passed on `host`, and the places whose copies are that same file."""

    manifest: Manifest
    host: str
    places: tuple[str, ...]
    # Why the hash could not be compared, if it could not.
    caveat: str | None = None


class Mark(Struct, frozen=True):
    """A backup that a job dealt with, and when that backup was taken."""

    id: str
    time: float
    cluster_id: str


class JobFailure(Struct, frozen=True):
    time: float
    message: str
    remedy: str
    evidence: tuple[str, ...] = ()


class BackupSettings(Struct, frozen=True):
    """What a host needs to work without the operator."""

    cluster: str
    every: int
    keep: int
    verify_every: int
    scheduled: bool = True
    to: str | None = None
    rclone_config: str | None = None
    defrag: Defrag | None = None


class SealedHeader(Struct, frozen=True):
    """Enough of an encrypted copy of the CA to tell which CA it holds, and whether a passphrase opens it."""

    name: str
    authority: str
    salt: str
    check: str


class BackupFacts(Struct, frozen=True):
    """A host's own account. `done` and `failed` are by job: "take", "verify", "copy" or "defrag"."""

    settings: BackupSettings | None = None
    # When the settings last changed.
    since: float = 0
    done: dict[str, Mark] = {}
    failed: dict[str, JobFailure] = {}
    ca_copy: SealedHeader | None = None
    # Whether the destination of its last copy was on another machine.
    off_host: bool = True


class BackupStatus(Struct, frozen=True):
    """The newest backup that passed its checksum, passed a trial restore, and was read back from the destination."""

    latest: str | None = None
    age_seconds: int | None = None
    verified: str | None = None
    verified_age_seconds: int | None = None
    off_host: str | None = None
    off_host_age_seconds: int | None = None


class ConfigureBackups(Step, frozen=True):
    """`settings` is None to have the host do nothing by itself. `seal` is the digest of a CA to stage a copy of."""

    settings: BackupSettings | None
    seal: str | None = None
    keep_ca_copy: bool = False

    def describe(self) -> str:
        settings = self.settings
        if settings is None or not settings.scheduled:
            what = "take no scheduled backups"
        else:
            what = f"back up every {span(settings.every)} and keep {settings.keep}"
            what += f", with copies at {settings.to}" if settings.to else ""
        if settings and settings.defrag:
            what += f"; defragment when {settings.defrag.threshold}% of the database is free"
        return f"{what}; stage an encrypted copy of the CA" if self.seal else what


def span(seconds: float) -> str:
    """In its two largest units, as in `1h30m`."""
    left = max(int(seconds), 0)
    parts: list[str] = []
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2]) or "0s"
