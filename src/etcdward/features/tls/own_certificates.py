"""The user's own certificates, read and judged as etcd would before any of them reaches a host."""

from collections.abc import Iterator, Mapping

from cryptography import x509
from msgspec.structs import replace

from etcdward.core.cluster.situation import Situation
from etcdward.core.hosts.agents import Agents
from etcdward.core.request import ExternalCertificates
from etcdward.core.x509 import chain, pki
from etcdward.core.x509.chain import Fault, Use
from etcdward.core.x509.link import DNS, IP, Link, name_text
from etcdward.errors import Problem, SpecError
from etcdward.features.tls import certificate_files
from etcdward.features.tls.certificate_files import UnusableFileError
from etcdward.protocol.certificates import Certificate, Leaf, LeafRole
from etcdward.spec.model import ExternalFiles, Member, Spec

_PREFIX: dict[LeafRole, str] = {"server": "", "peer": "peer_", "admin": "admin_"}


class OwnCertificates:
    """`problems` lists all that is wrong; `texts` holds each member's certificate and key, by name and role.

    `clocks` is the time on each host, by its name. Every one of them must accept every chain.
    """

    def __init__(self, spec: Spec, files: ExternalFiles, clocks: Mapping[str, float]) -> None:
        self._spec, self._files, self._clocks = spec, files, clocks
        self.problems: list[Problem] = []
        self.texts: dict[tuple[str, LeafRole], str] = {}
        client, peer = (self._links(key, self._path(key)) for key in ("ca", "peer_ca"))
        leaves = {
            member.name: {
                str(role): leaf
                for role in _PREFIX
                if (leaf := self._leaf(member, role, peer if role == "peer" else client))
            }
            for member in spec.members
        }
        self.summary = ExternalCertificates(
            _summaries(client), _summaries(peer), leaves, tuple(dict.fromkeys(p.message for p in self.problems))
        )

    def check(self) -> None:
        if self.problems:
            distinct = {problem.message: problem for problem in reversed(self.problems)}
            raise SpecError(self._spec.path, list(reversed(distinct.values())))

    def _path(self, key: str, member: Member | None = None) -> str:
        path: str = getattr(self._files, key)
        return path.replace("{name}", member.name) if member else path

    def _report(self, key: str, fault: Fault) -> None:
        self.problems.append(Problem(f"tls.{key}", *fault))

    def _links(self, key: str, path: str) -> tuple[Link, ...]:
        try:
            return certificate_files.read_links(path)
        except UnusableFileError as error:
            self._report(key, error.fault)
            return ()

    def _leaf(self, member: Member, role: LeafRole, trust: tuple[Link, ...]) -> Leaf | None:
        cert_key, key_key = f"{_PREFIX[role]}cert", f"{_PREFIX[role]}key"
        cert_path, key_path = self._path(cert_key, member), self._path(key_key, member)
        links = self._links(cert_key, cert_path)
        # No key file can make up for these, so they come before its faults.
        if unsendable := next(chain.handshake_faults(links), None):
            self._report(cert_key, unsendable.of_file(cert_path))
            return None
        try:
            key = certificate_files.read_key(key_path, links, cert_path)
        except UnusableFileError as error:
            self._report(key_key, error.fault)
            return None
        pem = "".join(link.summary.pem for link in links)
        leaf = pki.read_leaf(pem, frozenset(_summaries(trust)))
        if leaf is None or key is None or not trust:
            return None
        verdict = chain.judge(links, trust, self._uses(role), self._clocks)
        for fault in (*verdict.faults, *_address_faults(member, role, links[0])):
            self._report(cert_key, fault.of_file(cert_path))
        self.texts[member.name, role] = pem + pki.key_text(key)
        # It is installed once every member trusts one of these, so a CA whose chain etcd would refuse must not count.
        return replace(leaf, signed_by=verdict.accepted_by or leaf.signed_by)

    def _uses(self, role: LeafRole) -> tuple[Use, ...]:
        if role == "admin":
            return ("clientAuth",)
        # A gateway that is asked for no certificate needs none.
        serves_only = role == "server" and self._spec.tls.client_auth == "none"
        return ("serverAuth",) if serves_only else ("serverAuth", "clientAuth")


def _summaries(links: tuple[Link, ...]) -> tuple[Certificate, ...]:
    return tuple(link.summary for link in links)


def _address_faults(member: Member, role: LeafRole, leaf: Link) -> Iterator[Fault]:
    address = (member.client_address if role == "server" else None) or member.address
    wanted = pki.general_name(address)
    # An IP address that was entered as a DNS name covers nothing.
    if isinstance(wanted, x509.IPAddress):
        kind, tag, covering = "IP", IP, {str(wanted.value)}
    else:
        host = address.lower().removesuffix(".")
        kind, tag, covering = "DNS", DNS, {host, f"*.{host.partition('.')[2]}"}
    if role != "admin" and covering.isdisjoint(name_text(name).lower() for name in leaf.names if name.tag == tag):
        yield Fault(
            f"does not name {address}", f"Reissue it with {kind}:{address} among its subject alternative names."
        )


class OwnFiles:
    """A run reads the files once, and judges them by the hosts' clocks."""

    def __init__(self, agents: Agents) -> None:
        self.texts: dict[tuple[str, LeafRole], str] = {}
        self._summary: ExternalCertificates | None = None

    def amend(self, s: Situation, must_be_sound: bool = False) -> Situation:
        if self._summary is None and s.spec.tls.external:
            own = OwnCertificates(s.spec, s.spec.tls.external, s.observation.clocks)
            if must_be_sound:
                own.check()
            self._summary, self.texts = own.summary, own.texts
        return s.amended(s.observation, replace(s.request, external=self._summary))
