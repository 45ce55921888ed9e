"""Finding what runs another tool's etcd, and stopping and starting it in that tool's own way."""

from __future__ import annotations

import glob
import os
import re
import signal
import subprocess

from etcdward.agent.etcd.running import in_pod, with_settings
from etcdward.agent.failure import Failure
from etcdward.agent.os import files, machine, monit, processes
from etcdward.agent.os.commands import attempt, run
from etcdward.agent.os.processes import Process
from etcdward.agent.supervisors import sysv
from etcdward.protocol.adopt import ServiceDefinition
from etcdward.protocol.values import replace

MANIFESTS = "/etc/kubernetes/manifests"
_UNITS = "/etc/systemd/system"
# A unit that holds anything else besides etcd is not etcd's, and stopping it would stop that too.
_WRAPPERS = frozenset({"sh", "bash", "dash", "su", "runuser", "sudo", "tee", "logger", "cat"})
_MONIT_FILES = ("/etc/monit/conf.d/*", "/etc/monit/conf-enabled/*", "/etc/monit.d/*")
_MONIT_SETTINGS = ("/etc/monit/monitrc", "/etc/monitrc", "/etc/monit.conf")
# Up to 20 s for the kubelet to rescan its folder, and then a pod's 30 s of grace.
_KUBELET_SECONDS = 60
_GRACE_SECONDS = 30
_REMEDY = "Correct that on the host, then run the command again."


def others_than(process: Process) -> list[Process]:
    return [with_settings(other) for other in processes.etcd_processes() if other.pid != process.pid]


def _runs(process: Process, others: list[Process]) -> ServiceDefinition | None:
    if in_pod(process):
        return _pod(process, others)
    return _unit(process) if process.unit else _script(process, others)


def _label(process: Process, others: list[Process]) -> str | None:
    definition = _runs(process, others)
    return definition.label if definition else None


def find(process: Process, others: list[Process]) -> ServiceDefinition | None:
    """One that runs another etcd too is not this one's own: dismissing it would stop both."""
    definition = _runs(process, others)
    return None if definition and any(_label(other, [process]) == definition.label for other in others) else definition


def names_taken(definition: ServiceDefinition, others: list[Process]) -> list[str]:
    """A service of ours by one of these names would replace the files of something else, and stop it."""
    names = {other.unit or "" for other in others if "/user@" not in other.cgroup}
    names |= {theirs.name for other in others if (theirs := _runs(other, [o for o in others if o != other]))}
    foreign = (name for name in files.names_in(MANIFESTS) if f"{MANIFESTS}/{name}" not in definition.files)
    names |= {name.removesuffix(".yaml") for name in foreign if name.endswith(".yaml")}
    return sorted({name.removesuffix(".service") for name in names} - {""})


def identify(process: Process) -> ServiceDefinition:
    definition = find(process, others_than(process))
    if definition is None:
        remedy = (
            "etcdward must be able to put the old service back. Run this etcd from a systemd unit or an init script "
            "of its own, outside any container, one member at a time; then adopt again."
        )
        raise Failure(f"no unit, init script or static pod of its own runs etcd (pid {process.pid})", remedy)
    return replace(definition, checks=tuple(_monit_checks(definition.name.removesuffix(".service"))))


def _unit(process: Process) -> ServiceDefinition | None:
    unit = process.unit or ""
    # Any user can give a unit of their own the name of one of the system's.
    if "/user@" in process.cgroup:
        return None
    shown = run(["systemctl", "show", "-p", "FragmentPath,SourcePath,DropInPaths,UnitFileState", "--", unit], _REMEDY)
    state = dict(line.partition("=")[::2] for line in shown.splitlines())
    source = state.get("SourcePath") or state.get("FragmentPath", "")
    mates = (pid for pid in processes.pids() if pid != process.pid and process.cgroup in processes.read(pid, "cgroup"))
    shared = any(processes.read(pid, "comm").strip() not in (*_WRAPPERS, "") for pid in mates)
    if shared or not source or source.startswith("/run/") or unit == "rc-local.service":
        return None
    # A package's files, and those that other units share, stay where they are.
    own = [source] if source.startswith("/etc/") and "@." not in source else []
    own += [path for path in state.get("DropInPaths", "").split() if path.startswith(f"{_UNITS}/{unit}.d/")]
    # `systemctl disable` removes these, and `enable` makes only those that the unit's [Install] section names.
    own += sorted(
        link for kind in ("wants", "requires") for link in glob.glob(f"{_UNITS}/*.{kind}/{glob.escape(unit)}")
    )
    enabled = state.get("UnitFileState") in ("enabled", "generated")
    return ServiceDefinition("systemd", unit, f"the unit {unit}", source, tuple(own), enabled=enabled)


def _script(process: Process, others: list[Process]) -> ServiceDefinition | None:
    def mentions_it(name: str) -> bool:
        text = files.read_text(f"/etc/init.d/{name}") or ""
        named = re.findall(r"/[\w./-]+\.pid", text)
        pid_files = [*named, f"/run/{name}.pid", f"/run/{name}/{name}.pid"]
        return any(
            os.path.isfile(path) and (files.read_text(path) or "").strip() == str(process.pid) for path in pid_files
        )

    if os.path.isdir("/run/systemd/system"):
        return None
    scripts = [name for name in files.names_in("/etc/init.d") if os.path.isfile(f"/etc/init.d/{name}")]
    found = [name for name in scripts if mentions_it(name)]
    if not found and not others and left_by_a_script(process.pid):
        found = [name for name in scripts if "etcd" in name]
    name = next((name for name in found if _starts_at_boot(name)), found[0] if len(found) == 1 else None)
    if name is None:
        return None
    path = f"/etc/init.d/{name}"
    return ServiceDefinition("sysv", name, f"the init script {path}", path, (path,), enabled=_starts_at_boot(name))


def _starts_at_boot(script_name: str) -> bool:
    """In any run level: another tool's script need not start in all four, as ours does."""
    return bool(glob.glob(f"/etc/rc[2-5].d/S??{glob.escape(script_name)}"))


def left_by_a_script(pid: int) -> bool:
    """Under runit, supervisord or a container's shim it would be started again, whatever script is lying about."""
    while (pid := int("".join(processes.read(pid, "stat").rpartition(") ")[2].split()[1:2]) or 0)) > 1:
        if processes.read(pid, "comm").strip() not in (*_WRAPPERS, "daemon"):
            return False
    return True


def _listens_as(process: Process, manifest: str) -> bool:
    url = (process.flag("listen-peer-urls") or "").split(",")[0]
    return bool(re.search(rf"{re.escape(url)}(?!\d)", manifest))


def _pod(process: Process, others: list[Process]) -> ServiceDefinition | None:
    """Every manifest that listens where the process does: the kubelet loads stray copies too."""
    paths = [f"{MANIFESTS}/{name}" for name in files.names_in(MANIFESTS) if not name.startswith(".")]
    texts = {path: files.read_text(path) or "" for path in paths if os.path.isfile(path)}
    found = [path for path, text in texts.items() if _listens_as(process, text)]
    # The address may be filled in as the pod starts.
    found = found or [
        path
        for path, text in texts.items()
        if re.search(r"(?i)[\s/\"']etcd[\s\"'].*data[-_]dir", text, re.S)
        and not any(_listens_as(other, text) for other in others)
    ]
    if not found or (len(found) > 1 and others):
        return None
    name = os.path.basename(found[0]).partition(".")[0]
    return ServiceDefinition("static-pod", name, f"the manifest {found[0]}", found[0], tuple(found))


def _monit_checks(service: str) -> list[str]:
    """monit would start the old service again as soon as it was stopped."""
    starts = rf"(?im)^\s*(re)?start\b.*[\s/]{re.escape(service)}(\.service)?[\s\"']"
    found = []
    for path in (*(path for pattern in _MONIT_FILES for path in sorted(glob.glob(pattern))), *_MONIT_SETTINGS):
        text = files.read_text(path) or "" if os.path.isfile(path) else ""
        if not re.search(starts, text):
            continue
        if path in _MONIT_SETTINGS or len(re.findall(r"(?im)^\s*check\s+(process|program|host)\b", text)) > 1:
            remedy = "Move etcd's check to a file of its own in the folder that monit includes, and reload monit."
            raise Failure(f"monit's check of etcd shares {path} with other settings", remedy)
        found.append(path)
    return found


def dismiss(definition: ServiceDefinition, process: Process | None, our_unit: str) -> None:
    """Stop it for good. Its files have been copied, so they go."""
    kind, name = definition.kind, definition.name
    for check in definition.checks:
        monit.remove(check)
    if kind == "systemd":
        attempt(["systemctl", "disable", "--", name], 60)
        # Units that require this one would be stopped along with it, and nothing would start them again.
        attempt(["systemctl", "stop", "--job-mode=ignore-dependencies", "--", name], 2 * _GRACE_SECONDS)
    elif kind == "sysv" and os.path.exists(definition.source):
        sysv.disable_at_boot(name)
        _run_script(definition.source, "stop")
    for path in definition.files:
        files.unlink(path)
        files.sync(os.path.dirname(path))
    if process:
        _end(process.pid, _KUBELET_SECONDS if kind == "static-pod" else 0)
    if kind == "systemd":
        run(["systemctl", *(["daemon-reload"] if name == our_unit else ["mask", "--", name])], _REMEDY)
        attempt(["systemctl", "reset-failed", "--", name], 30)


def _end(pid: int, patience: float) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        if processes.wait_until(lambda: processes.ended(pid), patience):
            return
        processes.send_signal(pid, number)
        patience = _GRACE_SECONDS
    processes.wait_until(lambda: processes.ended(pid), patience)


def unmask(definition: ServiceDefinition) -> None:
    mask = f"{_UNITS}/{definition.name}"
    if definition.kind == "systemd" and os.path.realpath(mask) == os.devnull:
        files.unlink(mask)


def reinstate(definition: ServiceDefinition, running: bool) -> None:
    """Its files are back in place."""
    kind, name = definition.kind, definition.name
    if kind == "systemd":
        run(["systemctl", "daemon-reload"], _REMEDY)
        if definition.enabled:
            attempt(["systemctl", "enable", "--", name], 60)
        attempt(["systemctl", "reset-failed", "--", name], 30)
        # Most such units report ready only once the member has a quorum.
        run(["systemctl", "start", "--no-block", "--", name], _REMEDY)
    elif kind == "sysv":
        if definition.enabled:
            sysv.enable_at_boot(name)
        if not running:
            _run_script(definition.source, "start")
    if definition.checks and machine.has_program("monit") and attempt(["monit", "-t"], 30).returncode == 0:
        attempt(["monit", "reload"], 30)


def _run_script(path: str, action: str) -> None:
    """With no pipe and in a session of its own, since the etcd that it starts may keep both."""
    quiet = subprocess.DEVNULL
    script = subprocess.Popen([path, action], stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)
    processes.wait_until(lambda: script.poll() is not None, 2 * _GRACE_SECONDS)
