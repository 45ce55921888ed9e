"""Installing, starting and removing the watchdog. None of it touches etcd."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from collections.abc import Sequence

from etcdward.agent.failure import Failure
from etcdward.agent.os import commands, files, monit, processes
from etcdward.agent.supervisors import systemd, sysv
from etcdward.agent.watchdog import inspection, metrics
from etcdward.agent.watchdog.places import Places, read
from etcdward.protocol.site import Entry, Site
from etcdward.protocol.watchdog import Heartbeat, PauseFile, Receipt, WatchdogSettings

# Python has to compile it, and its first look may run into a frozen member.
_FIRST_BEAT_SECONDS = 30
# It has nothing to finish, since whoever stops it holds the lock.
_STOP_SECONDS = 3

_MAIN = """\
import os, sys
program = sys.path[0]
# Modules are imported when first needed, by which time the file may have been replaced or deleted.
# Not /proc/self: a forked job closes its own descriptors.
sys.path[0] = f"/proc/{os.getpid()}/fd/{os.open(program, os.O_RDONLY)}"
from etcdward.agent.watchdog.loop import main
main(os.path.dirname(program))
"""


def install(site: Site, init: str, entries: Sequence[Entry], sources: dict[str, str]) -> None:
    """Returns once the new watchdog has taken its first look."""
    places = Places(site)
    paths = [entry.path for entry in entries]
    for path in places.taken:
        raise Failure(f"{path} belongs to another service", "Give the member another `service` name.", kind="refused")
    metrics_file = json.loads(entries[paths.index(places.settings)].text or "").get("metrics_file")
    if metrics_file:
        _require_writable(metrics_file)
    abandoned = _metrics_files(places) - {metrics_file}
    _unload(site, places, keep=paths)
    files.write(site, entries)
    files.remove(site, [] if places.on_event in paths else [places.on_event])
    _write_program(places.program, sources)
    launcher = f"#!/bin/sh\nexec {shlex.join([_python(), '-IS', places.program])}\n"
    files.unlink(places.launcher)
    files.replace(places.launcher, launcher, 0o755)
    files.replace(places.receipt, files.json_text(Receipt(inspection.code_of(site, places))))
    _end(places)
    files.remove(site, [*abandoned, places.heartbeat])
    _start(places, init)
    if not processes.wait_until(lambda: read(places.heartbeat, Heartbeat), _FIRST_BEAT_SECONDS):
        remedy = f"Run `sh {places.launcher}` on the host to see why. etcd is not affected."
        raise Failure("the watchdog did not start", remedy)


def _require_writable(metrics_file: str) -> None:
    try:
        files.unlink(metrics.draft(metrics_file, ""))
    except OSError as error:
        message = f"metrics cannot be written in {os.path.dirname(metrics_file)}: {error.strerror}"
        raise Failure(message, "Correct watchdog.metrics_dir, or that folder. etcd is not affected.") from None


def _metrics_files(places: Places) -> set[str]:
    """One that was left behind would raise the alert for a dead watchdog for ever."""
    sources = read(places.settings, WatchdogSettings), read(places.heartbeat, Heartbeat)
    return {source.metrics_file for source in sources if source and source.metrics_file}


def _python() -> str:
    """Not a virtual environment, which may go, nor a versioned name where there is one that outlives an upgrade."""
    real = os.path.realpath(sys.executable)
    return "/usr/bin/python3" if os.path.realpath("/usr/bin/python3") == real else real


def _write_program(path: str, sources: dict[str, str]) -> None:
    temporary = f"{path}.new"
    files.unlink(temporary)
    with zipfile.ZipFile(temporary, "x") as archive:
        for name, source in {"__main__.py": _MAIN, **sources}.items():
            archive.writestr(zipfile.ZipInfo(name), source)
    files.sync(temporary)
    files.rename(temporary, path)


def _systemctl(places: Places, *arguments: str) -> None:
    commands.run(["systemctl", *arguments], f"See `systemctl status {places.service}` on the host.")


def _start(places: Places, init: str) -> None:
    if init == "systemd":
        # This reloads the unit too.
        _systemctl(places, "enable", places.service)
        _systemctl(places, "restart", places.service)
    elif init == "sysv":
        sysv.enable_at_boot(places.service)
        commands.run(["/bin/sh", places.script, "start"], f"Run `sh {places.launcher}` on the host to see why.")
        monit.load(places.monit_check)
    else:
        null = subprocess.DEVNULL
        subprocess.Popen(["/bin/sh", places.launcher], stdin=null, stdout=null, stderr=null, start_new_session=True)


def _end(places: Places) -> None:
    if pid := inspection.running_pid(places):
        for number in (signal.SIGTERM, signal.SIGKILL):
            processes.send_signal(pid, number)
            processes.send_signal(pid, signal.SIGCONT)
            if processes.wait_until(lambda: processes.ended(pid), _STOP_SECONDS):
                return
        raise Failure(f"the watchdog (pid {pid}) outlives SIGKILL", "Look at the host's disks.")


def _unload(site: Site, places: Places, keep: list[str]) -> None:
    """Take it from every init whose file is not in `keep`."""
    if places.taken or not places.service_files:
        return
    if places.monit_check not in keep:
        monit.remove(places.monit_check)
    if places.script not in keep:
        sysv.disable_at_boot(places.service)
        files.remove(site, [places.wanted, places.script])
    link = f"/etc/systemd/system/multi-user.target.wants/{places.service}.service"
    if places.unit not in keep and any(map(os.path.lexists, (places.unit, link))):
        if systemd.available(site):
            _end(places)
            commands.attempt(["systemctl", "stop", places.service], 30)
        files.remove(site, [link, places.unit])
        if systemd.available(site):
            _systemctl(places, "daemon-reload")


def remove(site: Site) -> None:
    places = Places(site)
    _unload(site, places, keep=[])
    _end(places)
    files.remove(site, sorted(_metrics_files(places)))
    if os.path.lexists(places.folder):
        shutil.rmtree(places.folder)
    files.remove(site, [places.pid_file, f"{places.heartbeat}.new", places.heartbeat])


def pause(site: Site, length: float, by: str) -> float | None:
    """When the pause ends. `length` is in seconds, and zero ends it now."""
    places = Places(site)
    if not os.path.exists(places.settings):
        raise Failure("no watchdog is installed", "`etcdward apply` installs it, unless the spec turns it off.")
    if not length:
        files.unlink(places.pause)
        return None
    until = time.time() + length
    files.replace(places.pause, files.json_text(PauseFile(until, by)))
    return until
