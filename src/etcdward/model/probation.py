"""New settings on probation: what a host keeps so that its member can go back to the earlier ones."""

from msgspec import Struct

from etcdward.model.record import Launch
from etcdward.model.times import Moment

PROBATION_FORMAT = 1


class WentBack(Struct, frozen=True):
    at: Moment
    last_words: tuple[str, ...] = ()


class Probation(Struct, frozen=True):
    """A stored format. `fallback` is `launch` with the earlier settings, and `until` is by the host's clock."""

    launch: Launch
    fallback: Launch
    until: Moment
    # Set by the host's watchdog.
    went_back: WentBack | None = None
