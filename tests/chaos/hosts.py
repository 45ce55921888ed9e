"""Lab hosts as this machine's kernel sees them, which needs neither their network nor anything of etcdward's."""

import ctypes
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tests.chaos.disks import Disk
from tests.support.process import command_line

DATA_DIR = "/var/lib/etcd"
PEER_PORTS = (2380, 2390)
_CLONE_NEWNET = 0x40000000


class Etcd(NamedTuple):
    """A member's process, numbered as this machine numbers it."""

    pid: int
    flags: dict

    @property
    def alive(self):
        return state_of(self.pid) not in (None, "Z", "X")

    @property
    def supervisor(self):
        if not Path(f"/proc/{self.pid}/root/etc/debian_version").exists():
            return "static-pod"
        return "systemd" if "/etcd.service" in Path(f"/proc/{self.pid}/cgroup").read_text() else "sysv"


def state_of(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][:1]
    except OSError:
        return None


def _pids(cgroup):
    for folder, _, _ in os.walk(cgroup):
        with suppress(OSError):
            yield from map(int, Path(folder, "cgroup.procs").read_text().split())


def join_network(lab):
    """From here on, this thread and all that it starts can reach the lab and nothing else."""
    with open(f"/proc/{next(_pids(lab.folder / 'cgroup/operator'))}/ns/net") as network:
        if ctypes.CDLL(None, use_errno=True).setns(network.fileno(), _CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "cannot join the lab's network")


class Host:
    def __init__(self, lab, name):
        self.lab, self.name, self.address, self.kind = lab, name, lab.address(name), lab.hosts[name][1]
        self.data_dir, self.disk = DATA_DIR, Disk(lab, name)

    def sh(self, script, **options):
        return self.lab.sh(self.name, script, **options)

    def _processes(self):
        return ((pid, command_line(pid)) for pid in _pids(self.lab.folder / f"cgroup/host-{self.name}"))

    def etcd(self):
        """The member, as opposed to a scratch etcd that reads a copy of its data."""
        for pid, words in self._processes():
            flags = dict(word.lstrip("-").partition("=")[::2] for word in words[1:])
            if f"//{self.address}:2379" in flags.get("advertise-client-urls", "") and words[0].endswith("etcd"):
                return Etcd(pid, flags)
        return None

    def path(self, inside):
        sshd = next(pid for pid, words in self._processes() if words and words[0].startswith("sshd: /"))
        return Path(f"/proc/{sshd}/root{inside}")

    def lose_data(self):
        """etcd may notice, and exit before it is killed."""
        self.sh(f"rm -r {self.data_dir}/member; sync -f /; pkill -KILL --exact etcd || :")

    def set_aside(self):
        """The databases in folders that were set aside."""
        return list(self.path(self.data_dir).glob("*set-aside*/snap/db"))

    def log(self):
        pods = "tail -qn 300 /var/log/pods/*/etcd/*.log"
        return self.sh(
            f"journalctl -n 400 -u etcd -u etcd-watchdog || :; tail -n 400 /var/log/etcd.log || :; {pods} || :"
        )
