"""Resolve the version, and where its release comes from. Messages never quote a URL: it may hold a password."""

import os
import re
from typing import Literal

from etcdward.protocol.version import Version
from etcdward.spec.file import values
from etcdward.spec.file.findings import Findings, child, closest, quoted, suggest
from etcdward.spec.file.form import EtcdTable
from etcdward.spec.model import Checksum, Source
from etcdward.spec.version_table import LINES

OLDEST_LINE, NEWEST_LINE = min(LINES), max(LINES)
_NAMED: dict[str, Literal["upstream", "apt", "path"]] = {"upstream": "upstream", "apt": "apt", "path": "path"}
_BY_LENGTH: dict[int, Literal["sha256", "sha512", "sha1"]] = {64: "sha256", 128: "sha512", 40: "sha1"}
_ARCHES = {arch: arch for arch in ("amd64", "arm64", "ppc64le", "s390x")} | {"x86_64": "amd64", "aarch64": "arm64"}


def resolve_version(text: str, found: Findings) -> Version:
    version = Version.parse(text)
    if version is None:
        found.mistake("etcd.version", f"{quoted(text)} is not a release", 'Give all three numbers, as in "3.5.30".')
    elif not OLDEST_LINE <= version.line <= NEWEST_LINE:
        suggestion = "Use a release from {}.{} to {}.{}.".format(*OLDEST_LINE, *NEWEST_LINE)
        found.mistake("etcd.version", f"etcd {version} is not supported", suggestion)
    return version or Version(*NEWEST_LINE, 0)


def resolve_source(etcd: EtcdTable, base: str, found: Findings) -> Source:
    checksums = _checksums(etcd.checksum, found)
    if kind := _NAMED.get(etcd.source.lower()):
        if checksums and kind != "upstream":
            message = f'cannot be checked, since source "{kind}" has no release archive'
            found.mistake("etcd.checksum", message, "Remove it, or name a mirror or an archive in `source`.")
        return Source(kind, "", checksums)
    location = _location(etcd.source, base, found)
    file = location if location.startswith("/") else re.split("[?#]", location)[0]
    return Source("archive" if file.lower().endswith((".tar.gz", ".tgz")) else "mirror", location, checksums)


def _location(text: str, base: str, found: Findings) -> str:
    key = "etcd.source"
    scheme, is_url, rest = text.partition("://")
    if not is_url:
        location = values.path(text, key, found, base)
        if text.isalpha() and not os.path.exists(location):
            meant = closest(text, _NAMED)
            suggestion = f'Did you mean "{meant}"?' if meant else 'Use "upstream", "apt", "path", a path or a URL.'
            found.mistake(key, f"{quoted(text)} is neither a known source nor a folder beside the spec", suggestion)
        return location
    from urllib.parse import unquote, urlsplit

    try:
        url = urlsplit(text)
        if url.scheme == "file" and url.netloc in ("", "localhost") and unquote(url.path).isprintable():
            return values.path(unquote(url.path), key, found, base)
        if url.scheme in ("http", "https") and url.hostname and url.port != 0 and " " not in text:
            return f"{scheme.lower()}://{rest if url.query else rest.rstrip('/')}"
    except ValueError:
        pass
    suggestion = 'Write it like "https://host/folder" or "file:///folder", with %20 for a space.'
    found.mistake(key, "is not a usable http, https or file URL", suggestion)
    return text


def _checksums(given: str | dict[str, str] | None, found: Findings) -> tuple[Checksum, ...]:
    if isinstance(given, str):
        return (_checksum(given, None, "etcd.checksum", found),)
    by_arch: dict[str, Checksum] = {}
    for name, text in (given or {}).items():
        key, arch = child("etcd.checksum", name), _ARCHES.get(name.strip().lower().replace("-", "_"))
        if arch is None:
            found.mistake(key, "is not a known architecture", suggest(name, _ARCHES))
        elif arch in by_arch:
            found.mistake(key, f"is a second checksum for {arch}", "Keep one.")
        else:
            by_arch[arch] = _checksum(text, arch, key, found)
    return tuple(by_arch[arch] for arch in sorted(by_arch))


def _checksum(text: str, arch: str | None, key: str, found: Findings) -> Checksum:
    match = re.fullmatch(r"(?:sha-?(256|512|1) *[:=] *)?([0-9a-f]+)", text.lower())
    digest = match[2] if match else ""
    algorithm = _BY_LENGTH.get(len(digest))
    if match is None:
        found.mistake(key, "is not a checksum", 'Write "sha256:" and the digest that sha256sum prints, nothing more.')
    elif algorithm is None or (match[1] and algorithm != f"sha{match[1]}"):
        suggestion = "Copy the whole digest: sha256 has 64, sha512 has 128 and sha1 has 40."
        found.mistake(key, f"has {len(digest)} hexadecimal digits, which does not fit its algorithm", suggestion)
    elif algorithm == "sha1":
        found.warn(key, "SHA-1 digests can be forged", "Use the archive's sha256.")
    return Checksum(algorithm or "sha256", digest, arch)
