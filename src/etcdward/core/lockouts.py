"""Restarts after which a client that works today may be turned away. Only its owner can know, so the plan says so."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from etcdward.core.record import RunConfig

if TYPE_CHECKING:
    from etcdward.core.cluster.situation import Situation

# Any new value of these can turn clients away. Each has whom.
_NARROWING = {
    "cipher-suites": "clients that have none of these cipher suites",
    "tls-min-version": "clients that cannot use this version of TLS",
    "tls-max-version": "clients that need a later version of TLS",
    "client-cert-allowed-hostname": "clients whose certificates lack this name",
    "client-crl-file": "clients whose certificates are in this list",
    "host-whitelist": "clients without TLS that use another name for it",
}
# With etcd's own defaults.
_LIMITS = {"max-request-bytes": 1_572_864, "max-txn-ops": 128}


def lockouts_of(s: Situation, old: RunConfig, new: RunConfig) -> Iterator[str]:
    urls = [set((config.flag("advertise-client-urls") or "").split(",")) for config in (old, new)]
    heard = [set((config.flag("listen-client-urls") or "").split(",")) for config in (old, new)]
    everywhere = {(url.partition(":")[0], url.rpartition(":")[2]) for url in heard[1] if _is_wildcard(url)}
    unheard = {url for url in heard[0] - heard[1] if (url.partition(":")[0], url.rpartition(":")[2]) not in everywhere}
    if closed := sorted(urls[0] - urls[1] or unheard):
        yield f"Clients that use {', '.join(closed)} will be shut out. `etcdward env` prints the new endpoints."
    trusted = [s.trust.bundle(config, "client") for config in (old, new)]
    if old.flag("cert-file") and not old.flag("trusted-ca-file") and new.flag("trusted-ca-file"):
        yield "Clients without a certificate will be shut out."
    elif new.flag("trusted-ca-file") and (dropped := [ca for ca in trusted[0] if ca not in trusted[1]]):
        names = " or ".join(f'"{ca.common_name or ca.fingerprint[:16]}"' for ca in dropped)
        yield f"Clients whose certificates are from the CA {names} will be shut out."
    auth_is_on = any(auth and auth.enabled for auth in (s.spec.auth, s.observation.auth))
    if auth_is_on and old.flag("cert-file") and old.flag("client-cert-auth") != new.flag("client-cert-auth"):
        whom = (
            "use the JSON gateway with a named certificate" if new.flag("client-cert-auth") else "log in by certificate"
        )
        yield f"With this tls.client_auth, clients that {whom} will be shut out."
    for name, whom in _NARROWING.items():
        if new.flag(name) and new.flag(name) != old.flag(name) and name in dict(new.member.flags):
            yield f"The flag {name} will shut out {whom}."
    for name, default in _LIMITS.items():
        before, after = (int(text) if (text := each.flag(name) or "").isdecimal() else default for each in (old, new))
        if after < before:
            yield f"The flag {name} falls from {before} to {after}, and etcd will refuse requests above that."
    if old.flag("enable-v2") == "true" != new.flag("enable-v2"):
        yield "Clients of the v2 API will be shut out."


def _is_wildcard(url: str) -> bool:
    return "//0.0.0.0:" in url or "//[::]:" in url
