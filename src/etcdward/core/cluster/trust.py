"""Which CAs members must trust, and how far they have come.

No phase is stored. A CA stays trusted while any installed certificate needs it, and a certificate is installed only
once every member trusts its CA; so each change of CA passes through the same safe order by itself.
"""

from functools import cached_property
from typing import Literal

from msgspec.structs import replace

from etcdward.core.certificate import PEER_NAME
from etcdward.core.cluster.observed import Observed
from etcdward.core.cluster.running import running_config
from etcdward.core.observation import Facts
from etcdward.core.record import RunConfig
from etcdward.core.service.flags import TlsStage, with_revocations
from etcdward.core.service.host import bundle_name, revocation_name
from etcdward.protocol.certificates import DIALS_FOR, Certificate, Leaf, LeafRole
from etcdward.spec.layout import leaf_files
from etcdward.spec.model import Member

Port = Literal["client", "peer"]
PORT_OF: dict[LeafRole, Port] = {
    "server": "client",
    "admin": "client",
    "peer": "peer",
    "client": "client",
    "peer-client": "peer",
}
_BUNDLE_FLAG = {"client": "trusted-ca-file", "peer": "peer-trusted-ca-file"}


class Trust:
    def __init__(self, situation: Observed) -> None:
        self._s = situation
        self.authority = situation.cluster.authority if situation.cluster else None

    def _declared(self, port: Port) -> tuple[Certificate, ...]:
        external = self._s.request.external
        if external:
            # A colleague may lack the files. What the members have then stands in for them.
            own = external.client_trust if port == "client" else external.peer_trust
            return own or self.trusted_now(port) or self.trusted_now("peer")
        if self._s.spec.tls.mode == "auto" and self.authority:
            return (self.authority.signer, *self.authority.retiring)
        return ()

    @cached_property
    def _member_hosts(self) -> list[str]:
        s = self._s
        return [
            key for key in s.facts if s.peer_on(key) and s.facts[key].data.state != "absent" and key not in s.replaced
        ]

    @cached_property
    def wanted(self) -> dict[Port, tuple[Certificate, ...]]:
        return {"client": self._wanted("client"), "peer": self._wanted("peer")}

    def _wanted(self, port: Port) -> tuple[Certificate, ...]:
        wanted = {ca.fingerprint: ca for ca in self._declared(port)}
        declared = set(wanted)
        for facts, role, leaf in self._presented if wanted else ():
            if PORT_OF[role] == port and not leaf.signed_by & declared:
                known = (ca for bundle in facts.bundles.values() for ca in bundle if not self._retired(port, ca))
                wanted.update({ca.fingerprint: ca for ca in known if ca.fingerprint in leaf.signed_by})
        return tuple(wanted[fingerprint] for fingerprint in sorted(wanted))

    @cached_property
    def _presented(self) -> list[tuple[Facts, LeafRole, Leaf]]:
        """Every certificate that a member shows, or would after a crash and `start`."""
        s = self._s
        readers = {(key, self.reader(key)) for key in self._member_hosts} | {(k, c.member) for k, c in self._configs}
        held = [(s.facts[key], s.facts[key].leaves_of(member)) for key, member in readers]
        return [(facts, role, leaves[role]) for facts, leaves in held for role in PORT_OF if role in leaves]

    def reader(self, key: str) -> Member:
        """The member, with the certificate files that it reads now or, if none yet, is about to."""
        using = (config.member for each, config in self._configs if each == key and config.flag("cert-file"))
        return next(using, self._s.hosts[key].member)

    def leaves(self, key: str) -> dict[str, Leaf]:
        return self._s.facts[key].leaves_of(self.reader(key))

    def with_usable_files(self, member: Member) -> Member:
        """Invariant: a member moves to other certificate files only once every member would accept all of them."""
        present = self.reader(member.name).certificate_files
        if present == member.certificate_files:
            return member
        files, leaves = leaf_files(member), self._s.facts[member.name].leaves_of(member)

        def would_do(role: LeafRole) -> bool:
            leaf = leaves.get(role)
            never_dials = role == "server" and self._s.spec.tls.client_auth == "none"
            can_dial = leaf and (leaf.for_clients or DIALS_FOR.get(role) in files or never_dials)
            return bool(
                leaf and can_dial and self.accepted_everywhere(role, leaf.signed_by, leaf.certificate.common_name)
            )

        return member if all(map(would_do, files)) else replace(member, certificate_files=present)

    def _retired(self, port: Port, ca: Certificate) -> bool:
        """Invariant: a CA that a member has stopped trusting is never put back for the sake of a host that lags."""
        return any(ca not in bundle for bundle in self._up_to_date(port))

    def _up_to_date(self, port: Port) -> list[tuple[Certificate, ...]]:
        """What each configuration trusts, of those that trust a CA that is declared."""
        bundles = (self.bundle(config, port) for _, config in self._configs)
        return [bundle for bundle in bundles if not set(bundle).isdisjoint(self._declared(port))]

    @cached_property
    def lags(self) -> bool:
        """A member trusts none of the CAs that are declared, and others do."""
        return 0 < len(self._up_to_date("peer")) < len(self._configs)

    def trusted_now(self, port: Port) -> tuple[Certificate, ...]:
        found = (ca for _, config in self._configs for ca in self.bundle(config, port))
        return tuple({ca.fingerprint: ca for ca in found}.values())

    @cached_property
    def _configs(self) -> list[tuple[str, RunConfig]]:
        """Every way that a member is running, or would run after a crash and `start`."""
        s = self._s
        return [
            (key, config) for key in self._member_hosts for config in (running_config(s, key), s.good(key)) if config
        ]

    def bundle(self, config: RunConfig, port: Port) -> tuple[Certificate, ...]:
        return self._intact_bundles.get((config.flag(_BUNDLE_FLAG[port]) or "").rpartition("/")[2], ())

    @cached_property
    def _intact_bundles(self) -> dict[str, tuple[Certificate, ...]]:
        """By name, which says what is in it: a member whose own copy is damaged has read the same as the others."""
        return {bundle_name(bundle): bundle for facts in self._s.facts.values() for bundle in facts.bundles.values()}

    @cached_property
    def _all_seen(self) -> bool:
        return all(self._s.host_of(peer) in self._s.facts for peer in self._s.peers if peer.joined)

    def accepted_everywhere(self, role: LeafRole, signed_by: frozenset[str], common_name: str | None) -> bool:
        return self._all_seen and self.accepted_by_the_seen(role, signed_by, common_name)

    def accepted_by_the_seen(self, role: LeafRole, signed_by: frozenset[str], common_name: str | None) -> bool:
        port = PORT_OF[role]
        return all(
            any(ca.fingerprint in signed_by for ca in self.bundle(config, port))
            and (port != "peer" or config.flag("peer-cert-allowed-cn") in (None, common_name))
            for _, config in self._configs
            if config.flag(_BUNDLE_FLAG[port])
        )

    def is_outdated(self, role: LeafRole, leaf: Leaf) -> bool:
        """Its CA was retired, and no member that knows of that accepts it."""
        bundles = self._up_to_date(PORT_OF[role])
        return bool(bundles) and not any(ca.fingerprint in leaf.signed_by for bundle in bundles for ca in bundle)

    def may_install(self, role: LeafRole, old: Leaf | None, signed_by: frozenset[str], name: str | None) -> bool:
        """A new certificate must never be one that a member would refuse, unless the old one is no better."""
        if old is None or old.certificate.not_after <= self._s.hosts_time:
            return True
        same_standing = bool(old.signed_by & signed_by) and old.issuer in signed_by
        if same_standing and old.certificate.common_name == name:
            return True
        if self.is_outdated(role, old):
            return all(any(ca.fingerprint in signed_by for ca in held) for held in self._up_to_date(PORT_OF[role]))
        # What a member accepts is known only from a configuration of ours.
        return not self._s.old_services and self.accepted_everywhere(role, signed_by, name)

    @cached_property
    def peer_scheme(self) -> str:
        """A peer URL can turn to https only once every member has a certificate to dial it with."""
        s = self._s
        if s.spec.tls.mode == "off":
            return "http"
        urls = [peer.peer_url for peer in s.peers] + [config.peer_url for _, config in self._configs]
        if s.unfounded or any(url.startswith("https") for url in urls):
            return "https"
        ready = s.witness and self._all_seen and all(config.flag("peer-cert-file") for _, config in self._configs)
        return "https" if ready and all(map(s.good, self._member_hosts)) else "http"

    @cached_property
    def _others_may_dial(self) -> bool:
        """A member that is yet to be taken over has its old certificate, even while its host is out of reach.

        So has one whose old service comes back. It gets in as it did before the takeover, until that CA is retired.
        """
        s = self._s
        if s.cluster and any(ca.fingerprint == s.cluster.adopted_ca for ca in self.wanted["peer"]):
            return True
        restricted = any(config.flag("peer-cert-allowed-cn") for _, config in self._configs)
        return bool(s.old_services) or (s.spec.adopt is not None and not self._all_seen and not restricted)

    @cached_property
    def stage(self) -> TlsStage:
        if not self.wanted["client"]:
            return TlsStage()
        ours = all(
            leaf.certificate.common_name == PEER_NAME for _, role, leaf in self._presented if PORT_OF[role] == "peer"
        )
        return TlsStage(
            bundle_name(self.wanted["client"]),
            bundle_name(self.wanted["peer"]),
            self.peer_scheme,
            restrict_peers=self._s.spec.tls.mode == "auto" and ours and not self._others_may_dial,
            client_auth=self._s.spec.tls.client_auth,
            revocations=revocation_name(self.authority),
        )

    def enforcing(self, config: RunConfig) -> RunConfig:
        """Invariant: a member that was away is never started without the revocations that it missed."""
        return with_revocations(config, revocation_name(self.authority))
