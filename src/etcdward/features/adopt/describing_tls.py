"""The [tls] table under which an adopted cluster's clients notice no change."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from etcdward.core.x509 import pki
from etcdward.errors import RefusedError
from etcdward.features.adopt.describing import shared, uses_tls
from etcdward.protocol.adopt import Survey
from etcdward.protocol.certificates import Certificate
from etcdward.spec.file import values
from etcdward.spec.file.findings import Findings
from etcdward.spec.model import Secret
from etcdward.spec.secrets import read_secret

# etcdward's own certificates would not pass these.
_NAME_CHECKS = ("peer-cert-allowed-cn", "peer-cert-allowed-hostname", "client-cert-allowed-hostname")
_EVERY_LEAF_HAS = ("localhost", "127.0.0.1", "::1")


class AdoptedTls(NamedTuple):
    table: dict[str, Any]
    ca_key: str | None = None
    # For mode "external": the text of each file, by its path beside the spec.
    files: dict[str, str] = {}  # noqa: RUF012
    # By member, the paths that differ from those in `table`.
    by_member: dict[str, dict[str, str]] = {}  # noqa: RUF012


def _pem(survey: Survey, flag: str) -> str:
    """One port may be plaintext, and will get what the other has."""
    other = flag.removeprefix("peer-") if flag.startswith("peer-") else f"peer-{flag}"
    return survey.certificates.get(flag) or survey.certificates.get(other, "")


def _issuers(survey: Survey, flag: str) -> list[Certificate]:
    """Of a member's own certificate, which its list of trusted CAs need not hold."""
    pem = _pem(survey, flag)
    known = pki.read_certificates("".join(survey.certificates.values()) + survey.beside)
    leaf = pki.read_leaf(pem, frozenset(known))
    found = [ca for ca in known if leaf and ca.fingerprint in leaf.signed_by]
    # The leaf is among the known certificates, which does not make it its own issuer.
    found = [ca for ca in found if leaf and (ca != leaf.certificate or ca.fingerprint == leaf.issuer)]
    trusted = pki.read_certificates(_pem(survey, flag.replace("cert", "trusted-ca")))
    return [] if set(found) & set(trusted) else found


def _trust(surveys: Sequence[Survey], prefix: str) -> list[Certificate]:
    trusted = [ca for s in surveys for ca in pki.read_certificates(_pem(s, f"{prefix}trusted-ca-file"))]
    return list(dict.fromkeys([*trusted, *(ca for s in surveys for ca in _issuers(s, f"{prefix}cert-file"))]))


def _client_auth(surveys: Sequence[Survey]) -> str:
    """The least that any member asks, so that no client is shut out."""
    secure = [s.settings for s in surveys if "https:" in s.settings["listen-client-urls"]]
    if any(not settings.get("trusted-ca-file") for settings in secure):
        return "none"
    return "login" if all(settings.get("client-cert-auth") == "true" for settings in secure) else "certificate"


def sole_authority(surveys: Sequence[Survey]) -> Certificate | None:
    """The CA from which etcdward could issue the members' next certificates, given its key."""
    authorities = {*_trust(surveys, ""), *_trust(surveys, "peer-")}
    usable = len(authorities) == 1 and all(_ours_would_do(survey, *authorities) for survey in surveys)
    return authorities.pop() if usable else None


def describe_tls(surveys: Sequence[Survey], files_on_hosts: bool = False) -> AdoptedTls:
    if not any(map(uses_tls, surveys)):
        return AdoptedTls({"mode": "off"})
    client_auth = _client_auth(surveys)
    table = {} if client_auth == "login" else {"client_auth": client_auth}
    ca_key = next((survey.ca_key for survey in surveys if survey.ca_key), None)
    if ca_key and sole_authority(surveys) and not files_on_hosts:
        return AdoptedTls({"mode": "auto", **table}, ca_key)
    return AdoptedTls({"mode": "external", **table})


def _ours_would_do(survey: Survey, authority: Certificate) -> bool:
    """Whoever accepts the member's present certificates would accept one that we issue from this CA."""
    suites = survey.settings.get("cipher-suites")
    # Our keys are ECDSA, which a list of RSA suites shuts out before TLS 1.3.
    if any(survey.settings.get(flag) for flag in _NAME_CHECKS) or (suites and "ECDSA" not in suites):
        return False
    pems = filter(None, map(survey.certificates.get, ("cert-file", "peer-cert-file")))
    return all(_issued_directly(pem, authority) for pem in pems) and all(map(_can_be_issued, extra_names(survey, ())))


def _issued_directly(pem: str, authority: Certificate) -> bool:
    """A chain is there for clients that trust only a root above the CA, and we would send none."""

    def signed(text: str) -> bool:
        leaf = pki.read_leaf(text, frozenset([authority]))
        return leaf is not None and leaf.issuer is not None

    return signed(pem) and all(link == authority and signed(link.pem) for link in pki.read_certificates(pem)[1:])


def _can_be_issued(name: str) -> bool:
    found = Findings()
    values.certificate_name(name, "", found)
    return not found.mistakes


def widened_trust(surveys: Sequence[Survey]) -> list[str]:
    """A spec has one list of CAs for each port, which must hold those of the members' own certificates."""
    found = []
    for prefix, port in (("", "client"), ("peer-", "peer")):
        lists = filter(None, (survey.certificates.get(f"{prefix}trusted-ca-file") for survey in surveys))
        trusted = [pki.read_certificates(pem) for pem in lists]
        found += [
            f"The {port} port will also let in any certificate from the CA {ca.common_name or ca.fingerprint[:16]}, "
            "which a member now turns away. If that CA signs for strangers, reissue the members' certificates first."
            for ca in _trust(surveys, prefix)
            if any(ca not in own for own in trusted)
        ]
    return found


def _client_prefixes(surveys: Sequence[Survey]) -> list[str]:
    return [p for p in ("client-", "peer-client-") if any(s.certificates.get(f"{p}cert-file") for s in surveys)]


def with_ca_key(tls: AdoptedTls, surveys: Sequence[Survey], path: str, folder: str) -> AdoptedTls:
    """A copy, since a rotation adds its new key to the file."""
    authority = sole_authority(surveys)
    if authority is None:
        remedy = "Leave --ca-key out. docs/adoption.md says when etcdward can go on with a cluster's CA."
        raise RefusedError("etcdward cannot issue certificates in place of those that the members have", remedy)
    key = pki.key_of(authority, read_secret(Secret("file", path), "--ca-key", "."))
    if key is None:
        message = f"{path} does not hold the key of the CA {authority.common_name}, which the members trust"
        raise RefusedError(message, "Name that CA's private key, in PEM form and without a passphrase.")
    table = {**tls.table, "mode": "auto", "ca_key": {"file": f"{folder}/ca.key"}}
    return AdoptedTls(table, None, {f"{folder}/ca.key": pki.key_text(key)})


def with_host_paths(tls: AdoptedTls, members: dict[str, Survey]) -> AdoptedTls:
    paths = {name: _host_paths(survey) for name, survey in members.items()}
    common = shared(list(paths.values()))
    own = {name: {key: path for key, path in each.items() if key not in common} for name, each in paths.items()}
    return AdoptedTls({**tls.table, "files_on": "hosts", **common}, by_member=own)


def _host_paths(survey: Survey) -> dict[str, str]:
    found: dict[str, str | None] = {}
    for key, flag in (("ca", "trusted-ca-file"), ("cert", "cert-file"), ("key", "key-file")):
        client, peer = (survey.settings.get(f"{prefix}{flag}") for prefix in ("", "peer-"))
        found |= {key: client or peer, f"peer_{key}": peer or client}
    for key in ("client_cert", "client_key", "peer_client_cert", "peer_client_key"):
        found[key] = survey.settings.get(f"{key.replace('_', '-')}-file")
    found |= dict(zip(("admin_cert", "admin_key"), survey.client_pair or (), strict=False))
    return {key: path for key, path in found.items() if path}


def with_copies(
    tls: AdoptedTls, members: dict[str, Survey], folder: str, keys_of: Callable[[Survey], dict[str, str]]
) -> AdoptedTls:
    surveys = list(members.values())
    files = {f"{prefix}ca.crt": "".join(ca.pem for ca in _trust(surveys, prefix)) for prefix in ("", "peer-")}
    for name, survey in members.items():
        keys = keys_of(survey)
        for role, prefix, other in (("server", "", "peer-"), ("peer", "peer-", "")):
            own = prefix if survey.certificates.get(f"{prefix}cert-file") else other
            files[f"{name}-{role}.crt"] = survey.certificates.get(f"{own}cert-file", "")
            files[f"{name}-{role}.key"] = keys.get(f"{own}key-file", "")
        for prefix in _client_prefixes(surveys):
            own = prefix if survey.certificates.get(f"{prefix}cert-file") else prefix.removesuffix("client-")
            files[f"{name}-{prefix[:-1]}.crt"] = survey.certificates.get(f"{own}cert-file", "")
            files[f"{name}-{prefix[:-1]}.key"] = keys.get(f"{own}key-file", "")
        if "admin.crt" not in files:
            files["admin.crt"] = keys.get("admin-cert") or files[f"{name}-server.crt"]
            files["admin.key"] = keys.get("admin-key") or files[f"{name}-server.key"]
    names = {
        "ca": "ca.crt",
        "cert": "{name}-server.crt",
        "key": "{name}-server.key",
        "peer_ca": "peer-ca.crt",
        "peer_cert": "{name}-peer.crt",
        "peer_key": "{name}-peer.key",
        "admin_cert": "admin.crt",
        "admin_key": "admin.key",
    }
    for prefix in _client_prefixes(surveys):
        key = prefix.replace("-", "_")
        names |= {f"{key}cert": f"{{name}}-{prefix[:-1]}.crt", f"{key}key": f"{{name}}-{prefix[:-1]}.key"}
    table = {**tls.table, **{key: f"{folder}/{name}" for key, name in names.items()}}
    return AdoptedTls(table, None, {f"{folder}/{name}": text for name, text in files.items()})


def extra_names(survey: Survey, known: Sequence[str | None]) -> list[str]:
    """Clients may dial any name in the present certificate, so the next must have them all."""
    leaves = (pki.read_certificates(survey.certificates.get(flag, ""))[:1] for flag in ("cert-file", "peer-cert-file"))
    names = dict.fromkeys(name for leaf in leaves for certificate in leaf for name in certificate.sans)
    return [name for name in names if name not in (*known, *_EVERY_LEAF_HAS)]
