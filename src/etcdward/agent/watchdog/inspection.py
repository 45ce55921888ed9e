"""The installed watchdog, seen from outside. This runs in every observation, and starts no program."""

from __future__ import annotations

import hashlib
import os
import stat
import time
from typing import Any

from .. import files, processes
from ..site import Site
from ..supervisors import sysv
from .places import Places, read

_EVENTS_SHOWN = 5


def digest(path: str) -> str | None:
    try:
        with open(path, "rb") as file:
            return hashlib.sha256(file.read()).hexdigest()
    except OSError:
        return None


def fingerprint(path: str) -> dict[str, Any] | None:
    """Content is given by its hash alone, since `on_event` may hold a secret."""
    if not os.path.exists(path):
        return None
    status = os.stat(path)
    return {"digest": digest(path), "mode": stat.S_IMODE(status.st_mode), "owner": files.user_name(status.st_uid)}


def code_of(site: Site, places: Places) -> dict[str, Any]:
    return {"source": site.agent_digest, "files": [fingerprint(places.program), fingerprint(places.launcher)]}


def running_pid(places: Places) -> int | None:
    pid = files.read_pid(places.pid_file)
    process = processes.inspect(pid) if pid else None
    return process.pid if process and process.argv[-1] == places.program else None


def paused(places: Places) -> dict[str, Any]:
    pause = read(places.pause)
    return pause if pause.get("until", 0) > time.time() else {}


def starts_at_boot(places: Places) -> list[str]:
    unit = os.path.islink(f"/etc/systemd/system/multi-user.target.wants/{places.service}.service")
    return ["systemd"] * unit + ["sysv"] * sysv.starts_at_boot(places.service)


def describe(site: Site, places: Places) -> dict[str, Any]:
    pid, beat, pause = running_pid(places), read(places.heartbeat), paused(places)
    beat = beat if pid and beat.get("pid") == pid else {}
    age = time.monotonic() - beat["at"] if beat else None
    found = {path: fingerprint(path) for path in (places.settings, places.on_event, *places.service_files)}
    code, journal = code_of(site, places), read(places.journal)
    loaded = [each and each["digest"] for each in (code["files"][0], found[places.settings])]
    return {
        "running": pid is not None,
        "silent": pid is not None and (age is None or age > beat["next_within"]),
        "heartbeat_age": age,
        "code_current": read(places.receipt).get("code") == code,
        "runs_as_installed": beat.get("loaded") == loaded,
        "files": {path: fact for path, fact in found.items() if fact},
        "enabled": starts_at_boot(places) if places.service_files else [],
        "condition": beat.get("condition"),
        "held_back": beat.get("held_back"),
        "lives": beat.get("lives") if beat.get("condition") else None,
        "paused_until": pause.get("until"),
        "paused_by": pause.get("by"),
        "restarts": sum(
            act in ("restart", "revive") and time.time() - at < 86400 for at, act in journal.get("acts", ())
        ),
        "events": journal.get("events", [])[-_EVENTS_SHOWN:],
    }
