"""The steps that make a CA, move its key and replace certificates."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from etcdward.core.certificate import CA_SECONDS
from etcdward.core.cluster.situation import Situation
from etcdward.core.predicted_hosts import PredictedHosts
from etcdward.core.record import Authority, Record
from etcdward.core.service import host
from etcdward.core.step import Step
from etcdward.protocol.certificates import Certificate, Leaf, LeafRole
from etcdward.spec.layout import layout_of


class LeafOrder(Struct, frozen=True):
    role: LeafRole
    common_name: str
    sans: tuple[str, ...] = ()


NEW_CA = "(the new CA)\n"


class CreateAuthority(Step, frozen=True):
    """Make a CA, and store it with `record` on one host; the other hosts then copy from that one."""

    record: Record
    replaces: Authority | None = None
    still_trusted: tuple[Certificate, ...] = ()

    def describe(self) -> str:
        return "create a new CA, to be trusted beside the old" if self.replaces else "create the cluster's CA"

    def predict(self, hosts: PredictedHosts) -> None:
        now, cluster = hosts.s.hosts_time, self.record.cluster
        signer = Certificate(NEW_CA, "new", None, (), now, now + CA_SECONDS)
        authority = self.succeeded_by(signer)
        cluster = replace(cluster, authority=authority, serial=cluster.serial + 1)
        hosts.set(self.host, record=replace(self.record, cluster=cluster))
        if not hosts.s.spec.tls.ca_key:
            hosts.write(self.host, host.ca_key_file(hosts.member(self.host), signer))

    def succeeded_by(self, signer: Certificate) -> Authority:
        """What was revoked stays so, since the old CA is still trusted."""
        old = self.replaces
        return (
            replace(old, signer=signer, retiring=(old.signer,), bridge=None)
            if old
            else Authority(signer, self.still_trusted)
        )


class RevokeCertificates(Step, frozen=True):
    """Add them to the CA's list, in the record of one host; the other hosts then copy from that one."""

    record: Record
    authority: Authority
    serials: tuple[str, ...]
    name: str

    def describe(self) -> str:
        return f"revoke the certificate{'s' * (len(self.serials) > 1)} of {self.name}: {', '.join(self.serials)}"

    def recorded(self, revocation_list: str, now: float) -> Record:
        revoked, cluster = (*self.authority.revoked, *self.serials), self.record.cluster
        authority = replace(self.authority, revoked=revoked, revocation_list=revocation_list)
        return replace(
            self.record, cluster=replace(cluster, authority=authority, serial=cluster.serial + 1, written=now)
        )

    def predict(self, hosts: PredictedHosts) -> None:
        hosts.set(self.host, record=self.recorded("(the new list)", hosts.s.observation.now))


class CopyAuthorityKey(Step, frozen=True):
    authority: Authority

    def describe(self) -> str:
        return "store the CA's key, for root alone"

    def predict(self, hosts: PredictedHosts) -> None:
        hosts.write(self.host, host.ca_key_file(hosts.member(self.host), self.authority.signer))


class WithdrawAuthorityKey(Step, frozen=True):
    """The spec keeps the key elsewhere. The host's copy goes only once that one is proved to be the same key."""

    authority: Authority

    def describe(self) -> str:
        return "take the CA's key off the host"

    def predict(self, hosts: PredictedHosts) -> None:
        hosts.remove(self.host, layout_of(hosts.member(self.host)).ca_key(self.authority.signer.fingerprint))


class IssueCertificates(Step, frozen=True):
    orders: tuple[LeafOrder, ...]
    authority: Authority
    reason: str
    # The member works with the old ones, so the new ones must pass fresh handshakes or be taken back.
    prove: bool = False

    heals = True

    def describe(self) -> str:
        return f"issue certificates: {', '.join(order.role for order in self.orders)} ({self.reason})"

    def predict(self, hosts: PredictedHosts) -> None:
        issuer, now = self.authority.signer.fingerprint, hosts.s.hosts_time
        for order in self.orders:
            certificate = Certificate("", "new", order.common_name, order.sans, now, now + hosts.s.spec.tls.seconds)
            _install(hosts, self.host, order.role, Leaf(certificate, frozenset([issuer]), issuer))

    def lockouts(self, s: Situation) -> Iterator[str]:
        old = s.facts[self.host].leaves.get("server")
        for order in self.orders:
            if old and order.role == "server":
                yield from _of_names(self.host, old, order.sans)


class InstallCertificates(Step, frozen=True):
    roles: tuple[LeafRole, ...]
    prove: bool = False

    heals = True

    def describe(self) -> str:
        return f"install your certificates: {', '.join(self.roles)}"

    def predict(self, hosts: PredictedHosts) -> None:
        assert hosts.s.request.external
        for role in self.roles:
            _install(hosts, self.host, role, hosts.s.request.external.leaves[self.host][role])

    def lockouts(self, s: Situation) -> Iterator[str]:
        old = s.trust.leaves(self.host).get("server")
        if old and s.request.external and "server" in self.roles:
            new = s.request.external.leaves[self.host]["server"]
            yield from _of_names(self.host, old, new.certificate.sans)
            if old.signed_by and old.signed_by.isdisjoint(new.signed_by):
                yield "Clients that trust only the old CA will refuse the members' new certificates."


def _of_names(key: str, old: Leaf, names: tuple[str, ...]) -> Iterator[str]:
    if dropped := [name for name in old.certificate.sans if name not in names]:
        yield f"Clients that reach {key} as {' or '.join(dropped)} will refuse its new certificate, which lacks that."


def _install(hosts: PredictedHosts, key: str, role: LeafRole, leaf: Leaf) -> None:
    hosts.write(key, host.leaf_file(hosts.member(key), role))
    hosts.set(key, leaves={**hosts.facts[key].leaves, role: leaf})
