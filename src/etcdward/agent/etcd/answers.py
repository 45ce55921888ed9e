"""What etcd writes as JSON, where something else may have written it instead. The names are etcd's."""

from etcdward.protocol.values import Struct


class ListedMember(Struct, frozen=True):
    id: int
    peerURLs: tuple[str, ...]
    name: str = ""
    isLearner: bool = False
    clientURLs: tuple[str, ...] = ()


class LogLine(Struct, frozen=True):
    level: str
    msg: str
    error: object = None
