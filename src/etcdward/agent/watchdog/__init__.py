"""The watchdog's operations, as the agent offers them."""

from __future__ import annotations

from ..site import Site


def report(site: Site) -> dict[str, object] | None:
    return None


def remove(site: Site) -> None:
    pass
