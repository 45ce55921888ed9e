"""What an etcd that something else started is really running with."""

from __future__ import annotations

import os
import re
from functools import lru_cache

from etcdward.agent.etcd import releases, settings
from etcdward.agent.os import custody, files, processes
from etcdward.agent.os.processes import Process
from etcdward.protocol.site import Site

# etcd's own, for the settings that we must know to find it and ask it.
_DEFAULTS = {
    "name": "default",
    "listen-client-urls": "http://localhost:2379",
    "listen-peer-urls": "http://localhost:2380",
    "advertise-client-urls": "http://localhost:2379",
}


def with_settings(process: Process) -> Process:
    flags = {**_DEFAULTS, **given(process).flags}
    flags.setdefault("data-dir", f"{flags['name']}.etcd")
    paths = {name for name, value in flags.items() if value and name.endswith(("-file", "-dir"))}
    return process._replace(settings={**flags, **{name: on_host(process.pid, flags[name]) for name in paths}})


def given(process: Process) -> settings.Settings:
    return _given(process.pid, tuple(process.argv))


@lru_cache(maxsize=64)
def _given(pid: int, argv: tuple[str, ...]) -> settings.Settings:
    def read(path: str) -> str | None:
        path = on_host(pid, path)
        return files.read_text(path) if os.path.isfile(path) else None

    environ = processes.environment(pid)
    try:
        return settings.effective(list(argv), environ, read)
    except (OSError, ValueError) as error:
        return settings.Settings({}, None, [f"its configuration file cannot be read: {error}"])


@lru_cache(maxsize=256)
def on_host(pid: int, path: str) -> str:
    """The host's name for a path of the process, which may be relative, or inside a container."""
    try:
        path = os.path.normpath(os.path.join(os.readlink(f"/proc/{pid}/cwd"), path))
        inside = f"/proc/{pid}/root{path}"
        if not os.path.exists(inside):
            return path
        return next((name for name in _names(pid, path) if _same(name, inside)), inside)
    except OSError:
        return path


def in_pod(process: Process) -> bool:
    """A kubelet need not make cgroups for its pods, but it gives each these files."""
    mounts = (root for _, root, point in _mounts(process.pid) if point in ("/etc/hosts", "/dev/termination-log"))
    given_by_kubelet = any(re.search(r"/pods/[\w-]+/(etc-hosts$|containers/)", root) for root in mounts)
    # Where the host is itself a pod, all its processes have them.
    return "kubepods" in process.cgroup or (given_by_kubelet and not _same(f"/proc/{process.pid}/root", "/"))


def _same(one: str, other: str) -> bool:
    return os.path.exists(one) and os.path.samefile(one, other)


def _names(pid: int, path: str) -> list[str]:
    """The path itself, then where the host has mounted the same part of the same file system."""
    device, root, point = max((m for m in _mounts(pid) if _under(m[2], path)), key=lambda m: len(m[2]), default=_NONE)
    within = os.path.normpath(f"{root}/{path[len(point) :]}").replace("//", "/")
    ours = (m for m in _mounts("self") if m[0] == device and _under(m[1], within))
    return [path, *(os.path.normpath(f"{m[2].rstrip('/')}/{within[len(m[1]) :].lstrip('/')}") for m in ours)]


_NONE = ("", "/", "/")


def _under(folder: str, path: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def _mounts(pid: int | str) -> list[tuple[str, str, str]]:
    """The device, the part of it that is mounted, and where."""

    def plain(field: str) -> str:
        return re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), field)

    rows = (line.split(" ") for line in processes.read(pid, "mountinfo").splitlines())
    return [(row[2], plain(row[3]), plain(row[4])) for row in rows]


def using(site: Site, strangers: list[Process], data_dir: str) -> Process | None:
    """The one that has this data, however it was told so."""

    for process in map(with_settings, strangers):
        named = os.path.realpath(process.flag("data-dir") or "") == os.path.realpath(data_dir)
        if named and custody.could_use(process, data_dir):
            intact = releases.intact(site)
            return process._replace(tools=f"{site.install_dir}/{intact[-1]}" if intact else None)
    return None
