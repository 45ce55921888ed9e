"""Where the watchdog's files are, and how its small JSON files are read."""

from __future__ import annotations

import os
from typing import TypeVar

from etcdward.agent.os import files
from etcdward.protocol.site import Site
from etcdward.protocol.watchdog import WatchdogPaths

T = TypeVar("T")


class Places(WatchdogPaths):
    def __init__(self, site: Site) -> None:
        super().__init__(site)
        paths = [] if site.folder else [self.unit, self.script, self.monit_check]
        # Another cluster's member may have this name for its service. Each of our own files names our own paths.
        texts = {path: (files.read_text(path) or "").strip() for path in paths if os.path.isfile(path)}
        self.taken = [path for path, text in texts.items() if _names_another(text, self.folder, self.pid_file)]
        self.service_files = [path for path in paths if path not in self.taken]


def _names_another(text: str, *own_paths: str) -> bool:
    """One that is merely damaged is still ours to mend."""
    is_service = any(word in text for word in ("ExecStart=", "### BEGIN INIT INFO", "check process"))
    return is_service and not any(path in text for path in own_paths)


def read(path: str, kind: type[T]) -> T | None:
    """None if the file is missing, damaged or of another format: none of them is worth stopping the watchdog for."""
    try:
        return files.load(path, kind)
    except OSError:
        return None
