"""What planning needs to know about certificates."""

from msgspec import Struct

from etcdward.protocol.certificates import LeafRole

# Only certificates with this common name open the peer port.
PEER_NAME = "etcdward-peer"
CA_SECONDS = 3653 * 86400
LEAF_SECONDS = 1096 * 86400
# No certificate is issued while a host's clock is this far from the others'. New ones are valid from a day before.
MOST_SKEW_SECONDS = 12 * 3600


class LeafOrder(Struct, frozen=True):
    role: LeafRole
    common_name: str
    sans: tuple[str, ...] = ()
