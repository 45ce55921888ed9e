"""Small files that a host keeps, and the parts of its record that the agent reads. See docs/formats.md."""

from typing import Annotated, Literal, Optional

from etcdward.protocol.certificates import Certificate, CertificateFile
from etcdward.protocol.limits import AbsolutePath, Count, Moment, Name, Seconds
from etcdward.protocol.site import Service
from etcdward.protocol.values import Meta, Struct

# A host that was left behind may go on writing its own record, which must never outrank the next generation's.
SERIALS_A_GENERATION = 1_000_000


def generation_of(serial: int, adopted_at: float) -> int:
    """It rises, to the time of day at least, whenever one cluster is put in the place of another.

    An adoption counts too: another tool can make a new cluster with the very ID of one that was replaced.
    """
    return max(serial // SERIALS_A_GENERATION, int(adopted_at))


class Versioned(Struct, frozen=True):
    format: int


class Ledger(Struct, frozen=True, omit_defaults=True):
    format: Literal[1]
    member_id: Optional[str] = None
    data_dir: Optional[AbsolutePath] = None
    # While the data moves: where to, and the name under which the old copy is set aside.
    moving_to: Optional[AbsolutePath] = None
    aside: Optional[AbsolutePath] = None


class InstalledProgram(Struct, frozen=True):
    sha256: str
    # Its size, and the time of its last change.
    stamp: tuple[int, int]


class ReleaseManifest(Struct, frozen=True):
    digests: dict[str, str]
    programs: dict[str, InstalledProgram]
    format: int = 1


class WentBack(Struct, frozen=True):
    at: Moment
    last_words: tuple[str, ...] = ()


class ProbationFile(Struct, frozen=True, rename={"config": "launch"}):
    """`config` and `fallback` are the new and the earlier settings, which only the operator's side reads."""

    config: dict[str, object]
    fallback: dict[str, object]
    until: Seconds
    went_back: Optional[WentBack]
    # The text of each service file with the new settings; and the paths and the service of the earlier ones.
    tried: dict[str, str]
    needs: tuple[AbsolutePath, ...]
    start: Service
    format: Literal[1] = 1


class RecordedPeer(Struct, frozen=True):
    name: str
    learner: bool = False


class RecordedReplaced(Struct, frozen=True):
    cluster_id: Annotated[str, Meta(pattern=r"^[0-9a-f]+\Z")]
    peer_urls: tuple[Name, ...]


class RecordedAuthority(Struct, frozen=True):
    signer: Certificate
    retiring: tuple[Certificate, ...] = ()


class RecordedAuthorityOnly(Struct, frozen=True):
    authority: Optional[RecordedAuthority] = None


class RecordWithAuthority(Struct, frozen=True, rename={"cluster": "charter"}):
    cluster: RecordedAuthorityOnly


class RecordedCluster(Struct, frozen=True, rename={"peers": "seats"}):
    name: str = ""
    cluster_id: Optional[str] = None
    serial: Count = 0
    adopted_at: Seconds = 0
    peers: tuple[RecordedPeer, ...] = ()
    replaced: tuple[RecordedReplaced, ...] = ()
    procedure: object = None


class RecordWithCluster(Struct, frozen=True, rename={"cluster": "charter"}):
    cluster: RecordedCluster = RecordedCluster()


class RecordedMember(Struct, frozen=True):
    data_dir: AbsolutePath
    address: str
    listen: Optional[str] = None
    certificate_files: tuple[CertificateFile, ...] = ()


class RecordedConfig(Struct, frozen=True):
    member: RecordedMember


class RecordWithMember(Struct, frozen=True):
    good: RecordedConfig
