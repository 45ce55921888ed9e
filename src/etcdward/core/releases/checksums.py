"""What an archive's hash must be, and on whose word."""

import re
from pathlib import Path

from msgspec import Struct

from etcdward.core.releases.cache import file_digest
from etcdward.core.releases.location import Location
from etcdward.errors import RefusedError
from etcdward.protocol.version import Version
from etcdward.spec.model import Source

SUMS_NAME = "SHA256SUMS"
# Upstream's is under 1 KiB.
SUMS_MOST_BYTES = 1 << 20


class Expected(Struct, frozen=True):
    algorithm: str
    digest: str
    authority: str


def known_in_advance(source: Source, version: Version, arch: str) -> Expected | None:
    """The spec's checksum, else the built-in one. Neither depends on the server that the archive comes from."""
    if checksum := source.checksum_for(arch):
        return Expected(checksum.algorithm, checksum.digest.lower(), "etcd.checksum")
    if source.kind == "upstream":
        table = Path(__file__).with_name("upstream_sha256.txt").read_bytes()
        for digest in _listed(table, f"{version.release_name(arch)}.tar.gz"):
            return Expected("sha256", digest, "etcdward's table of upstream releases")
    return None


def from_sums_file(content: bytes, archive: Location) -> Expected:
    sums = archive.sibling(SUMS_NAME)
    digests = _listed(content, archive.name)
    if len(digests) != 1:
        fault = "gives different hashes" if digests else "has no line `HASH  NAME`, in UTF-8,"
        raise unverifiable(archive, f"{sums} {fault} for {archive.name}")
    return Expected("sha256", digests.pop(), str(sums))


def unverifiable(archive: Location, cause: str) -> RefusedError:
    return RefusedError(
        f"there is nothing to verify {archive} against",
        f'Run `sha256sum` on a copy that you trust. Write checksum = "sha256:HASH" under [etcd], '
        f"or save the output as {SUMS_NAME} beside the archive.",
        evidence=[cause],
    )


def verify(path: Path, expected: Expected, origin: str) -> None:
    """Invariant: nothing is read out of an archive, and nothing is cached, before its hash has matched."""
    actual = file_digest(path, expected.algorithm)
    if actual != expected.digest:
        raise RefusedError(
            f"{origin} does not have the hash that {expected.authority} gives",
            "If you changed etcd.version, change etcd.checksum with it. Otherwise the file is damaged or was altered: "
            "get a fresh copy, and compare it with the SHA256SUMS that etcd publishes.",
            evidence=[f"expected {expected.algorithm}:{expected.digest}", f"found    {expected.algorithm}:{actual}"],
        )


def _listed(content: bytes, name: str) -> set[str]:
    lines = content.decode("utf-8-sig", errors="replace").splitlines()
    matches = (re.fullmatch(r"([0-9a-fA-F]{64})\s+\*?(?:.*/)?(.+)", line.strip()) for line in lines)
    return {match[1].lower() for match in matches if match and match[2] == name}
