"""Steps after which a client that works today may be turned away. Only its owner can know, so the plan says so."""

from collections.abc import Iterator

from etcdward.model import auth as au
from etcdward.model.record import RunConfig
from etcdward.model.steps import InstallCertificates, IssueCertificates, RestartMember, Step
from etcdward.planning.situation import Situation
from etcdward.protocol.certificates import Leaf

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


def lockouts(step: Step, s: Situation) -> tuple[str, ...]:
    current = s.current(step.host) if step.host in s.facts else None
    if isinstance(step, RestartMember) and current:
        return tuple(_of_config(s, step.host, current, step.config))
    if isinstance(step, InstallCertificates) and s.request.external and "server" in step.roles:
        old = s.facts[step.host].leaves.get("server")
        return tuple(_of_certificate(step.host, old, s.request.external.leaves[step.host]["server"])) if old else ()
    if isinstance(step, IssueCertificates) and (old := s.facts[step.host].leaves.get("server")):
        ordered = (order.sans for order in step.orders if order.role == "server")
        return tuple(warning for names in ordered for warning in _of_names(step.host, old, names))
    return tuple(_of_auth(step, s)) if isinstance(step, au.ChangeAuth) else ()


def _of_config(s: Situation, key: str, old: RunConfig, new: RunConfig) -> Iterator[str]:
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
        if new.flag(name) and new.flag(name) != old.flag(name):
            yield f"The flag {name} will shut out {whom}."
    for name, default in _LIMITS.items():
        before, after = (int(text) if (text := each.flag(name) or "").isdecimal() else default for each in (old, new))
        if after < before:
            yield f"The flag {name} falls from {before} to {after}, and etcd will refuse requests above that."
    if old.flag("enable-v2") == "true" != new.flag("enable-v2"):
        yield "Clients of the v2 API will be shut out."


def _is_wildcard(url: str) -> bool:
    return "//0.0.0.0:" in url or "//[::]:" in url


def _of_names(key: str, old: Leaf, names: tuple[str, ...]) -> Iterator[str]:
    if dropped := [name for name in old.certificate.sans if name not in names]:
        yield f"Clients that reach {key} as {' or '.join(dropped)} will refuse its new certificate, which lacks that."


def _of_certificate(key: str, old: Leaf, new: Leaf) -> Iterator[str]:
    yield from _of_names(key, old, new.certificate.sans)
    if old.signed_by and old.signed_by.isdisjoint(new.signed_by):
        yield "Clients that trust only the old CA will refuse the members' new certificates."


def _of_auth(step: au.ChangeAuth, s: Situation) -> Iterator[str]:
    state = s.observation.auth
    if isinstance(step, au.EnableAuth) and s.first.witness:
        yield "Clients that do not log in will be shut out."
    elif state is None or not state.enabled:
        return
    elif isinstance(step, au.SetPassword):
        yield (
            f"Clients that log in as {step.user} with its old password will be shut out at once, and a Patroni primary "
            "would step down. To change a password without an outage, add a second user and move the clients to it."
        )
    elif isinstance(step, au.RevokeRole):
        yield f"Clients that log in as {step.user} will lose what only the role {step.role} allows."
    elif isinstance(step, au.RevokePermission):
        yield f"Clients with the role {step.role} will lose its access to {step.grant.keys()}."
    elif isinstance(step, au.GrantPermission) and step.grant.access != "readwrite":
        held = state.roles.get(step.role, ())
        if any((old.key, old.end) == (step.grant.key, step.grant.end) for old in held):
            yield f"Clients with the role {step.role} will only be able to {step.grant.access} {step.grant.keys()}."
