"""Finding out what a restore or a recovery is to start from, before it is planned."""

import contextlib
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from etcdward.core.cluster import identity
from etcdward.core.cluster.situation import Situation
from etcdward.core.hosts.agents import Agents
from etcdward.core.hosts.world import BULK_SECONDS
from etcdward.core.releases.cache import default_cache
from etcdward.core.reports import Event
from etcdward.core.request import Moment, Rebuild, Request
from etcdward.core.times import in_both_zones
from etcdward.errors import EtcdwardError, UsageError
from etcdward.features.backup import catalog as backups
from etcdward.features.backup import fetching, moments
from etcdward.features.backup.archive import Archive
from etcdward.features.backup.catalog import Emit
from etcdward.features.backup.reports import Fetched
from etcdward.features.backup.scratch import scratch_folder
from etcdward.features.recovery import checks as rebuild_checks
from etcdward.features.recovery import plan as rebuild
from etcdward.features.recovery import safety as rebuild_safety
from etcdward.features.recovery.snapshot_contents import Contents, read_snapshot
from etcdward.features.replaced import plan as succession
from etcdward.features.tls.plan import can_issue
from etcdward.protocol.backup import Reading
from etcdward.protocol.version import Version

Fetch = Callable[[Agents, Situation, str, Emit], contextlib.AbstractContextManager[tuple[Fetched, Contents]]]


def _look(agents: Agents, asked: Rebuild) -> Situation:
    """What can be refused at once is, before a download or a copy that may take minutes."""
    s = Situation(agents.spec, Request(rebuild=asked), agents.observe())
    known = {host.member.name for host in s.hosts.values()} | {peer.name for peer in s.peers}
    last = s.cluster and (s.cluster.procedure or s.cluster.last_procedure)
    for name in asked.fenced - known - set(last.fenced if last else ()):
        raise UsageError(f"the cluster has no member {name} to fence", f"Name one of: {', '.join(sorted(known))}.")
    refusal = identity.one_cluster(s) or (identity.existing_cluster(s) if asked.kind == "recover" else None)
    refusal = refusal or (None if s.witness and not rebuild.recorded(s) else rebuild_checks.version_stays(s))
    refusal = refusal or (None if rebuild.recorded(s) else rebuild_safety.unfenced(s) or succession.still_serving(s))
    if refusal:
        raise refusal.error()
    return s


@contextlib.contextmanager
def _backup_and_contents(
    agents: Agents, s: Situation, reference: str, emit: Emit
) -> Iterator[tuple[Fetched, Contents]]:
    # Not in /tmp, which is often memory.
    with scratch_folder(default_cache()) as folder:
        if moments.split(reference) and not fetching.names_a_file(reference):
            fetched = Archive(agents, s, folder, emit).snapshot(reference, folder / "moment.db", compacted=True)
        else:
            fetched = fetching.fetch(agents, s, reference, folder, emit)
        yield fetched, read_snapshot(fetched.path)


def _pinned(agents: Agents, s: Situation, asked: Rebuild, moment: Moment, emit: Emit) -> str:
    with scratch_folder(default_cache()) as folder:
        reference = Archive(agents, s, folder, emit).pin(asked.asked or None, moment)
    # One that is under way may have begun from another backup, which is no reason to begin again.
    begun = rebuild.recorded(s)
    return begun.source if begun and begun.source.endswith(reference[reference.index("@") :]) else reference


def when(moment: Moment | None, last_change: float | None) -> str:
    """Empty if the time is not known."""
    if moment and moment.time is not None:
        return in_both_zones(moment.time)
    return in_both_zones(last_change) if last_change else ""


@contextlib.contextmanager
def with_snapshot(agents: Agents, asked: Rebuild, emit: Emit, fetch: Fetch = _backup_and_contents) -> Iterator[Rebuild]:
    s = _look(agents, asked)
    asked = replace(asked, asked=_pinned(agents, s, asked, asked.moment, emit)) if asked.moment else asked
    reference, begun = asked.asked, rebuild.recorded(s)
    if begun and begun.kind == "restore" and reference in (begun.asked, begun.source) and not asked.again:
        # `latest` must go on meaning the backup that it meant at first. A file may be the only copy of its backup.
        reference = reference if fetching.names_a_file(reference) else begun.source
        if begun.switched or all(rebuild.has_staged(s, peer.name) for peer in begun.founders):
            yield replace(asked, source=begun.source, sha256=begun.sha256)
            return
    with fetch(agents, s, reference, emit) as (fetched, contents):
        found = replace(
            asked, source=reference, sha256=fetched.sha256, path=fetched.path, has_checksum=fetched.has_checksum
        )
        found = replace(found, revision=contents.revision, version=contents.version)
        if manifest := fetched.manifest:
            found = replace(
                found,
                # Another cluster's backup makes a copy of that cluster, which goes on beside this one.
                cluster_id=manifest.cluster_id if manifest.cluster == s.spec.name else None,
                source=manifest.id,
                taken=manifest.time,
                version=Version.parse(manifest.etcd_version),
            )
        if fetched.revision:
            # Where a copy is damaged, it was made from another backup than the one named.
            source = f"{found.source}@{fetched.revision}"
            found = replace(found, source=source, taken=None, when=when(asked.moment, fetched.time))
        if s.spec.tls.mode == "auto" and not can_issue(s) and (copy := backups.fetch_authority(agents, s)):
            found = replace(found, authority=copy[0], ca_key=copy[1])
        yield found


@contextlib.contextmanager
def with_readings(agents: Agents, asked: Rebuild, emit: Emit) -> Iterator[Rebuild]:
    s = _look(agents, asked)
    begun = rebuild.recorded(s)
    survivors = [key for key in s.facts if s.holds_own_data(key)]
    if s.witness or (begun and begun.switched and not asked.again):
        yield asked
        return

    def read(key: str) -> Reading:
        configs, health = (s.current(key), s.desired.get(key)), s.health(key)
        config = next((each for each in configs if each and s.installed(key, each)), None)
        if config is None:
            return Reading(untried=True)
        emit(Event("step", "read a copy of its data", key))
        reading = agents.on(key, BULK_SECONDS).read_survivor(config.program)
        emit(Event("step-done", "read a copy of its data", key))
        return replace(reading, committed=health.committed if health else None)

    try:
        yield replace(asked, readings=dict(zip(survivors, agents.world.each(read, survivors), strict=True)))
    finally:
        for key in survivors:
            with contextlib.suppress(EtcdwardError):
                agents.on(key).discard_reading()
