"""The user's own certificates, read and judged as etcd would before any of them reaches a host."""

from collections.abc import Iterator, Mapping

from cryptography import x509
from msgspec.structs import replace

from etcdward.core.cluster.situation import Situation
from etcdward.core.cluster.trust import PORT_OF
from etcdward.core.hosts.agents import Agents
from etcdward.core.request import ExternalCertificates
from etcdward.core.x509 import chain, pki
from etcdward.core.x509.chain import Fault, Use
from etcdward.core.x509.link import DNS, IP, Link, name_text
from etcdward.errors import Problem, SpecError
from etcdward.features.tls import certificate_files
from etcdward.features.tls.certificate_files import AbsentFileError, UnusableFileError
from etcdward.protocol.certificates import DIALS_FOR, Certificate, CertificateFile, HostFile, Leaf, LeafRole
from etcdward.spec.layout import leaf_files
from etcdward.spec.model import PREFIX_OF, ExternalFiles, Member, Spec

_ON_THE_HOST = "Correct the path, or have the program that keeps the file write it again."


class OwnCertificates:
    """`problems` lists all that is wrong; `texts` holds each member's certificate and key, by name and role.

    `clocks` is the time on each host, by its name. Every one of them must accept every chain. Files that are on the
    hosts are judged only for the members in `host_files`.
    """

    def __init__(
        self, spec: Spec, clocks: Mapping[str, float], host_files: Mapping[str, Mapping[str, HostFile]] | None = None
    ) -> None:
        self._spec, self._clocks, self._host_files = spec, clocks, host_files or {}
        self.problems: list[Problem] = []
        # Those of `problems` that are only that this machine lacks a file.
        self.absent: list[Problem] = []
        self.texts: dict[tuple[str, LeafRole], str] = {}
        self._faults: dict[str, dict[str, None]] = {}
        files = {name: each for name, each in spec.tls.files if not spec.tls.on_hosts or name in self._host_files}
        trust = {"client": self._cas(files, "ca"), "peer": self._cas(files, "peer_ca")}
        leaves: dict[str, dict[str, Leaf]] = {member.name: {} for member in spec.members}
        for member in (member for member in spec.members if member.name in files):
            for file in files[member.name].leaves:
                if leaf := self._leaf(member, file, trust[PORT_OF[file.role]]):
                    leaves[member.name][file.role] = leaf
        messages = tuple(dict.fromkeys(problem.message for problem in self.problems))
        faults = {name: tuple(causes) for name, causes in self._faults.items()}
        self.summary = ExternalCertificates(
            _summaries(trust["client"]), _summaries(trust["peer"]), leaves, messages, faults
        )

    def check(self, but_for_absent_files: bool = False) -> None:
        problems = [problem for problem in self.problems if not (but_for_absent_files and problem in self.absent)]
        if problems:
            distinct = {problem.message: problem for problem in reversed(problems)}
            raise SpecError(self._spec.path, list(reversed(distinct.values())))

    def _report(self, name: str, key: str, fault: Fault, absent: bool = False) -> None:
        cause, remedy = fault
        if self._spec.tls.on_hosts:
            self._faults.setdefault(name, {})[cause] = None
            cause = f"on {name}, {cause}"
        self.problems.append(Problem(f"tls.{key}", cause, remedy))
        self.absent += self.problems[-1:] if absent else []

    def _cas(self, files: Mapping[str, ExternalFiles], key: str) -> tuple[Link, ...]:
        """All members trust the same, so a CA counts as soon as one host has it."""
        readers = {(name if self._spec.tls.on_hosts else "", getattr(each, key)): None for name, each in files.items()}
        return tuple({link.summary: link for name, path in readers for link in self._links(name, key, path)}.values())

    def _links(self, name: str, key: str, path: str) -> tuple[Link, ...]:
        try:
            if not self._spec.tls.on_hosts:
                return certificate_files.read_links(path)
            seen = self._host_files[name][path]
            if seen.problem:
                raise UnusableFileError(seen.problem, _ON_THE_HOST)
            return certificate_files.links_in(path, seen.text)
        except UnusableFileError as error:
            self._report(name, key, error.fault, isinstance(error, AbsentFileError))
            return ()

    def _key_fits(self, name: str, file: CertificateFile, links: tuple[Link, ...]) -> bool:
        """Also true for one that this machine lacks, so that its certificate is still compared."""
        try:
            if self._spec.tls.on_hosts:
                if problem := self._host_files[name][file.cert].key_problem:
                    raise UnusableFileError(problem, _ON_THE_HOST)
            elif key := certificate_files.read_key(file.key, links, file.cert):
                self.texts[name, file.role] = "".join(link.summary.pem for link in links) + pki.key_text(key)
        except UnusableFileError as error:
            self._report(name, f"{PREFIX_OF[file.role]}key", error.fault, isinstance(error, AbsentFileError))
            return isinstance(error, AbsentFileError)
        return True

    def _leaf(self, member: Member, file: CertificateFile, trust: tuple[Link, ...]) -> Leaf | None:
        name, key = member.name, f"{PREFIX_OF[file.role]}cert"
        links = self._links(name, key, file.cert)
        # No key file can make up for these, so they come before its faults.
        if unsendable := next(chain.handshake_faults(links), None):
            self._report(name, key, unsendable.of_file(file.cert))
            return None
        leaf = pki.read_leaf("".join(link.summary.pem for link in links), frozenset(_summaries(trust)))
        if not self._key_fits(name, file, links) or leaf is None or not trust:
            return None
        uses = self._uses(member, file.role)
        verdict = chain.judge(links, trust, uses, self._clocks)
        for fault in (*verdict.faults, *_address_faults(member, file.role, links[0])):
            cause, remedy = fault.of_file(file.cert)
            if len(uses) > 1 and not leaf.for_clients and fault in verdict.faults:
                remedy += f" Or name a client certificate beside it in tls.{PREFIX_OF[DIALS_FOR[file.role]]}cert."
            self._report(name, key, Fault(cause, remedy))
        # It is installed once every member trusts one of these, so a CA whose chain etcd would refuse must not count.
        return replace(leaf, signed_by=verdict.accepted_by or leaf.signed_by)

    def _uses(self, member: Member, role: LeafRole) -> tuple[Use, ...]:
        if role not in DIALS_FOR:
            return ("clientAuth",)
        # A gateway that is asked for no certificate needs none.
        serves_only = DIALS_FOR[role] in leaf_files(member) or (
            role == "server" and self._spec.tls.client_auth == "none"
        )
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
    if role in DIALS_FOR and covering.isdisjoint(name_text(name).lower() for name in leaf.names if name.tag == tag):
        yield Fault(
            f"does not name {address}", f"Reissue it with {kind}:{address} among its subject alternative names."
        )


class OwnFiles:
    """A run reads the files once, and judges them by the hosts' clocks."""

    def __init__(self, agents: Agents) -> None:
        self.texts: dict[tuple[str, LeafRole], str] = {}
        self._summary: ExternalCertificates | None = None

    def amend(self, s: Situation, must_be_sound: bool = False, not_compared: dict[str, str] | None = None) -> Situation:
        """With `not_compared` to note it in, what the members have stands in for files that this machine lacks."""
        if self._summary is None and s.spec.tls.external:
            host_files = {member.name: facts.host_files for member, facts in s.present}
            own = OwnCertificates(s.spec, s.observation.clocks, host_files)
            self._summary, self.texts = own.summary, own.texts
            stand_in = _with_installed(own.summary, s) if own.absent and not_compared is not None else None
            if must_be_sound:
                own.check(but_for_absent_files=stand_in is not None)
            if stand_in and not_compared is not None:
                causes = dict.fromkeys(problem.message for problem in own.absent)
                more = f", and {len(causes) - 1} more" if len(causes) > 1 else ""
                not_compared["the certificate files that this machine lacks"] = next(iter(causes)) + more
                self._summary = stand_in
        return s.amended(s.observation, replace(s.request, external=self._summary))


def _with_installed(summary: ExternalCertificates, s: Situation) -> ExternalCertificates | None:
    """None if a member has yet to get a certificate that only the absent file could tell of."""
    leaves = {member.name: facts.leaves_of(member) | summary.leaves[member.name] for member, facts in s.present}
    if any(leaves[member.name].keys() != leaf_files(member).keys() for member, _ in s.present):
        return None
    return replace(summary, leaves=summary.leaves | leaves, problems=())
