"""The installed watchdog, seen from outside. This runs in every observation, and starts no program."""

from __future__ import annotations

import hashlib
import os
import stat
import time

from etcdward.agent.os import account, files, processes
from etcdward.agent.supervisors import sysv
from etcdward.agent.watchdog.places import Places, read
from etcdward.protocol.site import Site
from etcdward.protocol.values import replace
from etcdward.protocol.watchdog import (
    Fingerprint,
    Heartbeat,
    InstalledCode,
    JournalFile,
    PauseFile,
    Receipt,
    WatchdogFacts,
)

_EVENTS_SHOWN = 5


def digest(path: str) -> str | None:
    try:
        with open(path, "rb") as file:
            return hashlib.sha256(file.read()).hexdigest()
    except OSError:
        return None


def fingerprint(path: str) -> Fingerprint | None:
    if not os.path.exists(path):
        return None
    status = os.stat(path)
    return Fingerprint(digest(path), stat.S_IMODE(status.st_mode), account.user_name(status.st_uid))


def code_of(site: Site, places: Places) -> InstalledCode:
    return InstalledCode(site.agent_digest, (fingerprint(places.program), fingerprint(places.launcher)))


def running_pid(places: Places) -> int | None:
    pid = files.read_pid(places.pid_file)
    process = processes.inspect(pid) if pid else None
    return process.pid if process and process.argv[-1] == places.program else None


def paused(places: Places) -> PauseFile | None:
    pause = read(places.pause, PauseFile)
    return pause if pause and pause.until > time.time() else None


def starts_at_boot(places: Places) -> list[str]:
    unit = os.path.islink(f"/etc/systemd/system/multi-user.target.wants/{places.service}.service")
    return ["systemd"] * unit + ["sysv"] * sysv.starts_at_boot(places.service)


def describe(site: Site, places: Places) -> WatchdogFacts | None:
    """None if the host has no trace of a watchdog."""
    if not any(map(os.path.lexists, (places.folder, places.heartbeat, *places.service_files))):
        return None
    pid, beat, pause = running_pid(places), read(places.heartbeat, Heartbeat), paused(places)
    found = {path: fingerprint(path) for path in (places.settings, places.on_event, *places.service_files)}
    code, journal = code_of(site, places), read(places.journal, JournalFile) or JournalFile()
    seen = WatchdogFacts(
        running=pid is not None,
        silent=pid is not None,
        code_current=read(places.receipt, Receipt) == Receipt(code),
        files={path: fact for path, fact in found.items() if fact},
        enabled=tuple(starts_at_boot(places)) if places.service_files else (),
        paused_until=pause.until if pause else None,
        paused_by=pause.by if pause else None,
        restarts=sum(act in ("restart", "revive") and time.time() - at < 86400 for at, act in journal.acts),
        events=journal.events[-_EVENTS_SHOWN:],
    )
    if beat is None or beat.pid != pid:
        return seen
    age, on_disk = time.monotonic() - beat.at, (code.files[0], found[places.settings])
    return replace(
        seen,
        silent=age > beat.next_within,
        heartbeat_age=age,
        runs_as_installed=beat.loaded == tuple(each.digest if each else None for each in on_disk),
        condition=beat.condition,
        held_back=beat.held_back,
        lives=beat.lives if beat.condition else None,
    )
