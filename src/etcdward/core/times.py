"""Moments and lengths of time, as every message and report writes them."""

from datetime import UTC, datetime


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def span(seconds: float) -> str:
    """In its two largest units, as in `1h30m`."""
    left = max(int(seconds), 0)
    parts: list[str] = []
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2]) or "0s"


def in_both_zones(seconds: float) -> str:
    """UTC, and this machine's own zone."""
    local = datetime.fromtimestamp(seconds, UTC).astimezone()
    return f"{timestamp(seconds)} ({local:%Y-%m-%d %H:%M:%S %Z} on this machine)"
