"""When a member's certificates expire. The standard library reads none from a file, so this finds the few fields."""

from __future__ import annotations

import base64
import calendar
import os
from typing import NamedTuple

from etcdward.agent.os import files
from etcdward.protocol.site import Site

_VERSION_TAG = 0xA0


class Certificate(NamedTuple):
    issuer: bytes
    subject: bytes
    not_after: int
    not_before: int = 0


def expiries(site: Site) -> dict[str, int]:
    """By role. A chain lasts as long as its shortest link, and a damaged certificate gives 0."""
    pki_dir = site.pki_dir
    bundles = [name for name in files.names_in(pki_dir) if name.startswith("trust-") and name.endswith(".crt")]
    trusted = [ca for name in bundles for ca in _read(f"{pki_dir}/{name}")]
    found: dict[str, int] = {}
    anchors = []
    for role, file in site.leaf_files(site.certificate_files).items():
        if not (site.certificate_files or os.path.exists(file.cert)):
            continue
        chain = _needed(_read(file.cert) if os.path.isfile(file.cert) else [], trusted)
        found[role] = min((link.not_after for link in chain), default=0)
        # A bundle may also list CAs that nothing depends on any more.
        if signers := [ca.not_after for ca in trusted if ca.subject in (link.issuer for link in chain)]:
            anchors.append(max(signers))
    return {**found, "ca": min(anchors)} if anchors else found


def _needed(sent: list[Certificate], trusted: list[Certificate]) -> list[Certificate]:
    """From the leaf up to a trusted CA, by names. The file may hold others, which may well have expired."""
    chain = sent[:1]
    while chain and all(ca.subject != chain[-1].issuer for ca in trusted):
        above = [link for link in sent if link.subject == chain[-1].issuer and link not in chain]
        if not above:
            break
        chain.append(max(above, key=lambda link: link.not_after))
    return chain


def _read(path: str) -> list[Certificate]:
    return parsed(files.certificates_in(path))


def _parse(der: bytes) -> Certificate:
    """The order of the fields is that of RFC 5280, section 4.1."""
    signed = _values(_values(der)[0])[0]
    issuer, validity, subject = _values(signed)[3 if signed[0] == _VERSION_TAG else 2 :][:3]
    not_before, not_after = map(_time, _values(validity))
    return Certificate(issuer, subject, not_after, not_before)


def _values(der: bytes) -> list[bytes]:
    """The contents of DER values that follow one another."""
    values, at = [], 0
    while at < len(der):
        size, at = der[at + 1], at + 2
        if size & 0x80:
            size, at = int.from_bytes(der[at : at + size - 0x80], "big"), at + size - 0x80
        values.append(der[at : at + size])
        at += size
    return values


def parsed(pem: str) -> list[Certificate]:
    try:
        return [_parse(base64.b64decode(body)) for body in pem.split("-----")[2::4]]
    except (ValueError, IndexError):
        return []


def _time(value: bytes) -> int:
    digits = value.decode().removesuffix("Z")
    # Years from 1950 to 2049 have two digits.
    year = int(digits[:-10]) if len(digits) > 12 else 1950 + (int(digits[:2]) + 50) % 100
    month, day, hour, minute, second = (int(digits[-10:][at : at + 2]) for at in range(0, 10, 2))
    return calendar.timegm((year, month, day, hour, minute, second))
