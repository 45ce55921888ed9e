"""What `status --watch` answers, once for each look."""

from msgspec import Struct

from etcdward.model.reports import Status


class Frame(Struct, frozen=True):
    """The rates are since the frame before. `fsync_ms` is each member's mean, and None if it made no sync."""

    time: str
    status: Status
    writes_per_second: float | None = None
    fsync_ms: dict[str, float | None] = {}
