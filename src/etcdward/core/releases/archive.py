"""What a release archive must hold, and how to make one."""

import gzip
import hashlib
import posixpath
import re
import tarfile
import zlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath
from typing import IO

from msgspec import Struct

from etcdward.errors import RefusedError
from etcdward.protocol.version import Version
from etcdward.spec.version_rules import has_etcdutl

ELF_MAGIC = b"\x7fELF"
# The two bytes of an ELF header that name the machine, in that machine's byte order.
_MACHINES = {b"\x3e\x00": "amd64", b"\xb7\x00": "arm64", b"\x15\x00": "ppc64le", b"\x00\x16": "s390x"}


class Limits(Struct, frozen=True):
    # About ten times a real release.
    archive_bytes: int = 256 << 20
    unpacked_bytes: int = 1 << 30
    members: int = 10_000
    # Long enough for a proxy that is filling its own cache, short enough to try the next address.
    silence_seconds: float = 30
    # A real release arrives in this time at 10 kB/s.
    download_seconds: float = 3600


class _UnfitError(Exception):
    """What is wrong with an archive, as the rest of a sentence about it."""


def program_names(version: Version) -> tuple[str, ...]:
    return ("etcd", "etcdctl", "etcdutl") if has_etcdutl(version) else ("etcd", "etcdctl")


def check_archive(path: Path, version: Version, arch: str, *, origin: str, limits: Limits) -> dict[str, str]:
    """Refuse an archive unless a host can safely take this release's programs out of it by base name.

    Returns the SHA-256 of each program.
    """
    try:
        with gzip.open(path) as stream:
            with tarfile.open(fileobj=stream, mode="r:") as tar:
                programs, digests = _scan(tar, version, arch, limits)
            # gzip checks its length and CRC only at the very end, which tar does not reach.
            stream.seek(limits.unpacked_bytes)
        _check_layout(programs, version, arch)
    except _UnfitError as error:
        fault = str(error)
    except (tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        fault = f"is not a whole .tar.gz file ({error})"
    else:
        return digests
    remedy = f"Point etcd.source at a copy of {version.release_name(arch)}.tar.gz, or correct etcd.version."
    raise RefusedError(f"{origin} {fault}", remedy)


def _scan(
    tar: tarfile.TarFile, version: Version, arch: str, limits: Limits
) -> tuple[dict[str, PurePosixPath], dict[str, str]]:
    programs: dict[str, PurePosixPath] = {}
    digests = {}
    for count, member in enumerate(tar, start=1):
        if count > limits.members:
            raise _UnfitError(f"has more than the limit of {limits.members} entries")
        if member.offset_data + member.size > limits.unpacked_bytes:
            raise _UnfitError(f"unpacks to more than the limit of {limits.unpacked_bytes >> 20} MiB")
        _stays_inside(member)
        path = PurePosixPath(member.name)
        if path.name not in program_names(version) or member.isdir():
            continue
        if path.name in programs:
            raise _UnfitError(f"holds {path.name} twice")
        content = tar.extractfile(member) if member.isfile() and member.size else None
        if content is None:
            raise _UnfitError(f"holds {member.name!r} as a link, a device or an empty file")
        header = content.read(20)
        if header.startswith(ELF_MAGIC) and (built_for := _MACHINES.get(header[18:], "another machine")) != arch:
            raise _UnfitError(f"holds {path.name} for {built_for}, and the host is {arch}")
        programs[path.name], digests[path.name] = path, _sha256(header, content)
    return programs, digests


def _sha256(start: bytes, rest: IO[bytes]) -> str:
    """Each chunk is hashed on another processor while the next is inflated."""
    digest, chunk = hashlib.sha256(), start
    with ThreadPoolExecutor(1) as pool:
        while chunk:
            hashing = pool.submit(digest.update, chunk)
            chunk = rest.read(1 << 20)
            hashing.result()
    return digest.hexdigest()


def _stays_inside(member: tarfile.TarInfo) -> None:
    """Invariant: no entry and no link names a place outside the folder that the archive unpacks to."""
    if member.name.startswith("/") or ".." in member.name.split("/"):
        raise _UnfitError(f"has an entry outside its folder: {member.name!r}")
    if member.issym() or member.islnk():
        start = posixpath.dirname(member.name) if member.issym() else ""
        if posixpath.normpath(posixpath.join(start, member.linkname)).split("/")[0] in ("", ".."):
            raise _UnfitError(f"has a link that leaves its folder: {member.name!r} -> {member.linkname!r}")


def _check_layout(programs: Mapping[str, PurePosixPath], version: Version, arch: str) -> None:
    folder = programs["etcd"].parent if "etcd" in programs else PurePosixPath()
    if re.fullmatch(r"etcd-v[0-9.]+-[a-z]+-[a-z0-9]+", folder.name) and folder.name != version.release_name(arch):
        raise _UnfitError(f"holds {folder.name}, not {version.release_name(arch)}")
    if missing := [name for name in program_names(version) if name not in programs]:
        raise _UnfitError(f"lacks {' and '.join(missing)}")
    if len(folder.parts) > 1 or any(path.parent != folder for path in programs.values()):
        raise _UnfitError("does not keep its programs together, at the top or in one top folder")


def pack(programs: Mapping[str, Path], folder: str, destination: Path) -> None:
    """The same programs give the same bytes: no time, owner or file name goes in."""
    with (
        destination.open("wb") as file,
        # The operator waits for this, so speed matters more than size.
        gzip.GzipFile(filename="", mode="wb", fileobj=file, compresslevel=1, mtime=0) as stream,
        tarfile.open(fileobj=stream, mode="w") as tar,
    ):
        for name, path in sorted(programs.items()):
            member = tarfile.TarInfo(f"{folder}/{name}")
            member.size, member.mode = path.stat().st_size, 0o755
            with path.open("rb") as content:
                tar.addfile(member, content)
