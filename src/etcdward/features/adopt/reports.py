"""What `adopt` finds of an etcd that something else set up, and what it makes of that."""

from msgspec import Struct


class Adoption(Struct, frozen=True):
    """The result of `adopt`: the spec that it wrote, the cluster that it found, and what you must fix first."""

    spec: str
    cluster_id: str
    version: str
    members: tuple[str, ...]
    # Copies of the cluster's certificates and keys, made beside the spec.
    files: tuple[str, ...]
    not_carried_over: tuple[str, ...]
    # What must be put right before `apply` can take the cluster over.
    obstacles: tuple[str, ...]
    warnings: tuple[str, ...]
