"""The mark on a host whose cluster a restore or recovery has replaced. While it is there, the member does not start."""

from __future__ import annotations

import contextlib
import os

from etcdward.agent.os import files
from etcdward.protocol.facts import ReplacedMark
from etcdward.protocol.site import Site


def read(site: Site) -> ReplacedMark | None:
    return (files.load(site.replaced, ReplacedMark) or ReplacedMark()) if os.path.lexists(site.replaced) else None


def mark(site: Site, generation: int, revision: int | None) -> None:
    """An empty file counts too, and a full disk still has room for that."""
    os.close(os.open(site.replaced, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o644))
    files.sync(site.config_dir)
    with contextlib.suppress(OSError):
        files.replace(site.replaced, files.json_text(ReplacedMark(generation, revision)), 0o644)
