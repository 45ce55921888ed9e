"""What planning needs to know about certificates."""

# Only certificates with this common name open the peer port.
PEER_NAME = "etcdward-peer"
CA_SECONDS = 3653 * 86400
LEAF_SECONDS = 1096 * 86400
# No certificate is issued while a host's clock is this far from the others'. New ones are valid from a day before.
MOST_SKEW_SECONDS = 12 * 3600
