"""How far `maintain` has come with a host. The host keeps this until every host has had its turn."""

from typing import Literal

from etcdward.protocol.limits import Seconds
from etcdward.protocol.values import Struct

Stage = Literal["begun", "ran", "rebooting", "done"]


class Progress(Struct, frozen=True):
    """`job` is a hash of the command's arguments."""

    job: str
    stage: Stage
    time: Seconds
    format: Literal[1] = 1
