"""What planning needs to know about certificates."""

from etcdward.protocol.site import COMMON_NAMES

PEER_NAME = COMMON_NAMES["peer"]
CA_SECONDS = 3653 * 86400
# The hosts' clocks are not read at one instant.
LEAST_SKEW_SECONDS = 30
