"""Kinds of number and text, for values that are read from a file and so may be anything."""

from typing import Annotated

from etcdward.protocol.values import Meta

# A time that can be shown as a date. Certificates that never expire say the year 9999.
Moment = Annotated[float, Meta(ge=-1e10, le=253_402_300_799)]
# A time since 1970, or a length of time.
Seconds = Annotated[float, Meta(ge=0, le=1e11)]
Count = Annotated[int, Meta(ge=0, le=(1 << 63) - 1)]
Positive = Annotated[int, Meta(ge=1, le=1 << 60)]
Pid = Annotated[int, Meta(ge=1, le=1 << 22)]

_PRINTABLE = r"[^\x00-\x1f\x7f-\x9f\u2028-\u202e\ud800-\udfff]"
# It can reach the operator's terminal as it is.
Printable = Annotated[str, Meta(pattern=rf"^{_PRINTABLE}*\Z")]
Name = Annotated[str, Meta(pattern=rf"^{_PRINTABLE}+\Z")]
AbsolutePath = Annotated[str, Meta(pattern=rf"^/{_PRINTABLE}*\Z")]


# Names without dashes in front, sorted, and values as etcd reads them ("true", "10000").
Flags = tuple[tuple[str, str], ...]
