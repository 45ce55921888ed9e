"""Which backup a reference means, what each host should be told, and when backups need attention."""

from collections.abc import Iterable

from msgspec.structs import replace

from etcdward.model.backup import DESTINATION, BackupSettings, Listed, Manifest
from etcdward.model.spec import Spec

LATEST = "latest"


def settings_of(spec: Spec) -> BackupSettings:
    wanted = spec.backup
    return BackupSettings(
        spec.name,
        wanted.every_seconds,
        wanted.keep,
        wanted.verify_seconds,
        wanted.enabled,
        wanted.to,
        wanted.rclone_config,
    )


def merge(copies: Iterable[tuple[str, Manifest]]) -> tuple[Listed, ...]:
    """Copies by place, as backups, newest first. Hosts come before the destination, which is slower to read."""
    by_id: dict[str, list[tuple[str, Manifest]]] = {}
    for place, manifest in sorted(copies, key=lambda copy: (copy[0] == DESTINATION, copy[0])):
        by_id.setdefault(manifest.id, []).append((place, manifest))
    merged = []
    for found in by_id.values():
        sound = [(place, manifest) for place, manifest in found if not manifest.damaged]
        verified = max((manifest.verified for _, manifest in sound if manifest.verified), default=None)
        damaged = tuple(place for place, manifest in found if manifest.damaged)
        manifest = replace((sound or found)[0][1], verified=verified)
        merged.append(Listed(manifest, tuple(place for place, _ in sound), damaged))
    return tuple(sorted(merged, key=lambda listed: (listed.manifest.time, listed.manifest.id), reverse=True))


def choose(backups: tuple[Listed, ...], reference: str, cluster: str) -> Listed | None:
    """`latest` never means another cluster's backup, nor one known to be damaged."""
    if reference.lower() == LATEST:
        return next((each for each in backups if each.manifest.cluster == cluster and each.places), None)
    return next((each for each in backups if each.manifest.id.lower() == reference.lower()), None)
