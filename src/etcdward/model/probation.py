"""New settings on probation: what a host keeps so that its member can go back to the earlier ones."""

from msgspec import Struct

from etcdward.model.record import RunConfig
from etcdward.protocol.limits import Moment
from etcdward.protocol.stored import WentBack


class Probation(Struct, frozen=True, rename={"config": "launch"}):
    """A stored format. `fallback` is `config` with the earlier settings, and `until` is by the host's clock."""

    config: RunConfig
    fallback: RunConfig
    until: Moment
    # Set by the host's watchdog.
    went_back: WentBack | None = None
