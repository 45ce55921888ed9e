"""Bringing a backup to this machine, as a plain snapshot that has been checked."""

import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO
from weakref import WeakKeyDictionary

import msgspec

from etcdward.core.cluster.observed import Observed
from etcdward.core.hosts.agents import Agents
from etcdward.core.reports import Event
from etcdward.core.times import timestamp
from etcdward.errors import EtcdwardError, FailedError, RefusedError, UsageError
from etcdward.features.backup.catalog import Emit, Way, locate, survey
from etcdward.features.backup.plan import LATEST, settings_of
from etcdward.features.backup.reports import DESTINATION, Fetched
from etcdward.features.backup.snapshot_file import Checker
from etcdward.protocol import packing
from etcdward.protocol.backup import Manifest
from etcdward.spec import named_files
from etcdward.spec.model import Spec
from etcdward.spec.secrets import read_secret

# Ours are under 1 KiB.
_MANIFEST_BYTES = 1 << 20
_identities: WeakKeyDictionary[Agents, str] = WeakKeyDictionary()


def identity_of(agents: Agents) -> str:
    """Read once in a command, since a secret's command may prompt."""
    if agents not in _identities:
        _identities[agents] = _read_identity(agents.spec)
    return _identities[agents]


def _read_identity(spec: Spec) -> str:
    if spec.backup.identity is None:
        remedy = 'Name the age key that opens it in the spec, as in identity = { file = "backup.key" } under [backup].'
        raise RefusedError("the backup is encrypted, and the spec has no backup.identity", remedy)
    try:
        packing.program("age")
    except packing.PackingError as error:
        raise RefusedError(f"the backup is encrypted, and on this machine {error.cause}", error.remedy) from None
    return read_secret(spec.backup.identity, "backup.identity", os.path.dirname(spec.path))


def names_a_file(reference: str) -> bool:
    return reference.lower() != LATEST and os.path.exists(reference)


def fetch(agents: Agents, s: Observed, reference: str, folder: str | os.PathLike[str], emit: Emit) -> Fetched:
    """`reference` is an id, `latest`, or a snapshot file on this machine. Any copy of it is made in `folder`."""
    if names_a_file(reference):
        return _from_file(agents, Path(reference).absolute(), Path(folder).absolute(), emit)
    listed = locate(surveyed := survey(agents, s), s, reference, emit)
    manifest = listed.manifest
    for span in surveyed.catalog.spans if reference.strip().lower() == LATEST else ():
        if span.cluster_id == manifest.cluster_id and span.last > (manifest.last_revision or manifest.revision):
            later = f"To have those as well, give --at-revision {span.last} in place of {LATEST}."
            emit(Event("warning", f"Changes after {manifest.id} are recorded up to {timestamp(span.until)}. {later}"))
    return download(agents, manifest, surveyed.ways_to(listed), Path(folder).absolute() / f"{manifest.id}.db", emit)


def _from_file(agents: Agents, path: Path, folder: Path, emit: Emit) -> Fetched:
    from etcdward.features.backup.snapshot_packing import UnusableError, find_snapshot

    def progress() -> None:
        emit(Event("transfer", f"check {path.name}", None, file.tell(), size))

    try:
        opened = path
        if path.suffix == packing.AGE and agents.spec.backup.identity:
            with (
                named_files.open_regular(path) as file,
                open(opened := folder / f"decrypted-{path.stem}", "wb") as plain,
            ):
                _unpack(agents, file, packing.AGE, plain.write)
        with named_files.open_regular(opened) as file:
            size = opened.stat().st_size
            _, snapshot, checker = find_snapshot(file, opened, folder, progress)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}", "Name a snapshot file that you may read.") from None
    except UnusableError as error:
        raise RefusedError(f"{path} cannot be used: {error}", error.remedy) from None
    return Fetched(str(snapshot), checker.sha256, checker.size, _manifest_beside(path, checker), checker.has_checksum)


def _manifest_beside(path: Path, checker: Checker) -> Manifest | None:
    """One that was copied by hand may have its manifest with it: ID.json, beside ID.db, ID.db.gz or ID.db.gz.age."""
    for stem in (path, path.with_suffix(""), path.with_suffix("").with_suffix("")):
        with (
            suppress(OSError, ValueError, msgspec.DecodeError, RecursionError),
            named_files.open_regular(stem.with_suffix(".json")) as file,
        ):
            manifest = msgspec.json.decode(file.read(_MANIFEST_BYTES), type=Manifest)
            if manifest.sha256 == checker.sha256:
                return manifest
    return None


def download(agents: Agents, manifest: Manifest, ways: list[Way], path: Path, emit: Emit) -> Fetched:
    """`path` appears only once it is whole and checked."""
    problems: list[str] = []
    if manifest.encrypted:
        identity_of(agents)
    needed = manifest.size + (manifest.packed.size if manifest.packed else 0)
    try:
        if (free := shutil.disk_usage(path.parent).free) < needed:
            message = f"{path.parent} has {free >> 20} MiB free, too little for {needed >> 20} MiB"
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
    stored, checker, (size, sha256) = Checker(), Checker(), manifest.file_sums
    errors: list[OSError] = []
    descriptor, partial = tempfile.mkstemp(".partial", f".{path.name}.", path.parent)

    def keep(chunk: bytes) -> None:
        checker.feed(chunk)
        file.write(chunk)

    def receive(chunk: bytes) -> None:
        # The rest of the stream must still be read, or the connection would be out of step.
        try:
            if manifest.packed:
                stored.feed(chunk)
                packed.write(chunk)
            else:
                keep(chunk)
        except OSError as error:
            errors[:] = [error]
        emit(Event("transfer", f"fetch {manifest.id}", key, min(stored.size or checker.size, size), size))

    try:
        with open(descriptor, "wb") as file, tempfile.TemporaryFile(dir=path.parent) as packed:
            try:
                to = settings_of(agents.spec) if place == DESTINATION else None
                agents.on(key).send_backup(download=receive, to=to, file=manifest.file)
            except EtcdwardError as error:
                return "; ".join([error.message, *error.evidence[-1:]])
            if errors:
                raise errors[0]
            if (received := stored.size if manifest.packed else checker.size) != size:
                return f"it has {received} bytes, not {size}"
            if manifest.packed and stored.sha256 != sha256:
                return "it does not match its manifest"
            if manifest.packed:
                _unpack(agents, packed, manifest.packed.ending, keep)
        if problem := checker.problem() or (checker.sha256 != manifest.sha256 and "it does not match its manifest"):
            return problem
        os.replace(partial, path)
        return None
    finally:
        Path(partial).unlink(missing_ok=True)


def _unpack(agents: Agents, file: IO[bytes], ending: str, keep: Callable[[bytes], object]) -> None:
    try:
        with packing.unpacked(file, ending, identity_of(agents) if ending.endswith(packing.AGE) else None) as content:
            while chunk := content.read(1 << 20):
                keep(chunk)
    except packing.PackingError as error:
        raise RefusedError(
            f"the backup cannot be opened: {error.cause}", error.remedy, evidence=error.evidence
        ) from None
