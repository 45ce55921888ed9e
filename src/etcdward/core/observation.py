"""What was seen on the hosts. None always means unknown or, where a field says so, absent."""

from msgspec import Struct

from etcdward.core.record import Probation, Record
from etcdward.protocol.auth import Grant
from etcdward.protocol.certificates import USUAL_ROLES, Certificate, Leaf
from etcdward.protocol.facts import KeyHash, Report, Trouble
from etcdward.spec.layout import layout_of, leaf_files
from etcdward.spec.model import Member

# The key in `Facts.bundles` of the CAs that an old service trusts.
OLD_SERVICE_BUNDLE = "incumbent.crt"


def lasting(args: tuple[str, ...]) -> list[str]:
    """Less those that only a first start has."""
    return [arg for arg in args if not arg.startswith(("--initial-cluster", "--initial-advertise-", "--wal-dir"))]


class Facts(Report, frozen=True):
    """A host's report, with what is read from its texts on the operator's side. What is damaged is left out."""

    record: Record | None = None
    probation: Probation | None = None
    leaves: dict[str, Leaf] = {}
    # Those that another program keeps, by path.
    host_leaves: dict[str, Leaf] = {}
    bundles: dict[str, tuple[Certificate, ...]] = {}

    def leaves_of(self, member: Member) -> dict[str, Leaf]:
        """By role: those that are there, and whole, in the files that `member` reads."""
        if not member.certificate_files:
            return {role: leaf for role, leaf in self.leaves.items() if role in USUAL_ROLES}
        own = layout_of(member).leaf
        found = {
            role: self.leaves.get(role) if file.cert == own(role) else self.host_leaves.get(file.cert)
            for role, file in leaf_files(member).items()
        }
        return {role: leaf for role, leaf in found.items() if leaf}


class Host(Struct, frozen=True):
    member: Member
    facts: Facts | None = None
    trouble: Trouble | None = None
    locked: bool = False
    # It answered earlier in this run, so it is not one that is gone for good.
    lost_midway: bool = False


class AuthState(Struct, frozen=True):
    enabled: bool = False
    # Whose password makes us an administrator: "" if none is needed, None if there is no way in.
    login: str | None = ""
    # The hosts whose copy of etcdward's password is known to be the one that etcd has.
    holders: frozenset[str] = frozenset()
    # Of those that the spec names or etcdward needs, the ones that exist.
    users: dict[str, frozenset[str]] = {}
    roles: dict[str, frozenset[Grant]] = {}
    # Users that could not log in with the spec's password. While auth is off, etcd checks none.
    turned_away: frozenset[str] = frozenset()


class Observation(Struct, frozen=True):
    """`hosts` is keyed by member name; a host that a member has left is under `former_key`."""

    now: float
    hosts: dict[str, Host]
    auth: AuthState | None = None
    # By host, and only while a corruption alarm stands.
    hashes: dict[str, KeyHash] = {}

    @property
    def clocks(self) -> dict[str, float]:
        found = {key: host.facts.machine.clock for key, host in self.hosts.items() if host.facts}
        return {key: clock for key, clock in found.items() if clock is not None}


def former_key(member: Member) -> str:
    return f"{member.name}@{member.address}"
