"""Finding backups on the hosts and at the destination, and bringing one to this machine."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from etcdward.core.cluster.observed import Observed
from etcdward.core.cluster.records import replaced_so_far
from etcdward.core.hosts.agents import Agents
from etcdward.core.record import Authority
from etcdward.core.reports import Event
from etcdward.errors import EtcdwardError, FailedError, RefusedError, UsageError
from etcdward.features.backup.plan import LATEST, choose, merge, settings_of
from etcdward.features.backup.reports import DESTINATION, Catalog, Fetched, Listed
from etcdward.features.backup.snapshot_file import Checker
from etcdward.protocol.backup import Manifest, Unreadable
from etcdward.spec import named_files
from etcdward.spec.secrets import read_secret

Emit = Callable[[Event], None]
# Ours are under 1 KiB.
_MANIFEST_BYTES = 1 << 20


def told(error: EtcdwardError) -> str:
    return "; ".join([f"{error.host}: {error.message}" if error.host else error.message, *error.evidence[-1:]])


def catalog(agents: Agents, s: Observed) -> Catalog:
    """Every host is asked about the destination too: a folder need not be the same one on all of them."""
    return _survey(agents, s)[0]


def _survey(agents: Agents, s: Observed) -> tuple[Catalog, dict[str, list[str]]]:
    """With the catalog, the hosts through which each backup can be read from the destination."""
    copies: list[tuple[str, Manifest]] = []
    through: dict[str, list[str]] = {}
    warnings = [f"{key}: {host.trouble.message}" for key, host in s.hosts.items() if host.trouble]
    failures: list[EtcdwardError] = []
    # By id and place.
    unreadable: dict[str, dict[str, str]] = {}

    def ask(key: str) -> None:
        for place, to in [(key, None), *([(DESTINATION, settings_of(agents.spec))] if s.spec.backup.to else [])]:
            try:
                found = agents.on(key).list_backups(to)
            except EtcdwardError as error:
                failures.append(error) if to else warnings.append(told(error))
                continue
            for each in found.unreadable:
                unreadable.setdefault(each.id, {})[place] = each.problem
            for manifest in found.manifests:
                copies.append((place, manifest))
                if to:
                    through.setdefault(manifest.id, []).append(key)

    agents.world.each(ask, list(s.facts))
    if failures and len(failures) == len(s.facts):
        warnings.append(f"the destination cannot be read: {told(failures[0])}")
    for manifest in {manifest.id: manifest for _, manifest in copies}.values():
        for place, problem in unreadable.pop(manifest.id, {}).items():
            if all(held != place or other.id != manifest.id for held, other in copies):
                copies.append((place, replace(manifest, damaged=problem)))
    unread = (Unreadable(name, min(why.values()), tuple(sorted(why))) for name, why in sorted(unreadable.items()))
    listed = merge(dict.fromkeys(copies), replaced_so_far(s))
    return Catalog(listed, tuple(sorted(warnings)), tuple(unread)[::-1]), through


def locate(agents: Agents, s: Observed, reference: str, emit: Emit) -> tuple[Listed, list[tuple[str, str]]]:
    """The backup, and each way to read it as a host and a place, best first."""
    found, through = _survey(agents, s)
    listed = choose(found.backups, reference.strip(), s.spec.name)
    if listed is None:
        raise _not_found(found, reference.strip(), s.spec.name)
    manifest = listed.manifest
    if reference.strip().lower() == LATEST:
        for warning in found.warnings:
            emit(Event("warning", f"a newer backup may be out of reach: {warning}"))
        for newer in found.backups[: found.backups.index(listed)]:
            if newer.manifest.cluster == s.spec.name:
                why = f"damaged: {newer.manifest.damaged}" if not newer.places else _of_replaced(newer)
                emit(Event("warning", f"{newer.manifest.id} is newer, but {why}"))
        for unread in (unread for unread in found.unreadable if unread.id > manifest.id):
            emit(Event("warning", f"{unread.id} is newer, but was passed over: {unread.problem}"))
    elif listed.from_replaced_cluster:
        emit(Event("warning", f"{manifest.id} is {_of_replaced(listed)}"))
    if manifest.cluster != s.spec.name:
        emit(Event("warning", f'{manifest.id} is a backup of cluster "{manifest.cluster}", not of "{s.spec.name}"'))
    if manifest.omits_v2:
        emit(Event("warning", f"{manifest.id} holds no v2 keys, though the cluster had enable-v2 on"))
    places = dict.fromkeys([*listed.places, *listed.damaged_places])
    return listed, [
        (key, p) for p in places for key in (sorted(through.get(manifest.id, ())) if p == DESTINATION else [p])
    ]


def _of_replaced(listed: Listed) -> str:
    return f"from cluster {listed.manifest.cluster_id}, which a restore or recovery had replaced by then"


def _not_found(found: Catalog, reference: str, cluster: str) -> EtcdwardError:
    for unread in (unread for unread in found.unreadable if unread.id.lower() == reference.lower()):
        remedy = f"Its snapshot may be whole: copy {unread.id}.db here from {unread.places[0]}, and name that file."
        return RefusedError(f"backup {unread.id} cannot be used: {unread.problem}", remedy)
    if reference.lower() != LATEST:
        message = f"no backup {reference} was found"
        return UsageError(message, "See `etcdward backup list` for the ids.", evidence=found.warnings)
    others = sorted({each.manifest.cluster for each in found.backups} - {cluster})
    evidence = [*found.warnings, *(f'there are backups of cluster "{name}", to be named by id' for name in others)]
    evidence += [f"{unread.id} was passed over: {unread.problem}" for unread in found.unreadable[:5]]
    remedy = "See `etcdward backup list`, and check `name` and backup.to in the spec. To take one: etcdward backup now"
    return RefusedError(f'no sound backup of cluster "{cluster}" was found', remedy, evidence=evidence)


def names_a_file(reference: str) -> bool:
    return reference.lower() != LATEST and os.path.exists(reference)


def fetch(agents: Agents, s: Observed, reference: str, folder: str | os.PathLike[str], emit: Emit) -> Fetched:
    """`reference` is an id, `latest`, or a snapshot file on this machine. Any copy of it is made in `folder`."""
    if names_a_file(reference):
        return _from_file(Path(reference).absolute(), Path(folder).absolute(), emit)
    listed, ways = locate(agents, s, reference, emit)
    return download(agents, listed.manifest, ways, Path(folder).absolute() / f"{listed.manifest.id}.db", emit)


def _from_file(path: Path, folder: Path, emit: Emit) -> Fetched:
    from etcdward.features.backup.snapshot_packing import UnusableError, find_snapshot

    def progress() -> None:
        emit(Event("transfer", f"check {path.name}", None, file.tell(), size))

    try:
        with named_files.open_regular(path) as file:
            size = path.stat().st_size
            _, snapshot, checker = find_snapshot(file, path, folder, progress)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}", "Name a snapshot file that you may read.") from None
    except UnusableError as error:
        raise RefusedError(f"{path} cannot be used: {error}", error.remedy) from None
    return Fetched(str(snapshot), checker.sha256, checker.size, _manifest_beside(path, checker), checker.has_checksum)


def _manifest_beside(path: Path, checker: Checker) -> Manifest | None:
    """A backup that was copied by hand may have its manifest with it: ID.json, beside ID.db or ID.db.gz."""
    for stem in (path, path.with_suffix("")):
        with (
            suppress(OSError, ValueError, msgspec.DecodeError, RecursionError),
            named_files.open_regular(stem.with_suffix(".json")) as file,
        ):
            manifest = msgspec.json.decode(file.read(_MANIFEST_BYTES), type=Manifest)
            if manifest.sha256 == checker.sha256:
                return manifest
    return None


def download(agents: Agents, manifest: Manifest, ways: list[tuple[str, str]], path: Path, emit: Emit) -> Fetched:
    """`path` appears only once it is whole and checked."""
    import shutil

    problems: list[str] = []
    try:
        if (free := shutil.disk_usage(path.parent).free) < manifest.size:
            message = f"{path.parent} has {free >> 20} MiB free, too little for {manifest.size >> 20} MiB"
            raise RefusedError(message, "Make room on this machine, then run the command again.")
        for key, place in ways:
            problem = _download_copy(agents, manifest, key, place, path, emit)
            if problem is None:
                for earlier in problems:
                    emit(Event("warning", f"{earlier}; another copy was used"))
                return Fetched(str(path), manifest.sha256, manifest.size, manifest)
            where = f"at the destination, read through {key}" if place == DESTINATION else f"on {key}"
            problems.append(f"the copy of {manifest.id} {where} is unusable: {problem}")
    except OSError as error:
        raise FailedError(f"cannot write {path}: {error.strerror}", "Correct that, and try again.") from None
    remedy = "Try again if a connection broke. Otherwise name an older one from `etcdward backup list`."
    raise FailedError(f"no sound copy of {manifest.id} could be read", remedy, evidence=problems)


def _download_copy(agents: Agents, manifest: Manifest, key: str, place: str, path: Path, emit: Emit) -> str | None:
    """What was wrong with this copy, if anything."""
    import tempfile

    checker = Checker()
    errors: list[OSError] = []
    descriptor, partial = tempfile.mkstemp(".partial", f".{path.name}.", path.parent)

    def receive(chunk: bytes) -> None:
        # The rest of the stream must still be read, or the connection would be out of step.
        try:
            checker.feed(chunk)
            file.write(chunk)
        except OSError as error:
            errors[:] = [error]
        emit(Event("transfer", f"fetch {manifest.id}", key, min(checker.size, manifest.size), manifest.size))

    try:
        with open(descriptor, "wb") as file:
            to = settings_of(agents.spec) if place == DESTINATION else None
            agents.on(key).send_backup(download=receive, to=to, backup=manifest.id)
        if errors:
            raise errors[0]
        if checker.size != manifest.size:
            return f"it has {checker.size} bytes, not {manifest.size}"
        if problem := checker.problem() or (checker.sha256 != manifest.sha256 and "it does not match its manifest"):
            return problem
        os.replace(partial, path)
        return None
    except EtcdwardError as error:
        return "; ".join([error.message, *error.evidence[-1:]])
    finally:
        Path(partial).unlink(missing_ok=True)


def passphrase_of(agents: Agents) -> str | None:
    secret = agents.spec.backup.passphrase
    return read_secret(secret, "backup.passphrase", os.path.dirname(agents.spec.path)) if secret else None


def fetch_authority(agents: Agents, s: Observed) -> tuple[Authority, str] | None:
    """The CA and its key in PEM. None if the spec has no passphrase or the destination no copy, never if unknown."""
    from etcdward.features.backup import sealing as ca_copy

    if not (s.spec.backup.to and s.spec.backup.passphrase):
        return None

    def ask(key: str) -> tuple[str, str] | EtcdwardError | None:
        try:
            return agents.on(key).send_ca_copy(to=settings_of(agents.spec))
        except EtcdwardError as error:
            return error

    answers = agents.world.each(ask, list(s.facts))
    if copies := [answer for answer in answers if isinstance(answer, tuple)]:
        name, text = max(copies)
        return ca_copy.unseal(text, passphrase_of(agents) or "", name)
    if None in answers:
        return None
    evidence = [told(answer) for answer in answers if isinstance(answer, EtcdwardError)]
    remedy = "Make it reachable from a host. Without backup.passphrase, a new CA is made."
    raise FailedError("the destination cannot be read for the copy of the CA", remedy, evidence=evidence)
