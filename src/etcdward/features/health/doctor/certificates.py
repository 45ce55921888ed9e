"""The certificates that the running members name, whoever issued them."""

from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from etcdward.core.cluster.situation import Situation
from etcdward.core.command import typed
from etcdward.core.times import timestamp
from etcdward.features.advice import DAY
from etcdward.features.health.findings.certificates import CA_NOTICE_DAYS, LEAF_NOTICE_DAYS, renewal
from etcdward.features.health.reports import Diagnosis, Examinations
from etcdward.protocol.certificates import Certificate
from etcdward.protocol.doctor import TlsFiles

_THEIR_REMEDY = "Issue it again as you did before etcdward; etcd reads a member's certificate without a restart."


def findings(s: Situation, seen: Examinations) -> Iterator[Diagnosis]:
    for key, examination in seen.items():
        if faults := tuple(f for port, files in examination.tls.items() for f in _faults(s, seen, key, port, files)):
            command = renewal(s) if s.spec.tls.mode == "auto" and key not in s.old_services else None
            remedy = (
                f"Run `{typed(command)}`." if command else "Correct your certificate files, then run `etcdward apply`."
            )
            remedy = _THEIR_REMEDY if key in s.old_services or s.spec.tls.on_hosts else remedy
            message = "its certificates do not fit, so new connections fail"
            yield Diagnosis("certificate-mismatch", "critical", message, remedy, key, faults, command)
        # `status` tells of those that etcdward installed.
        if key in s.old_services:
            yield from _expiry(s.hosts_time, key, list(examination.tls.values()))


def _expiry(now: float, key: str, ports: list[TlsFiles]) -> Iterator[Diagnosis]:
    ends = {}
    for files in ports:
        leaf = files.leaf.certificate if files.leaf else None
        if leaf and leaf.due(now) and leaf.not_after - now < LEAF_NOTICE_DAYS * DAY:
            ends[files.path] = leaf.not_after
        # A CA that was renewed with its key signs the same leaves, and may share a bundle with its old self.
        signers = [ca for ca in files.cas if files.leaf and ca.fingerprint in files.leaf.signed_by]
        ca = max(signers, key=lambda ca: ca.not_after, default=None)
        if ca and ca.not_after - now < CA_NOTICE_DAYS * DAY:
            ends[f"the CA {ca.common_name}"] = ca.not_after
    if ends:
        evidence = tuple(f"{name} is valid until {timestamp(end)}" for name, end in ends.items())
        days = int((min(ends.values()) - now) // DAY)
        if days < 0:
            yield Diagnosis(
                "certificate-expired", "critical", "a certificate has expired", _THEIR_REMEDY, key, evidence
            )
        else:
            message = f"a certificate expires in {days} days"
            yield Diagnosis("certificate-expiring", "warning", message, _THEIR_REMEDY, key, evidence)


def _faults(s: Situation, seen: Examinations, key: str, port: str, files: TlsFiles) -> Iterator[str]:
    process, peer, leaf = s.facts[key].process, s.peer_on(key), files.leaf
    if files.problem or leaf is None:
        yield f"{files.path}: {files.problem or 'it holds no certificate that can be read'}"
        return
    if leaf.certificate.not_before > s.hosts_time:
        yield f"{files.path} is not valid before {timestamp(leaf.certificate.not_before)}"
    urls = (process and process.flag("advertise-client-urls")) if port == "client" else (peer and peer.peer_url)
    hosts = [urlsplit(url).hostname or "" for url in (urls or "").split(",") if url.startswith("https")]
    for host in (host for host in dict.fromkeys(hosts) if not _names(leaf.certificate, host)):
        names = ", ".join(leaf.certificate.sans) or "no name"
        yield f"{files.path} is for {names}, but its {port}s are told to dial {host}"
    # Clients may rightly come from another CA than the server's own; peers are on both ends.
    for other, theirs in seen.items() if port == "peer" and hosts else ():
        trusted, running = theirs.tls.get("peer"), s.facts[other].process
        if other == key or not trusted or not trusted.cas or not running:
            continue
        allowed, name = running.flag("peer-cert-allowed-cn"), leaf.certificate.common_name
        if leaf.signed_by.isdisjoint(ca.fingerprint for ca in trusted.cas) and leaf.certificate not in trusted.cas:
            yield f"{files.path} is not signed by a CA that {other} trusts"
        elif allowed and name not in (allowed, *allowed.split(",")):
            yield f"{files.path} has the common name {name}, and {other} lets in only {allowed}"


def _names(certificate: Certificate, host: str) -> bool:
    with suppress(ValueError):
        return str(ip_address(host)) in certificate.sans
    name = host.rstrip(".")
    return name in certificate.sans or f"*.{name.partition('.')[2]}" in certificate.sans
