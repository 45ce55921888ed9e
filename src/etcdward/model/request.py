"""What the operator asked for, beyond the spec."""

from typing import Literal

from msgspec import Struct

from etcdward.model.certificate import Certificate, Leaf

# Long enough for an election and a snapshot transfer on a slow disk; short enough to wait for at 3 a.m.
DEFAULT_TIMEOUT = 60.0


class ExternalCertificates(Struct, frozen=True):
    """The user's own certificates, once checked. `leaves` is keyed by member name, then role."""

    client_trust: tuple[Certificate, ...]
    peer_trust: tuple[Certificate, ...]
    leaves: dict[str, dict[str, Leaf]]


class Request(Struct, frozen=True):
    create: bool = False
    remove: frozenset[str] = frozenset()
    replace: frozenset[str] = frozenset()
    allow_downtime: bool = False
    allow_downgrade: bool = False
    timeout: float = DEFAULT_TIMEOUT
    # The members that stop, start or restart act on.
    targets: tuple[str, ...] = ()
    renew: bool = False
    rotate: Literal["begin", "finish"] | None = None
    delete_data: bool = False
    # The engine fills in the rest, so that planning needs no randomness or I/O.
    token: str = ""
    author: str = ""
    external: ExternalCertificates | None = None
