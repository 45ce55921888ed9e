"""What `status --watch` answers, once for each look."""

from msgspec import Struct

from etcdward.core.reports import Status


class Frame(Struct, frozen=True):
    """One refresh of `status --watch`.

    The rates cover the time since the previous frame. `fsync_ms` has each member's mean, or None if it made no sync.
    """

    time: str
    status: Status
    writes_per_second: float | None = None
    fsync_ms: dict[str, float | None] = {}
