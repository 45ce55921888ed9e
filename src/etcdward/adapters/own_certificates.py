"""The user's own certificates, read and checked before any of them reaches a host."""

from collections.abc import Iterator
from pathlib import Path

from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID

from etcdward.adapters import pki
from etcdward.model.certificate import Certificate, Leaf, LeafRole
from etcdward.model.errors import Problem, SpecError
from etcdward.model.request import ExternalCertificates
from etcdward.model.spec import ExternalFiles, Member, Spec

_USES = {"serverAuth": ExtendedKeyUsageOID.SERVER_AUTH, "clientAuth": ExtendedKeyUsageOID.CLIENT_AUTH}
_NEEDED_USES = {"server": ("serverAuth", "clientAuth"), "peer": ("serverAuth", "clientAuth"), "admin": ("clientAuth",)}
_PREFIX: dict[LeafRole, str] = {"server": "", "peer": "peer_", "admin": "admin_"}


class OwnCertificates:
    """`problems` lists all that is wrong; `texts` holds each member's certificate and key, by name and role."""

    def __init__(self, spec: Spec, files: ExternalFiles, now: float) -> None:
        self._spec, self._files, self._now = spec, files, now
        self.problems: list[Problem] = []
        self.texts: dict[tuple[str, LeafRole], str] = {}
        client, peer = self._trust("ca"), self._trust("peer_ca")
        leaves = {
            member.name: {
                str(role): leaf
                for role in _PREFIX
                if (leaf := self._leaf(member, role, peer if role == "peer" else client))
            }
            for member in spec.members
        }
        self.summary = ExternalCertificates(
            client, peer, leaves, tuple(dict.fromkeys(p.message for p in self.problems))
        )

    def check(self) -> None:
        if self.problems:
            distinct = {problem.message: problem for problem in reversed(self.problems)}
            raise SpecError(self._spec.path, list(reversed(distinct.values())))

    def _path(self, key: str, member: Member | None = None) -> str:
        path: str = getattr(self._files, key)
        return path.replace("{name}", member.name) if member else path

    def _read(self, key: str, path: str) -> str | None:
        try:
            return Path(path).read_text(encoding="utf-8-sig", errors="replace")
        except OSError as error:
            self.problems.append(Problem(f"tls.{key}", f"cannot read {path}: {error.strerror}", "Correct the path."))
            return None

    def _certificates(self, key: str, path: str) -> tuple[Certificate, ...]:
        text = self._read(key, path)
        found = pki.read_certificates(text or "")
        if text is not None and not found:
            self.problems.append(Problem(f"tls.{key}", f"{path} holds no PEM certificate", "Convert it to PEM."))
        return found

    def _trust(self, key: str) -> tuple[Certificate, ...]:
        return self._certificates(key, self._path(key))

    def _leaf(self, member: Member, role: LeafRole, trust: tuple[Certificate, ...]) -> Leaf | None:
        cert_key, key_key = f"{_PREFIX[role]}cert", f"{_PREFIX[role]}key"
        cert_path, key_path = self._path(cert_key, member), self._path(key_key, member)
        chain, key_text = self._certificates(cert_key, cert_path), self._read(key_key, key_path)
        pem = "".join(certificate.pem for certificate in chain)
        leaf = pki.read_leaf(pem, frozenset(trust))
        if leaf is None or key_text is None or not trust:
            return None
        key = pki.key_of(leaf.certificate, key_text)
        if key is None:
            suggestion = "Give the key of that file's first certificate, as PEM and without a passphrase."
            self.problems.append(
                Problem(f"tls.{key_key}", f"{key_path} is not a usable key for {cert_path}", suggestion)
            )
            return None
        for fault, suggestion in self._faults(member, role, leaf, chain, trust):
            self.problems.append(Problem(f"tls.{cert_key}", f"{cert_path} {fault}", suggestion))
        self.texts[member.name, role] = pem + pki.key_text(key)
        return leaf

    def _faults(
        self, member: Member, role: LeafRole, leaf: Leaf, chain: tuple[Certificate, ...], trust: tuple[Certificate, ...]
    ) -> Iterator[tuple[str, str]]:
        signers = [ca for ca in trust if ca.fingerprint in leaf.signed_by]
        if not signers:
            yield "is not signed by the CA in the spec", "Add its CA to that file, or its intermediates to this one."
        elif all(ca.not_after <= self._now for ca in signers):
            yield "is signed by a CA that has expired", "Have it issued by a current CA."
        if any(link.not_after <= self._now for link in chain):
            yield "has expired", "Renew it."
        if leaf.certificate.not_before > self._now:
            yield "is not valid yet", "Check this machine's clock, or wait."
        extensions = pki.load(leaf.certificate.pem)[0].extensions
        uses = [use for e in extensions if isinstance(e.value, x509.ExtendedKeyUsage) for use in e.value]
        # A gateway that is asked for no certificate needs none.
        needed = ("serverAuth",) if role == "server" and self._spec.tls.client_auth == "none" else _NEEDED_USES[role]
        for name in needed if uses and ExtendedKeyUsageOID.ANY_EXTENDED_KEY_USAGE not in uses else ():
            if _USES[name] not in uses:
                yield (
                    f"lacks the {name} usage",
                    "Reissue it with that usage: a member and its JSON gateway also dial out.",
                )
        names = [name for e in extensions if isinstance(e.value, x509.SubjectAlternativeName) for name in e.value]
        address = (member.client_address if role == "server" else None) or member.address
        wanted = pki.general_name(address)
        if role != "admin" and not any(_covers(name, wanted) for name in names):
            entry = f"{'IP' if isinstance(wanted, x509.IPAddress) else 'DNS'}:{address}"
            yield f"does not name {address}", f"Reissue it with {entry} among its subject alternative names."


def _covers(name: x509.GeneralName, wanted: x509.GeneralName) -> bool:
    """An IP address that was entered as a DNS name covers nothing."""
    if isinstance(name, x509.DNSName) and isinstance(wanted, x509.DNSName):
        return name.value.lower() in (wanted.value, f"*.{wanted.value.partition('.')[2]}")
    return name == wanted
