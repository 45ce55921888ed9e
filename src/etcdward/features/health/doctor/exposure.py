"""Ports that others on the network can listen in on, or walk into."""

from collections.abc import Iterator
from ipaddress import ip_address
from urllib.parse import urlsplit

from etcdward.core.cluster.situation import Situation
from etcdward.features.health.reports import Diagnosis, Examinations
from etcdward.protocol.facts import Process


def _exposed(process: Process, port: str, scheme: str) -> list[str]:
    flags = [f"listen-{port}-urls", f"listen-{port}-http-urls"]
    urls = [url for flag in flags for url in (process.flag(flag) or "").split(",") if url.startswith(f"{scheme}://")]
    return [url for url in urls if not _is_loopback(urlsplit(url).hostname or "")]


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _asks_for_certificates(process: Process, prefix: str) -> bool:
    """A trusted CA alone makes them mandatory."""
    return bool(process.flag(f"{prefix}trusted-ca-file")) or process.flag(f"{prefix}client-cert-auth") == "true"


def findings(s: Situation, seen: Examinations) -> Iterator[Diagnosis]:
    plain, unguarded = [], []
    for key, examination in seen.items():
        process = s.facts[key].process
        for port, prefix in (("client", ""), ("peer", "peer-")):
            if process and (urls := _exposed(process, port, "http")):
                plain.append(f"{key} listens for {port}s on {', '.join(urls)}")
            # Peers never log in.
            login = port == "client" and examination.auth_enabled is not False
            if process and not login and not _asks_for_certificates(process, prefix):
                asks = "no certificate" + (", and auth is off" if port == "client" else "")
                unguarded += [f"{key}: {url} asks {port}s for {asks}" for url in _exposed(process, port, "https")]
    if plain:
        remedy = 'Set tls.mode = "auto" and run `etcdward apply`; `etcdward cert issue NAME` makes a client\'s files.'
        if any(member.plaintext_port for member in s.spec.members):
            remedy = "Move its clients to TLS (etcdward cert issue NAME), remove `plaintext_port`, and apply."
        message = "keys and values cross the network unencrypted"
        yield Diagnosis("plaintext", "warning", message, remedy, None, tuple(plain))
    if unguarded:
        remedy = 'Give clients certificates, set tls.client_auth = "certificate" and apply; or add an [auth] table.'
        message = "anyone who can reach the cluster can read and change it"
        yield Diagnosis("open-access", "warning", message, remedy, None, tuple(unguarded))
