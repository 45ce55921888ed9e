"""Backups: their manifests, what a host knows of them, and what the commands answer."""

from msgspec import Struct

from etcdward.model.steps import Step
from etcdward.protocol.backup import BackupSettings, Manifest, Unreadable

# Where a backup is, when that is not a member's host.
DESTINATION = "(destination)"


class Listed(Struct, frozen=True):
    """One backup, and the places (members' names, or DESTINATION) that hold a sound copy or a damaged one."""

    manifest: Manifest
    places: tuple[str, ...]
    damaged_places: tuple[str, ...] = ()
    # Its cluster had been replaced by a restore or recovery when it was taken.
    from_replaced_cluster: bool = False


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
