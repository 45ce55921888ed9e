"""Certificates, as records store them and as planning compares them."""

from collections.abc import Iterable
from typing import Annotated, Literal, Optional

from etcdward.protocol.lifetimes import backdating, renewal_time
from etcdward.protocol.limits import Moment, Name, Printable
from etcdward.protocol.values import Meta, Struct

LeafRole = Literal["server", "peer", "admin", "client", "peer-client"]
# Every member has these. It has one of the others only to dial with, in place of the certificate that it serves with.
USUAL_ROLES: tuple[LeafRole, ...] = ("server", "peer", "admin")
DIALS_FOR: dict[LeafRole, LeafRole] = {"server": "client", "peer": "peer-client"}


class CertificateFile(Struct, frozen=True):
    """The paths on a host of a certificate and its key, which may be one file."""

    role: LeafRole
    cert: str
    key: str


class HostFile(Struct, frozen=True):
    """A file of certificates that another program keeps. The key that goes with it is judged on the host."""

    text: str = ""
    problem: Optional[str] = None
    key_problem: Optional[str] = None
    # It, or its key, if the service user may not read that.
    closed: Optional[str] = None


class Certificate(Struct, frozen=True, cache_hash=True):
    """One certificate. `fingerprint` is the SHA-256 of its DER form; `sans` are lower case, IPs in short form."""

    pem: str
    fingerprint: str
    common_name: Optional[str]
    sans: tuple[str, ...]
    not_before: Moment
    not_after: Moment

    def due(self, now: float) -> bool:
        return now >= renewal_time(self.not_before, self.not_after)

    def overdue(self, now: float) -> bool:
        """Half of the time for its renewal has passed too."""
        return now >= (renewal_time(self.not_before, self.not_after) + self.not_after) / 2

    def outlasts(self, seconds: float) -> bool:
        """Whether it was made for a longer life than that."""
        return self.not_after - self.not_before > seconds + backdating(seconds) + 2


class Leaf(Struct, frozen=True):
    """A member's certificate, with the fingerprints of the known CAs that signed it or a link of its chain."""

    certificate: Certificate
    signed_by: frozenset[str]
    # The CA that signed the leaf itself, where that is a known one.
    issuer: Optional[str] = None
    # The fingerprints of the certificates that are sent along with it.
    intermediates: tuple[str, ...] = ()
    for_clients: bool = True


class Issued(Struct, frozen=True):
    """A certificate that was given to a client, or by `env` to an operator. `serial` is in hexadecimal."""

    name: Name
    role: Literal["issued", "env"]
    serial: Annotated[str, Meta(pattern=r"^[0-9a-f]{1,40}\Z")]
    common_name: Optional[Name]
    fingerprint: Name
    not_before: Moment
    not_after: Moment
    author: Printable


class IssuedFile(Struct, frozen=True):
    certificates: tuple[Issued, ...] = ()
    format: Literal[1] = 1


def still_listed(certificates: Iterable[Issued], now: float) -> tuple[Issued, ...]:
    """Oldest first. A client's stays for a month after it has expired, to explain why that client is shut out."""
    kept = {c.serial: c for c in certificates if now < c.not_after + (30 * 86400 if c.role == "issued" else 0)}
    return tuple(sorted(kept.values(), key=lambda each: (each.not_before, each.serial)))
