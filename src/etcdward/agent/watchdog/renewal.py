"""Renewing the host's own certificates. Each keeps its names and its CA: changing those is for `apply`."""

from __future__ import annotations

import os
import time
from math import inf
from typing import NamedTuple

from etcdward.agent import supervisors
from etcdward.agent.member import certificates
from etcdward.agent.os import files, openssl
from etcdward.agent.watchdog import expiry
from etcdward.protocol.certificates import Certificate
from etcdward.protocol.lifetimes import backdating, renewal_time
from etcdward.protocol.site import COMMON_NAMES, Entry, Site
from etcdward.protocol.stored import RecordWithAuthority

_LONGEST_PAUSE_SECONDS = 600
_END = "-----END CERTIFICATE-----\n"


class Renewable(NamedTuple):
    path: str
    common_name: str
    leaf: expiry.Certificate
    ca: Certificate


def renewable(site: Site) -> list[Renewable]:
    """Those of etcdward's own whose CA has its key here."""
    record = files.load(site.record, RecordWithAuthority)
    authority = record.cluster.authority if record else None
    cas = (authority.signer, *authority.retiring) if authority else ()
    return [
        Renewable(site.leaf(role), name, leaf, ca)
        for role, name in COMMON_NAMES.items()
        for leaf in expiry.parsed(files.certificates_in(site.leaf(role)))[:1]
        for ca in cas
        if leaf.subject.endswith(name.encode())
        and leaf.issuer in [each.subject for each in expiry.parsed(ca.pem)]
        and os.path.exists(site.ca_key(ca.fingerprint))
    ]


def is_due(found: Renewable, now: float) -> bool:
    """One from the future was made while the clock was wrong. Outside the CA's life, the clock is wrong now."""
    leaf = found.leaf
    in_time = leaf.not_before <= now < renewal_time(leaf.not_before, leaf.not_after)
    return not in_time and found.ca.not_before <= now < found.ca.not_after


class Renewer:
    def __init__(self, site: Site, seconds: float) -> None:
        self._site, self._seconds = site, seconds
        self._found: list[Renewable] = []
        self._changed, self._failed = 0, -inf

    def is_due(self) -> bool:
        """Reads the certificates only when their folder has changed."""
        changed = os.stat(self._site.pki_dir).st_mtime_ns if os.path.isdir(self._site.pki_dir) else 0
        if changed != self._changed:
            self._changed, self._found = changed, renewable(self._site)
        rested = time.monotonic() - self._failed > min(self._seconds / 30, _LONGEST_PAUSE_SECONDS)
        return rested and any(is_due(each, time.time()) for each in self._found)

    def renew(self) -> bool:
        """With the host's lock. False if a command has renewed them meanwhile."""
        site, found, now = self._site, renewable(self._site), time.time()
        self._changed, self._failed = 0, time.monotonic()
        if not any(is_due(each, now) for each in found):
            return False
        entries = [self._renewed(each, now) for each in found]
        process = supervisors.find_member(site)[0]
        if process and process.flag("cert-file") == site.leaf("server"):
            cas = process.flag("trusted-ca-file") or process.flag("peer-trusted-ca-file")
            certificates.try_out(site, entries, cas or "")
        else:
            files.write(site, entries)
        self._failed = -inf
        return True

    def _renewed(self, old: Renewable, now: float) -> Entry:
        ca_key, times = self._site.ca_key(old.ca.fingerprint), (now - backdating(self._seconds), now + self._seconds)
        certificate, key = openssl.reissue(old.path, old.common_name, old.ca.pem, ca_key, *times)
        chain, file = files.certificates_in(old.path).partition(_END)[2], files.describe(old.path, False)
        assert file
        # Without root, the files belong to a user who need not have a name.
        owner = (file.owner, file.group) if self._site.root else (None, None)
        return Entry(old.path, "file", file.mode, *owner, certificate + chain + key)
