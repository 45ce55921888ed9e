"""How long certificates last, and when they are renewed. The hosts and the operator must agree on this."""

LEAF_SECONDS = 1096 * 86400


def backdating(seconds: float) -> float:
    """A host whose clock is behind must not find a new certificate to be from the future."""
    return min(86400, seconds / 10)


def renewal_time(not_before: float, not_after: float) -> float:
    """When a third of its life is left."""
    return not_after - (not_after - not_before) / 3
