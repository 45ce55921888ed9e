"""The `backup` commands. None takes a host's lock, since none changes the cluster."""

import os
from pathlib import Path

from msgspec.structs import replace

from etcdward.core.cluster.condition import why_not_serving
from etcdward.core.cluster.observed import Observed, quorum_of
from etcdward.core.hosts.agents import Agents
from etcdward.core.hosts.connection import Upload
from etcdward.core.outcomes import SETTLE_SECONDS
from etcdward.core.releases.cache import default_cache
from etcdward.core.reports import Event
from etcdward.errors import EtcdwardError, FailedError, RefusedError, UsageError
from etcdward.features.backup import catalog as backups
from etcdward.features.backup import fetching
from etcdward.features.backup.catalog import Emit, Way, told
from etcdward.features.backup.plan import NO_V2, copies_ca, settings_of, takers
from etcdward.features.backup.reports import DESTINATION, Fetched, Listed, Verification
from etcdward.features.backup.scratch import scratch_folder
from etcdward.protocol.backup import Manifest

# Copying 8 GiB at 1 MB/s and reading it back. The agent has shorter limits of its own.
_BULK_SECONDS = 5 * 3600.0


def take(agents: Agents, s: Observed, key: str, reason: str, emit: Emit) -> Manifest:
    pending = bytearray()

    def progress(chunk: bytes) -> None:
        *lines, pending[:] = (pending + chunk).split(b"\n")
        for line in lines:
            done, total = map(int, line.split())
            emit(Event("transfer", "take a backup", key, done, total))

    manifest = agents.on(key, _BULK_SECONDS).take_backup(settings_of(s.spec), reason, progress)
    if manifest.omits_v2:
        emit(Event("warning", NO_V2))
    return manifest


def _takers(agents: Agents, s: Observed, member: str | None, emit: Emit) -> tuple[Observed, list[str]]:
    """One look may meet an election, so members that are running are given a moment."""
    deadline = agents.world.monotonic() + SETTLE_SECONDS
    while not (able := [key for key in takers(s) if member in (None, key)]):
        running = [key for key, facts in s.facts.items() if facts.process]
        may_pass = len(running) >= quorum_of(len(s.voters)) and member in (None, *running)
        if not may_pass or agents.world.monotonic() > deadline:
            who = f"{member} is not" if member else "no member is"
            idle = [f"{v.name}: {why_not_serving(s, v)}" for v in s.voters if member in (None, v.name)]
            remedy = "See `etcdward status`. Earlier backups are in `etcdward backup list`."
            message = f"{who} a voter in touch with a quorum, so a snapshot could be stale"
            raise RefusedError(message, remedy, evidence=idle)
        emit(Event("wait", "waiting for a member that can take the backup", member))
        agents.world.sleep(0.5)
        s = s.seeing(agents.observe(dial=False))
    return s, able


def now(agents: Agents, s: Observed, member: str | None, emit: Emit, copied: bool = True) -> Listed:
    """A member that cannot take it is passed over for the next."""
    s, able = _takers(agents, s, member, emit)
    for key in able:
        try:
            emit(Event("step", "take a backup", key))
            agents.announce(key, "take a backup")
            manifest = take(agents, s, key, "manual", emit)
        except EtcdwardError as error:
            if key == able[-1]:
                raise
            emit(Event("warning", told(error)))
        else:
            emit(Event("step-done", "take a backup", key))
            break
    if not (s.spec.backup.to and copied):
        return Listed(manifest, (key,))
    _copy(agents, s, key, manifest, emit)
    return Listed(manifest, (key, DESTINATION))


def _copy(agents: Agents, s: Observed, key: str, manifest: Manifest, emit: Emit) -> None:
    step = f"copy it to {s.spec.backup.to}, and read it back"
    emit(Event("step", step, key))
    try:
        off_host = agents.on(key, _BULK_SECONDS).copy_backup(to=settings_of(s.spec), backup=manifest.id)
    except EtcdwardError as error:
        message = f"backup {manifest.id} is safe on this host, but was not copied off it: {error.message}"
        raise FailedError(message, error.remedy, host=key, evidence=error.evidence) from None
    emit(Event("step-done", step, key))
    if not off_host:
        emit(Event("warning", f"{s.spec.backup.to} is on the host's own disk, so the copy is not off-host", key))
    if copies_ca(s.spec) and not s.facts[key].backups.ca_copy:
        emit(Event("warning", "it has no copy of the CA; after `etcdward apply`, new backups will"))


def verify(agents: Agents, s: Observed, reference: str, emit: Emit) -> Verification:
    """One copy is booted, and every other is read and must be the same file."""
    listed = backups.locate(surveyed := backups.survey(agents, s), s, reference, emit)
    ways = surveyed.ways_to(listed)
    passed = _try_decrypted(agents, listed.manifest, ways, emit) if listed.manifest.encrypted else None
    errors = []
    for place, key in {place: key for key, place in ways}.items():
        where = "the copy at the destination" if place == DESTINATION else "its copy"
        step = f"{'read' if passed else 'restore and boot'} {where} of {listed.manifest.id}"
        emit(Event("step", step, key))
        try:
            to = settings_of(s.spec) if place == DESTINATION else None
            found = agents.on(key, _BULK_SECONDS).verify_backup(to=to, backup=listed.manifest.id, boot=not passed)
        except EtcdwardError as error:
            errors.append(error)
            continue
        emit(Event("step-done", step, key))
        passed = passed or Verification(found.manifest, key, (), found.caveat, found.replayed)
        passed = replace(passed, places=(*passed.places, place))
    if passed and not errors:
        return passed
    first, sound = errors[0], [f"the copy in {place} is sound" for place in (passed.places if passed else ())]
    evidence = [*first.evidence, *map(told, errors[1:]), *sound]
    raise type(first)(first.message, first.remedy, host=first.host, evidence=evidence)


def _try_decrypted(agents: Agents, manifest: Manifest, ways: list[Way], emit: Emit) -> Verification:
    """The key stays on this machine, so the snapshot comes here and goes back. That proves the key too."""
    key, step = ways[0][0], f"decrypt {manifest.id} here, then restore and boot it"

    def progress(done: int, total: int) -> None:
        emit(Event("transfer", step, key, done, total))

    with scratch_folder(default_cache()) as folder:
        path = fetching.download(agents, manifest, ways, folder / "snapshot", emit).path
        emit(Event("step", step, key))
        found = agents.on(key, _BULK_SECONDS).try_snapshot(manifest, Upload(path, progress))
        emit(Event("step-done", step, key))
    return Verification(found.manifest, key, (), found.caveat)


def fetch(agents: Agents, s: Observed, reference: str, out: str | os.PathLike[str] | None, emit: Emit) -> Fetched:
    listed = backups.locate(surveyed := backups.survey(agents, s), s, reference, emit)
    return fetching.download(agents, listed.manifest, surveyed.ways_to(listed), new_file(out, listed.manifest.id), emit)


def new_file(out: str | os.PathLike[str] | None, backup: str) -> Path:
    """`out` is a folder, or a file that is not there yet."""
    path = Path(out or ".").absolute()
    path = path / f"{backup}.db" if path.is_dir() else path
    if os.path.lexists(path):
        raise UsageError(f"{path} already exists", "Remove it, or name another file with -o.")
    return path
