"""Moments, as every message and report writes them."""

from datetime import UTC, datetime
from typing import Annotated

from msgspec import Meta

# For what is read from a file: a time that can be shown as a date. Certificates that never expire say the year 9999.
Moment = Annotated[float, Meta(ge=-1e10, le=253_402_300_799)]


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
