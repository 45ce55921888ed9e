"""Certificates, as records store them and as planning compares them."""

from typing import Literal, Optional

from etcdward.protocol.limits import Moment
from etcdward.protocol.values import Struct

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
        """A third of its life is left, or less."""
        return self.not_after - now <= (self.not_after - self.not_before) / 3


class Leaf(Struct, frozen=True):
    """A member's certificate, with the fingerprints of the known CAs that signed it or a link of its chain."""

    certificate: Certificate
    signed_by: frozenset[str]
    # The CA that signed the leaf itself, where that is a known one.
    issuer: Optional[str] = None
    # The fingerprints of the certificates that are sent along with it.
    intermediates: tuple[str, ...] = ()
    for_clients: bool = True
