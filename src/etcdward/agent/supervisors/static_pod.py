"""A member as a static pod. The kubelet runs it while its manifest is in place. Observing it starts no program."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import time
from collections.abc import Sequence

from etcdward.agent.failure import Failure
from etcdward.agent.os import files, logfile, processes
from etcdward.agent.os.processes import Process
from etcdward.agent.supervisors.service_files import as_rendered
from etcdward.protocol.facts import Trouble
from etcdward.protocol.site import Entry, Site
from etcdward.protocol.values import replace

IS_INIT = False
# While the API server has no etcd, each of the kubelet's calls to it takes 34 s, and a new pod waits for several.
LAUNCH_SECONDS = 300
PROGRAMS: tuple[str, ...] = ()
# Up to 20 s for the kubelet to rescan its folder, and then the pod's 30 s of grace.
_STOP_SECONDS = 60
_GRACE_SECONDS = 30
# The kubelet lists its containers once a second, and needs about another to start one.
_REACTION_SECONDS = 2
_OURS = "ETCDWARD_MANIFEST"

# Images, each with the release it stands for, that this agent has seen work; and when it last started each pod.
_proven: set[tuple[str | None, str | None]] = set()
_started: dict[str, float] = {}


def _manifest(site: Site) -> str:
    return site.supervisors["static-pod"][0]


def _parked(site: Site) -> str:
    return site.supervisors["static-pod"][1]


def _name(site: Site) -> str:
    return os.path.basename(_manifest(site)).removesuffix(".yaml")


def _trial(site: Site) -> str:
    return site.supervisors["static-pod"][2]


def _seed_log(site: Site) -> str:
    return f"{site.first_start}.log"


def _running(site: Site) -> list[Process]:
    return [process for process in processes.etcd_processes() if holds(site, process)]


def available(site: Site) -> bool:
    pids = filter(str.isdigit, os.listdir("/proc")) if os.path.isdir(os.path.dirname(_manifest(site))) else ()
    return any(
        processes.read(pid, "comm") == "kubelet\n" and "\nUid:\t0\t" in processes.read(pid, "status") for pid in pids
    )


def holds(site: Site, process: Process) -> Process | None:
    """The program is named by the release that `rehearse` found its image to hold."""
    environment = processes.environment(process.pid)
    if environment.get(_OURS) != _manifest(site) or process.user not in (site.user, "root"):
        return None
    return process._replace(argv=[environment.get("ETCDWARD_PROGRAM", process.argv[0]), *process.argv[1:]])


def obstacles(site: Site) -> list[Trouble]:
    """The kubelet loads every file whose name has no dot in front, whatever its extension."""
    folder, found = os.path.dirname(_manifest(site)), []
    for name in files.names_in(folder):
        path = f"{folder}/{name}"
        if name.startswith(".") or path == _trial(site) or not os.path.isfile(path):
            continue
        if not enabled(site) if path == _manifest(site) else _runs_this_etcd(site, files.read_text(path) or ""):
            remedy = f"Move it out of {folder}: the kubelet loads every file there, whatever its extension."
            found.append(Trouble(f"{path} is another manifest for this etcd", remedy, path=path))
    return found


def _runs_this_etcd(site: Site, text: str) -> bool:
    """It listens on the member's ports or is given its data. A mere client, like the API server, does neither."""
    text = re.sub(r"(?m)^\s*#.*", "", text)
    ports = "|".join(map(str, site.ports))
    listens = rf"(?i)listen[-_]\w+[-_]urls\W+(value\W+)?\w+://\S*:({ports})\b"
    mounts = rf"""\bpath["']?:\s*["']?{re.escape(site.data_dir)}/?["'\s,}}]"""
    is_server = r"(?i)data[-_]dir|config[-_]file"
    return bool(re.search(listens, text) or (re.search(mounts, f"{text}\n") and re.search(is_server, text)))


def enabled(site: Site) -> bool:
    return _OURS in (files.read_text(_manifest(site)) or "")


def wanted(site: Site) -> bool:
    return enabled(site)


def revive(site: Site) -> None:
    """The kubelet restarts at once after a first crash, then backs off for up to 5 minutes; but not for a new pod."""
    from etcdward.agent.supervisors.kubelet import output

    if processes.wait_until(lambda: _running(site), _REACTION_SECONDS) or not enabled(site):
        return
    booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    # A pod that has yet to run is in no back-off, and a new one would only have to begin again.
    if output.written(_name(site), max(os.path.getmtime(_manifest(site)), booted), 1):
        files.replace(_manifest(site), _stamp(files.read_text(_manifest(site)) or ""))
        processes.wait_until(lambda: _running(site), 5 * _REACTION_SECONDS)


def _stamp(text: str) -> str:
    return as_rendered(text, repr(time.time()))


def stamped(site: Site, entries: Sequence[Entry]) -> list[Entry]:
    """A manifest that is already right keeps its stamp, and so its pod."""
    (entry,), present = entries, files.read_text(_manifest(site)) or ""
    return [replace(entry, text=present if as_rendered(present) == entry.text else _stamp(entry.text or ""))]


def rehearse(site: Site, entries: Sequence[Entry]) -> None:
    from etcdward.agent.supervisors.kubelet import manifest, trial

    def image(environment: dict[str, str]) -> tuple[str | None, str | None]:
        return environment.get("ETCDWARD_IMAGE"), environment.get("ETCDWARD_PROGRAM")

    pod = manifest.parse(entries[0].text or "")
    _proven.update(image(processes.environment(process.pid)) for process in _running(site))
    if image(manifest.environment(pod)) not in _proven:
        trial.check_image(pod, _trial(site))
        _proven.add(image(manifest.environment(pod)))


def seed(site: Site, entries: Sequence[Entry], bootstrap: list[str]) -> None:
    from etcdward.agent.supervisors.kubelet import first_start, manifest

    first_start.run(manifest.parse(entries[0].text or ""), bootstrap, _seed_log(site))


def load(site: Site) -> None:
    from etcdward.agent.supervisors.kubelet import manifest

    for marker in manifest.mount_markers(files.read_text(_manifest(site)) or ""):
        files.make_folder(marker)
        files.sync(os.path.dirname(marker))
    files.remove(site, [_parked(site), _trial(site), _seed_log(site)])


def unload(site: Site) -> None:
    from etcdward.agent.supervisors.kubelet import manifest

    _park(site)
    for marker in manifest.mount_markers(files.read_text(_parked(site)) or ""):
        with contextlib.suppress(OSError):
            os.rmdir(marker)
    files.remove(site, [_trial(site), _seed_log(site), _parked(site)])


def start(site: Site) -> bool:
    _started[site.service] = time.time()
    parked = files.read_text(_parked(site))
    if parked and not os.path.lexists(_manifest(site)):
        files.replace(_manifest(site), _stamp(parked))
        files.unlink(_parked(site))
    return enabled(site)


def launching(site: Site) -> bool:
    from etcdward.agent.supervisors.kubelet import output

    # Asking costs a program, and the kubelet takes a second or two.
    time.sleep(0.2)
    since = _started.get(site.service, 0)
    return not (output.written(_name(site), since, 1) or output.complaints(_name(site), since))


def _park(site: Site) -> bool:
    """Durably, or a power cut could bring the pod back beside its successor."""
    if not enabled(site):
        return False
    files.replace(_parked(site), files.read_text(_manifest(site)) or "")
    files.unlink(_manifest(site))
    files.sync(os.path.dirname(_manifest(site)))
    return True


def stop(site: Site) -> None:
    for obstacle in obstacles(site):
        raise Failure(obstacle.message, obstacle.remedy, kind="refused")
    between_runs = not _running(site)
    if _park(site) and between_runs:
        # The kubelet may be in the middle of starting it.
        processes.wait_until(lambda: _running(site), _REACTION_SECONDS)
    for process in _running(site):
        _end(site, process.pid)


def _end(site: Site, pid: int) -> None:
    """Left to the kubelet where there is one: until it has seen the manifest go, it would restart what we end."""
    processes.send_signal(pid, signal.SIGCONT)
    if available(site) and processes.wait_until(lambda: processes.ended(pid), _STOP_SECONDS):
        return
    for number in (signal.SIGTERM, signal.SIGKILL):
        processes.send_signal(pid, number)
        if processes.wait_until(lambda: processes.ended(pid), _GRACE_SECONDS):
            return


def log(site: Site, after: str | None, lines: int) -> tuple[list[str], str]:
    """Positions are times."""
    from etcdward.agent.supervisors.kubelet import output

    if not lines:
        return [], repr(time.time())
    since = float(after or 0)
    found = output.written(_name(site), since, lines)
    if found:
        return [text for _, text in found], repr(found[-1][0])
    if os.path.exists(_seed_log(site)) and os.path.getmtime(_seed_log(site)) > since:
        return logfile.tail(_seed_log(site), None, lines)[0], repr(time.time())
    if _running(site):
        return [], repr(since)
    return output.complaints(_name(site), since)[-lines:], repr(time.time())
