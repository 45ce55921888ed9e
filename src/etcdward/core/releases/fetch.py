"""From a spec's source to a verified archive in the cache."""

import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from etcdward.core.releases import checksums, on_path
from etcdward.core.releases.apt import Apt
from etcdward.core.releases.archive import Limits, check_archive, pack
from etcdward.core.releases.cache import CacheNote, Slot, file_digest
from etcdward.core.releases.checksums import SUMS_MOST_BYTES, SUMS_NAME, Expected
from etcdward.core.releases.location import Location
from etcdward.errors import EtcdwardError, FailedError, RefusedError
from etcdward.protocol.version import Version
from etcdward.spec.model import Source
from etcdward.spec.version_rules import known_bad
from etcdward.spec.version_table import DEFAULT_VERSION

UPSTREAM = ("https://github.com/etcd-io/etcd/releases/download", "https://storage.googleapis.com/etcd")
_LIMITS = Limits()


class Release(Struct, frozen=True):
    path: Path
    sha256: str
    size: int
    origin: str
    warnings: tuple[str, ...] = ()
    digests: tuple[tuple[str, str], ...] = ()


class _Request(Struct, frozen=True):
    source: Source
    version: Version
    arch: str
    cache: Path
    progress: Callable[[int, int | None], None]
    limits: Limits

    def slot(self, *identity: str) -> Slot:
        return Slot(self.cache, self.source.kind, self.version.release_name(self.arch), *identity)

    def admit(self, slot: Slot, file: Path, origin: str) -> CacheNote:
        with ThreadPoolExecutor(1) as pool:
            hashing = {name: pool.submit(file_digest, file, name) for name in ("sha256", "sha512", "sha1")}
            programs = check_archive(file, self.version, self.arch, origin=origin, limits=self.limits)
        digests = {name: digest.result() for name, digest in hashing.items()}
        return slot.store(file, CacheNote(1, digests.pop("sha256"), origin, digests | programs))


def fetch_release(
    source: Source,
    version: Version,
    arch: str,
    *,
    cache: Path,
    progress: Callable[[int, int | None], None],
    upstream: Sequence[str] = UPSTREAM,
    limits: Limits = _LIMITS,
) -> Release:
    """`progress` gets the bytes so far and the total, if known, while an archive is copied or downloaded."""
    request = _Request(source, version, arch, cache, progress, limits)
    if source.checksums and source.kind in ("apt", "path"):
        message = f'etcd.checksum is the hash of an archive, and source = "{source.kind}" has none'
        raise RefusedError(message, "Remove etcd.checksum, or set etcd.source to a mirror or an archive.")
    try:
        match source.kind:
            case "path":
                return _from_path(request)
            case "apt":
                return _from_apt(request)
            case "archive":
                return _from_archive(request, [Location.parse(source.location)])
            case "mirror" | "upstream":
                mirrors = upstream if source.kind == "upstream" else [source.location]
                name = f"v{version}/{version.release_name(arch)}.tar.gz"
                return _from_archive(request, [Location.parse(mirror).child(name) for mirror in mirrors])
    except OSError as error:
        remedy = "Check the space and permissions there, or set XDG_CACHE_HOME to another folder."
        raise FailedError(f"could not put etcd {version} in the cache at {cache}: {error}", remedy) from None


def find_local_release() -> tuple[Source, Version, str]:
    """The nearest usable etcd, and a phrase such as "etcd 3.5.16 from apt" that says which."""
    with suppress(EtcdwardError):
        etcd = on_path.locate("etcd")
        version = on_path.version_of(etcd)
        if not known_bad(version):
            on_path.check_programs(on_path.locate_programs(version), version)
            return Source("path"), version, f"etcd {version} from PATH ({etcd})"
    with suppress(EtcdwardError), tempfile.TemporaryDirectory(prefix="etcdward-apt-") as folder:
        for version in Apt(Path(folder), on_path.local_arch()).versions():
            if not known_bad(version):
                return Source("apt"), version, f"etcd {version} from apt (unpacked, not installed)"
    return Source("upstream"), DEFAULT_VERSION, f"etcd {DEFAULT_VERSION} from upstream's releases"


def _release(slot: Slot, entry: CacheNote, warnings: tuple[str, ...] = ()) -> Release:
    path = slot.archive(entry)
    return Release(path, entry.sha256, path.stat().st_size, entry.origin, warnings, tuple(entry.digests.items()))


def _from_path(request: _Request) -> Release:
    if request.arch != on_path.local_arch():
        message = f"the etcd on PATH is for {on_path.local_arch()}, and the host is {request.arch}"
        raise RefusedError(message, "Set etcd.source to upstream, apt or a mirror.")
    programs = on_path.locate_programs(request.version)
    slot = request.slot(*map(on_path.fingerprint, programs.values()))
    if not (entry := slot.load()):
        on_path.check_programs(programs, request.version)
        with slot.scratch_file() as file:
            pack(programs, request.version.release_name(request.arch), file)
            entry = request.admit(slot, file, f"PATH ({programs['etcd']})")
    return _release(slot, entry, on_path.script_warnings(programs))


def _from_apt(request: _Request) -> Release:
    slot = request.slot()
    if not (entry := slot.load()):
        with slot.scratch_file() as file:
            programs, origin = Apt(file.parent, request.arch).unpack(request.version)
            pack(programs, request.version.release_name(request.arch), file)
            entry = request.admit(slot, file, origin)
    return _release(slot, entry)


def _from_archive(request: _Request, places: Sequence[Location]) -> Release:
    """`places` are copies of one archive, to be tried in turn."""
    slot = request.slot(*(place.url for place in places))
    expected = checksums.known_in_advance(request.source, request.version, request.arch)
    warnings = _trust_warnings(request, expected, places[0])
    # Asking a server would break offline use, but a folder costs nothing to ask whether its archive was replaced.
    if expected is None and places[0].is_at_hand:
        expected = _expected_beside(request, places[0])
    if (entry := slot.load()) and (expected is None or _matches(slot, entry, expected)):
        return _release(slot, entry, warnings)
    failures = []
    for place in places:
        try:
            return _release(slot, _download(request, slot, place, expected), warnings)
        except FailedError as failure:
            failures.append(failure)
    if len(failures) == 1:
        raise failures[0]
    raise FailedError(
        f"could not download etcd {request.version} for {request.arch}",
        'Check etcd.version and the network. Without internet, set etcd.source to a mirror, an archive or "apt".',
        evidence=[failure.message for failure in failures],
    )


def _matches(slot: Slot, entry: CacheNote, expected: Expected) -> bool:
    algorithm = expected.algorithm
    return expected.digest == (entry.sha256 if algorithm == "sha256" else file_digest(slot.archive(entry), algorithm))


def _download(request: _Request, slot: Slot, place: Location, expected: Expected | None) -> CacheNote:
    # urllib and ssl are slow to import, and a cached release needs neither.
    from etcdward.core.releases.transfer import read_chunks

    with slot.scratch_file() as file:
        # The archive comes before its SHA256SUMS, so that a mistyped version is reported as a missing release.
        with file.open("wb") as output:
            output.writelines(read_chunks(place, request.limits.archive_bytes, request.limits, request.progress))
        checksums.verify(file, expected or _expected_beside(request, place), str(place))
        return request.admit(slot, file, str(place))


def _expected_beside(request: _Request, archive: Location) -> Expected:
    from etcdward.core.releases.transfer import AbsentError, read_chunks

    chunks = read_chunks(archive.sibling(SUMS_NAME), SUMS_MOST_BYTES, request.limits, lambda done, total: None)
    try:
        return checksums.from_sums_file(b"".join(chunks), archive)
    except AbsentError as absence:
        raise checksums.unverifiable(archive, absence.message) from None
    except FailedError as failure:
        raise FailedError(failure.message, f"{failure.remedy} With etcd.checksum, that file is not needed.") from None


def _trust_warnings(request: _Request, pinned: Expected | None, place: Location) -> tuple[str, ...]:
    if pinned:
        return ()
    if request.source.checksums:
        return (f"etcd.checksum has no entry for {request.arch}, so only {SUMS_NAME} vouches for {place}. Add one.",)
    if place.server.startswith("http://"):
        return (f"{place} and its {SUMS_NAME} both come over plain HTTP. Pin the archive with etcd.checksum.",)
    return ()
