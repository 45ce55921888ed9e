"""Which backup a reference means, what each host should be told, and when backups need attention."""

from collections.abc import Iterable, Iterator
from hashlib import sha256
from math import inf

from msgspec.structs import replace

from etcdward.core.cluster.observed import Observed
from etcdward.core.cluster.situation import Situation
from etcdward.core.outcomes import Do, Outcome
from etcdward.core.record import Authority, Replaced
from etcdward.core.remedies import APPLY, advised, waiting
from etcdward.core.reports import BackupStatus, Finding
from etcdward.core.service.site import site_of
from etcdward.core.times import span
from etcdward.features.backup import recording
from etcdward.features.backup.reports import DESTINATION, Listed
from etcdward.features.backup.steps import ConfigureBackups, MoveBackups, SaveSnapshot
from etcdward.protocol.backup import BackupSettings, BackupState, Manifest, Mark
from etcdward.protocol.site import Entry
from etcdward.spec.model import Spec

LATEST = "latest"
NO_V2 = "enable-v2 is on, and no snapshot holds v2 keys: a restore brings back only the v3 ones"
_JOBS = {"take": "backup", "verify": "trial restore", "copy": "off-host copy"}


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
        spec.defrag,
        wanted.environment,
        wanted.keep_seconds,
        wanted.keep_tiers,
        wanted.continuous,
        wanted.compress,
        wanted.encrypt_to,
    )


def merge(copies: Iterable[tuple[str, Manifest]], replaced: Iterable[Replaced] = ()) -> tuple[Listed, ...]:
    """Copies by place, as backups, newest first. Hosts come before the destination, which is slower to read."""
    by_id: dict[str, list[tuple[str, Manifest]]] = {}
    for place, manifest in sorted(copies, key=lambda copy: (copy[0] == DESTINATION, copy[0])):
        by_id.setdefault(manifest.id, []).append((place, manifest))
    merged, ended = [], {old.cluster_id: old.time for old in replaced}
    for found in by_id.values():
        sound = [(place, manifest) for place, manifest in found if not manifest.damaged]
        verified = max((manifest.verified for _, manifest in sound if manifest.verified), default=None)
        damaged = tuple(place for place, manifest in found if manifest.damaged)
        manifest = replace((sound or found)[0][1], verified=verified)
        merged.append(
            Listed(
                manifest,
                tuple(place for place, _ in sound),
                damaged,
                manifest.time > ended.get(manifest.cluster_id, inf),
            )
        )
    return tuple(sorted(merged, key=lambda listed: (listed.manifest.time, listed.manifest.id), reverse=True))


def choose(backups: tuple[Listed, ...], reference: str, cluster: str) -> Listed | None:
    """`latest` never means another cluster's backup, one that a replaced cluster went on to take, or a damaged one."""
    if reference.lower() == LATEST:
        ours = (each for each in backups if each.manifest.cluster == cluster and not each.from_replaced_cluster)
        return next((each for each in ours if each.places), None)
    return next((each for each in backups if each.manifest.id.lower() == reference.lower()), None)


def digest_of(authority: Authority) -> str:
    """Its signer, then all else that a rotation changes."""
    rest = repr(([ca.fingerprint for ca in authority.retiring], authority.bridge))
    rest += "".join(authority.revoked)
    return f"{authority.signer.fingerprint[:16]}.{sha256(rest.encode()).hexdigest()[:8]}"


def copies_ca(spec: Spec) -> bool:
    return bool(spec.backup.to and spec.backup.passphrase and spec.tls.mode == "auto")


def _wanted(s: Observed) -> tuple[BackupSettings | None, str | None]:
    authority = s.cluster.authority if s.cluster and copies_ca(s.spec) else None
    settings = settings_of(s.spec) if s.spec.has_scheduled_jobs or authority else None
    return settings, digest_of(authority) if authority else None


def _ours(s: Observed) -> dict[str, BackupState]:
    return {
        member.name: facts.backups
        for member, facts in s.present
        if s.record(member.name) and member.name not in s.replaced
    }


def keep_ca_copy(s: Observed) -> Outcome | None:
    """As `keep_backups`, but the hosts' schedules stay as they are."""
    digest = _wanted(s)[1]
    steps = tuple(
        ConfigureBackups(key, found.settings, digest, False)
        for key, found in _ours(s).items()
        if digest and found.settings and digest != (found.ca_copy and found.ca_copy.authority)
    )
    return Do(steps) if steps else None


def keep_folder(s: Situation) -> Outcome | None:
    """Without `backup_dir`, the usual folder is left as it is: it may be a link or a mount of the user's own."""
    sites = {key: site_of(s.hosts[key].member) for key in _ours(s)}
    links = {key: Entry(site.backup_dir, "link", text=site.other_backup_dir) for key, site in sites.items()}
    steps = tuple(MoveBackups(key, link) for key, link in links.items() if link.text and s.unmet(key, (link,)))
    return Do(steps) if steps else None


def keep_backups(s: Observed) -> Outcome | None:
    """A copy of the CA that the passphrase does not open has already been struck from the facts."""
    settings, digest = _wanted(s)
    steps = []
    for key, found in _ours(s).items():
        held = found.ca_copy.authority if found.ca_copy else None
        if (found.settings, held) != (settings, digest):
            steps.append(ConfigureBackups(key, settings, digest if held != digest else None, held == digest))
    return Do(tuple(steps)) if steps else None


def mend_backups(s: Observed) -> Outcome | None:
    """Only for a host that has lost its settings, and only if the others have the spec's."""
    held, settings = {key: found.settings for key, found in _ours(s).items()}, _wanted(s)[0]
    lost = [key for key in held if held[key] is None] if settings and {*held.values()} == {None, settings} else []
    return Do(tuple(ConfigureBackups(key, settings, None, True) for key in lost)) if lost else None


def takers(s: Observed) -> list[str]:
    """Followers first, so that the leader's disk is left to the log."""
    peers = sorted(s.serving_voters, key=lambda peer: peer == s.leader)
    return [key for peer in peers if (key := s.host_of(peer))]


def _newest(s: Observed, job: str, off_host: bool = False) -> Mark | None:
    marks = [found.done[job] for found in _ours(s).values() if job in found.done and (found.off_host or not off_host)]
    return max(marks, key=lambda mark: mark.time, default=None)


def summary(s: Observed) -> BackupStatus | None:
    fields: list[object] = []
    for mark in (_newest(s, job, off_host=job == "copy") for job in _JOBS):
        fields += [mark.id, max(int(s.observation.now - mark.time), 0)] if mark else [None, None]
    found = BackupStatus(*fields, spans=recording.spans(s))  # type: ignore[arg-type,misc]
    return found if s.spec.backup.enabled or any(fields) else None


def _overdue(s: Observed, job: str, hosts: Iterable[BackupState]) -> bool:
    times = [time for found in hosts if (time := found.overdue_at(job)) is not None]
    return bool(times) and s.observation.now > max(times)


def _jobs(s: Observed) -> list[str]:
    return [job for job in _JOBS if s.spec.backup.enabled and (job != "copy" or s.spec.backup.to)]


def findings(s: Observed) -> Iterator[Finding]:
    hosts, (settings, digest) = _ours(s), _wanted(s)
    for key, found in hosts.items():
        if found.settings != settings:
            yield advised("backup", "its scheduled jobs are not set up as the spec says", APPLY, key)
        elif digest and digest != (found.ca_copy and found.ca_copy.authority):
            yield advised("backup", "it has no encrypted copy of the current CA", APPLY, key)
    yield from recording.findings(s, {key: found for key, found in hosts.items() if found.settings == settings})
    for job in _jobs(s):
        name, newest = _JOBS[job], _newest(s, job)
        failures = {
            key: found.failed[job] for key, found in hosts.items() if job in found.failed and _pressing(s, job, found)
        }
        for key, failure in failures.items():
            yield Finding(f"its last {name} failed: {failure.message}", failure.remedy, key, failure.evidence, "backup")
        if _overdue(s, job, hosts.values()):
            age = f"the last was {span(s.observation.now - newest.time)} ago" if newest else "there has been none"
            command = ("backup", "verify" if job == "verify" else "now")
            overdue = advised("backup", f"the {name} is overdue: {age}", command)
            yield waiting(overdue) if failures else overdue


def not_off_host(s: Observed) -> Finding | None:
    keys = [key for key, found in _ours(s).items() if not found.off_host]
    if not (keys and s.spec.backup.to):
        return None
    message = f"on {', '.join(keys)}, {s.spec.backup.to} is on the host's own disk, so no copy there outlives the host"
    return Finding(message, "Mount the share there, or set backup.to to an rclone destination and apply.")


def _pressing(s: Observed, job: str, found: BackupState) -> bool:
    """The other jobs are soon tried again, and often fail only because a member was restarting."""
    return job == "verify" or _overdue(s, job, [found])


def warnings(s: Observed) -> Iterator[str]:
    for job in _jobs(s):
        for key, found in _ours(s).items():
            if (failure := found.failed.get(job)) and not _pressing(s, job, found):
                yield f"{key}: its last {_JOBS[job]} failed, and will be tried again: {failure.message}"
    for key, found in _ours(s).items():
        if s.spec.defrag and (failure := found.failed.get("defrag")):
            yield f"{key}: its scheduled defragmentation was not done: {failure.message}"
    yield from recording.warnings(s)
    if found_here := not_off_host(s):
        yield f"{found_here.message}. {found_here.remedy}"
    if s.spec.backup.enabled and any(("enable-v2", "true") in member.flags for member in s.spec.members):
        yield NO_V2


def snapshot_once(s: Situation, label: str) -> Outcome | None:
    if s.done(SaveSnapshot) or not s.serving_voters:
        return None
    # A follower, so that the leader's disk is left to the log.
    peer = min(s.serving_voters, key=lambda peer: (s.leaving(peer), peer == s.leader))
    return Do((SaveSnapshot(s.host_of(peer) or peer.name, label),))
