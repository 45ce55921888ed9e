"""The faults. Each is set while the run is held still at one of its steps, and is healed when its block ends."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from tests.chaos.promises import require
from tests.support.process import command_line
from tests.support.waiting import wait_until

# An agent gives up its lock after 30 s without a heartbeat, so a run that was held for long may rightly lose it.
_LOCK_IS_SURE_SECONDS = 20


class Fault:
    # Whether the victim's member counts as down while the fault lasts.
    takes_it_out = True
    # Some faults outlast SSH's 15 s of patience, and the watchdog's 8 s.
    lengths = (1, 2, 2, 3, 3, 4, 12, 20)

    def __init__(self, bed, operation, random):
        self.bed, self.operation = bed, operation
        self.seconds, self.variant = random.choice(self.lengths), random.random()

    def can_hit(self, host):
        return True

    def set(self, run, victim):
        """Returns a description."""
        raise NotImplementedError

    def heal(self, victim):
        """Most need it."""


class Killed(Fault):
    takes_it_out, lengths = False, (0,)

    def set(self, run, victim):
        run.kill()
        return "SIGKILL"


class SshCut(Fault):
    takes_it_out = False
    _rule = None

    def set(self, run, victim):
        if self.variant < 0.15:
            self._rule = ["to", victim.address, "ipproto", "tcp", "dport", "22", "blackhole"]
            subprocess.run(["ip", "rule", "add", *self._rule], check=True)
            self.seconds = 25
            return f"packets to sshd on {victim.name} dropped"
        everywhere, self.seconds = self.variant < 0.5, 0
        tasks = Path(f"/proc/{run.pid}/task").glob("*/children")
        children = [int(pid) for task in tasks for pid in task.read_text().split()]
        clients = [pid for pid in children if everywhere or victim.address in command_line(pid)]
        for pid in clients:
            os.kill(pid, signal.SIGKILL)
        return clients and f"connection to {'every host' if everywhere else victim.name} ended"

    def heal(self, victim):
        if self._rule:
            subprocess.run(["ip", "rule", "delete", *self._rule], check=True)


class Crash(Fault):
    lengths = (0, 0, 1, 1, 3, 20)

    def can_hit(self, host):
        return not host.has_volume

    def set(self, run, victim):
        victim.lab.crash(victim.name)
        return f"{victim.name} crashed"

    def heal(self, victim):
        victim.lab.up(victim.name)


class Partition(Fault):
    def set(self, run, victim):
        if self.variant < 0.4:
            victim.lab.cut(victim.name)
            return f"{victim.name} cut off from everyone"
        self._routes("add", victim)
        return f"{victim.name} cut off from its peers"

    def heal(self, victim):
        if self.variant < 0.4:
            victim.lab.heal(victim.name)
        else:
            self._routes("delete", victim)

    def _routes(self, verb, victim):
        peers = (host.address for host in self.bed.hosts.values() if host is not victim)
        victim.sh("\n".join(f"ip route {verb} blackhole {address}" for address in peers))


class Frozen(Fault):
    _etcd = None

    def can_hit(self, host):
        return host.etcd() is not None

    def set(self, run, victim):
        self._etcd = victim.etcd()
        return self._signal(signal.SIGSTOP) and f"etcd on {victim.name} frozen"

    def heal(self, victim):
        self._signal(signal.SIGCONT)

    def _signal(self, number):
        with suppress(ProcessLookupError):
            if self._etcd and self._etcd.alive:
                os.kill(self._etcd.pid, number)
                return True
        return False


class FullDisk(Fault):
    # etcd lives on for a while in space that it has reserved. If it dies, it is missed as a process.
    takes_it_out = False

    def can_hit(self, host):
        return host.has_volume

    def set(self, run, victim):
        victim.fill_volume()
        return f"disk of {victim.name} full"

    def heal(self, victim):
        victim.free_volume()


class SecondOperator(Fault):
    takes_it_out, lengths = False, (0,)

    def set(self, run, victim):
        """A colleague acts from a checkout that lacks the change under way."""
        bed, began = self.bed, time.monotonic()
        command = ("apply", "restart", "defrag")[int(self.variant * 3)]
        spec = bed.cluster.spec_path
        current = spec.read_text()
        spec.write_text(self.operation.spec_before)
        self._rival = rival = bed.spawn(command)
        wait_until(lambda: rival.returncode is not None or ": restart: " in rival.stderr, "the second operator", 600)
        spec.write_text(current)
        if self.operation.locks and time.monotonic() - began < _LOCK_IS_SURE_SECONDS:
            require(rival.returncode == 3 and "holds the lock" in rival.stderr, "one operator at a time", rival)
        return f"a colleague ran {command}"

    def heal(self, victim):
        self.bed.finish(self._rival)


FAULTS = {
    "killed": Killed,
    "ssh-cut": SshCut,
    "crash": Crash,
    "partition": Partition,
    "frozen": Frozen,
    "full-disk": FullDisk,
    "second-operator": SecondOperator,
}
