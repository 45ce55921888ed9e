"""The mark on a host whose cluster a restore or recovery has replaced. While it is there, the member does not start."""

from __future__ import annotations

import contextlib
import json
import os
from typing import Any

from . import files
from .site import Site

FORMAT = 1


def read(site: Site) -> dict[str, Any] | None:
    """`generation` is that of the cluster that replaced it, and `revision` is where the member stood."""
    if not os.path.lexists(site.replaced):
        return None
    shape = {"format": FORMAT, "generation": int, "revision": (int, None)}
    return dict(files.understood(files.read_text(site.replaced), shape) or {})


def mark(site: Site, generation: int, revision: int | None) -> None:
    """An empty file counts too, and a full disk still has room for that."""
    os.close(os.open(site.replaced, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o644))
    files.sync(site.config_dir)
    with contextlib.suppress(OSError):
        text = json.dumps({"format": FORMAT, "generation": generation, "revision": revision})
        files.replace(site.replaced, f"{text}\n", 0o644)
