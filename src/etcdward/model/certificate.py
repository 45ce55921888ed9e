"""What planning needs to know about certificates."""

from typing import Literal

from msgspec import Struct

from etcdward.model.times import Moment

LeafRole = Literal["server", "peer", "admin"]

# Only certificates with this common name open the peer port.
PEER_NAME = "etcdward-peer"
CA_SECONDS = 3653 * 86400
LEAF_SECONDS = 1096 * 86400
# No certificate is issued while a host's clock is this far from the others'. New ones are valid from a day before.
MOST_SKEW_SECONDS = 12 * 3600


class Certificate(Struct, frozen=True, cache_hash=True):
    """One certificate. `fingerprint` is the SHA-256 of its DER form; `sans` are lower case, IPs in short form."""

    pem: str
    fingerprint: str
    common_name: str | None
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
    issuer: str | None = None
    # The fingerprints of the certificates that are sent along with it.
    intermediates: tuple[str, ...] = ()


class LeafOrder(Struct, frozen=True):
    role: LeafRole
    common_name: str
    sans: tuple[str, ...] = ()
