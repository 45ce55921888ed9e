"""Where the watchdog's files are, and how its small JSON files are read."""

from __future__ import annotations

import json
from typing import Any

from .. import files
from ..site import Site

FORMAT = 1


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
        self.service_files = [] if site.folder else [self.unit, self.script, self.monit_check]


def read(path: str) -> dict[str, Any]:
    """Empty if the file is missing, damaged or of another format: none of them is worth stopping the watchdog for."""
    try:
        found = json.loads(files.read_text(path) or "{}")
    except (ValueError, OSError):
        return {}
    return found if isinstance(found, dict) and found.get("format") == FORMAT else {}


def text_of(**fields: object) -> str:
    return json.dumps({"format": FORMAT, **fields}) + "\n"
