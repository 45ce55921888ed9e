"""Where the watchdog's files are, and how its small JSON files are read."""

from __future__ import annotations

import json
import os
from typing import Any

from .. import files
from ..site import Site

FORMAT = 1
_TEXT = (str, None)
_METRICS = {"metrics_file?": _TEXT}
_EVENT = {"at": float, "event": str, "condition": str, "message": str}
# What each file must hold, by the end of its name.
_SHAPES: dict[str, dict[str, object]] = {
    "settings.json": {"cluster": str, "watching": bool, "hang_seconds": float, "site": dict, **_METRICS},
    "journal.json": {"acts?": [[float, str]], "events?": [_EVENT]},
    "pause.json": {"until": float, "by?": _TEXT},
    "watchdog.json": {
        "pid": int,
        "at": float,
        "next_within": float,
        "condition?": _TEXT,
        "held_back?": _TEXT,
        "lives?": [[float, float]],
        **_METRICS,
    },
}


class Places:
    def __init__(self, site: Site) -> None:
        self.folder = f"{site.config_dir}/watchdog"
        self.program = f"{self.folder}/watchdog.pyz"
        self.launcher = f"{self.folder}/launch"
        self.receipt = f"{self.folder}/installed.json"
        self.settings = f"{self.folder}/settings.json"
        self.on_event = f"{self.folder}/on-event"
        self.journal = f"{self.folder}/journal.json"
        self.pause = f"{self.folder}/pause.json"
        # Beside the lock, which is in memory on a real host: these go on working when the disks do not.
        run = site.lock.removesuffix(".lock")
        self.heartbeat = f"{run}.watchdog.json"
        self.pid_file = f"{run}.watchdog.pid"
        self.wanted = f"{run}.watchdog.wanted"
        self.service = f"{site.service}-watchdog"
        self.unit = f"/etc/systemd/system/{self.service}.service"
        self.script = f"/etc/init.d/{self.service}"
        self.monit_check = f"/etc/monit/conf.d/{self.service}"
        paths = [] if site.folder else [self.unit, self.script, self.monit_check]
        # Another cluster's member may have this name for its service. Each of our own files names our own paths.
        texts = {path: (files.read_text(path) or "").strip() for path in paths if os.path.isfile(path)}
        self.taken = [path for path, text in texts.items() if _names_another(text, self.folder, self.pid_file)]
        self.service_files = [path for path in paths if path not in self.taken]


def _names_another(text: str, *own_paths: str) -> bool:
    """One that is merely damaged is still ours to mend."""
    is_service = any(word in text for word in ("ExecStart=", "### BEGIN INIT INFO", "check process"))
    return is_service and not any(path in text for path in own_paths)


def read(path: str) -> dict[str, Any]:
    """Empty if the file is missing, damaged or of another format: none of them is worth stopping the watchdog for."""
    shape = next((shape for ending, shape in _SHAPES.items() if path.endswith(ending)), {})
    try:
        return files.understood(files.read_text(path), {"format": FORMAT, **shape}) or {}
    except OSError:
        return {}


def text_of(**fields: object) -> str:
    return json.dumps({"format": FORMAT, **fields}) + "\n"
