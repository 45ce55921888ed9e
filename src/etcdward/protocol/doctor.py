"""What `doctor` measures on a host, beyond an observation."""

from typing import Optional

from etcdward.protocol.certificates import Certificate, Leaf
from etcdward.protocol.facts import KeyHash
from etcdward.protocol.values import Struct


class Timings(Struct, frozen=True):
    """How long some syncs took. `slower` gives, for rising bounds in seconds, how many took longer."""

    count: int = 0
    seconds: float = 0
    slower: tuple[tuple[float, int], ...] = ()

    def over(self, seconds: float) -> int:
        """How many are known to have taken longer."""
        return next((count for bound, count in self.slower if bound >= seconds), 0)

    def since(self, earlier: "Timings") -> "Timings":
        slower = tuple((bound, count - earlier.over(bound)) for bound, count in self.slower)
        return Timings(self.count - earlier.count, self.seconds - earlier.seconds, slower)


class Counters(Struct, frozen=True):
    """etcd's own, from the start of its process. `at` is the host's monotonic clock."""

    at: float = 0
    uptime: float = 0
    revision: int = 0
    compacted: int = 0
    compactions: int = 0
    leader_changes: int = 0
    defragmenting: bool = False
    fsync: Timings = Timings()
    commit: Timings = Timings()


class Probe(Struct, frozen=True):
    """The seconds that each sync of a temporary file took. `unfinished` if another was still under way at the end."""

    folder: str
    samples: tuple[float, ...] = ()
    unfinished: bool = False
    problem: Optional[str] = None


class Trip(Struct, frozen=True):
    seconds: Optional[float] = None
    problem: Optional[str] = None


class Elections(Struct, frozen=True):
    terms: tuple[int, ...] = ()
    handovers: tuple[int, ...] = ()


class TlsFiles(Struct, frozen=True):
    """One port's. `leaf` and `cas` are read from the two texts on the operator's side."""

    path: str
    chain: str = ""
    trusted: str = ""
    problem: Optional[str] = None
    leaf: Optional[Leaf] = None
    cas: tuple[Certificate, ...] = ()


class Examination(Struct, frozen=True):
    """One host's. None means unknown."""

    # The counters at the start and end of the look, and whether etcd waited for one sync all that time.
    first: Optional[Counters] = None
    last: Optional[Counters] = None
    stuck: bool = False
    probe: Optional[Probe] = None
    trips: dict[str, Trip] = {}
    elections: Optional[Elections] = None
    tls: dict[str, TlsFiles] = {}
    auth_enabled: Optional[bool] = None
    monit_running: Optional[bool] = None
    # The least and the most that its clock can be ahead of the operator's.
    clock: Optional[tuple[float, float]] = None
    hash: Optional[KeyHash] = None
