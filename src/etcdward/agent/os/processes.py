"""Processes and listening ports, read from /proc."""

from __future__ import annotations

import contextlib
import os
import socket
import sys
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from etcdward.agent.os import account
from etcdward.protocol import facts

# These mark an etcd that is run for a moment, to check flags or a backup.
_PASSING = frozenset({"--version", "--name=throwaway"})


class Process(NamedTuple):
    pid: int
    argv: list[str]
    user: str
    cgroup: str
    # Only for an etcd that something else started: its settings from every source, with paths as the host sees
    # them, and the folder to take etcdctl from.
    settings: dict[str, str] | None = None
    tools: str | None = None

    def flag(self, name: str) -> str | None:
        if self.settings is not None:
            return self.settings.get(name)
        prefix = f"--{name}="
        return next((arg[len(prefix) :] for arg in reversed(self.argv) if arg.startswith(prefix)), None)

    @property
    def unit(self) -> str | None:
        last = self.cgroup.rpartition("/")[2]
        return last if last.endswith(".service") else None

    def report(self, supervisor: str | None = None, with_args: bool = True) -> facts.Process:
        settings = tuple(sorted(self.settings.items())) if self.settings and with_args else None
        argv = tuple(self.argv if with_args else self.argv[:1])
        mark = environment(self.pid).get(facts.ENVIRONMENT_MARK, "") if supervisor else ""
        return facts.Process(self.pid, argv, self.user, supervisor, self.unit, settings, mark)


def read(pid: int | str, name: str) -> str:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def environment(pid: int) -> dict[str, str]:
    return dict(pair.partition("=")[::2] for pair in read(pid, "environ").split("\0"))


def pids() -> Iterator[int]:
    return (int(name) for name in os.listdir("/proc") if name.isdigit())


def inspect(pid: int) -> Process | None:
    """None for a process that has ended, even if nobody has reaped it."""
    argv = read(pid, "cmdline").split("\0")[:-1]
    uid = read(pid, "status").partition("\nUid:")[2].split()[:1]
    if not argv or not uid:
        return None
    lines = [line.split(":", 2) for line in read(pid, "cgroup").splitlines()]
    # A host can have both of these hierarchies, of which its systemd uses one.
    paths = [path for _, controller, path in lines if controller in ("name=systemd", "")]
    cgroup = max(paths, key=lambda path: (path.endswith(".service"), len(path)), default="")
    return Process(pid, argv, account.user_name(int(uid[0])), cgroup)


def started_at(pid: int) -> float | None:
    """By the wall clock."""
    ticks = read(pid, "stat").rpartition(") ")[2].split()[19:20]
    booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    return booted + int(ticks[0]) / os.sysconf("SC_CLK_TCK") if ticks else None


def etcd_processes(in_any_network: bool = False) -> list[Process]:
    named = (pid for pid in pids() if read(pid, "comm") == "etcd\n")
    found = (inspect(pid) for pid in named if in_any_network or _shares_network(pid))
    return [process for process in found if process and _PASSING.isdisjoint(process.argv)]


def etcd_is_ending() -> bool:
    """An etcd has lost its command line, and so its identity, but may still hold its ports."""
    return any(read(pid, "comm") == "etcd\n" and not read(pid, "cmdline") and not ended(pid) for pid in pids())


def _shares_network(pid: int) -> bool:
    """An etcd in a container with its own network has its own ports and paths, whatever they are called."""
    try:
        return os.readlink(f"/proc/{pid}/ns/net") == os.readlink("/proc/self/ns/net")
    except OSError:
        return True


def ended(pid: int) -> bool:
    """Its ports and file locks are free only once its last thread is gone, which is after its command line is."""
    state = read(pid, "stat").rpartition(") ")[2][:1]
    try:
        return state in ("", "Z", "X") and len(os.listdir(f"/proc/{pid}/task")) <= 1
    except OSError:
        return True


def wait_until(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def send_signal(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)


def listeners() -> Iterator[tuple[str, int, str]]:
    """The address, port and inode of each listening TCP socket."""
    for table, family in (("tcp", socket.AF_INET), ("tcp6", socket.AF_INET6)):
        with contextlib.suppress(FileNotFoundError), open(f"/proc/net/{table}") as file:
            next(file)
            for fields in map(str.split, file):
                # The kernel lists listeners first, and a busy host has a great many other sockets.
                if fields[3] != "0A":
                    break
                address, port = fields[1].split(":")
                words = (int(address[at : at + 8], 16).to_bytes(4, sys.byteorder) for at in range(0, len(address), 8))
                yield socket.inet_ntop(family, b"".join(words)).removeprefix("::ffff:"), int(port, 16), fields[9]


def holder_of(inode: str) -> Process | None:
    for pid in pids():
        with contextlib.suppress(OSError):
            for descriptor in os.listdir(f"/proc/{pid}/fd"):
                with contextlib.suppress(OSError):
                    if os.readlink(f"/proc/{pid}/fd/{descriptor}") == f"socket:[{inode}]":
                        return inspect(pid)
    return None
