"""The faults that strike a member's host."""

import os
import shlex
import signal
import threading
from contextlib import suppress

from tests.chaos.faults import Fault, SshCut
from tests.chaos.hosts import PEER_PORTS
from tests.support.layouts.host import UNIT
from tests.support.process import command_line

OLD_UNIT = "Description=etcd, as the old tool sets it up"


class HostFault(Fault):
    harms_a_member = takes_it_out = True


class Crash(HostFault):
    lengths = (0, 0, 1, 1, 3, 20)

    def set(self, run):
        self.victim.lab.crash(self.victim.name)
        return f"{self.victim.name} crashed"

    def has_ended(self, lasted):
        """The lab takes a host to have booted once it answers on SSH."""
        cuts = (fault for fault in self.trial.faults if isinstance(fault, SshCut) and fault.victim.name in self.harmed)
        return super().has_ended(lasted) and all(cut.has_ended(lasted) for cut in cuts)

    def heal(self):
        self.victim.lab.up(*self.harmed)


class PowerLoss(Crash):
    def set(self, run):
        for name in self.harmed:
            self.bed.hosts[name].disk.cut_power()
        self.victim.lab.crash(*self.harmed)
        return f"{', '.join(sorted(self.harmed))} lost power"


class Blackout(PowerLoss):
    comes_alone = True

    @property
    def harmed(self):
        return {host.name for host in self.trial.operation.targets}


class RolledBack(Crash):
    """The host boots from a copy of its disk that was taken before the operation."""

    comes_alone = needs_repair = True

    @staticmethod
    def suits(operation):
        return operation.can_spare_a_disk and operation.stays_managed

    def prepare(self):
        self._host = self.random.choice(self.bed.members)
        self._host.disk.save()

    def can_hit(self, host):
        return host is self._host

    def set(self, run):
        super().set(run)
        self.victim.disk.roll_back()
        self.trial.operation.undone_on = self.victim
        return f"{self.victim.name} rolled back"


class Partition(HostFault):
    def set(self, run):
        if self.variant < 0.4:
            self.victim.lab.cut(self.victim.name)
            return f"{self.victim.name} cut off from everyone"
        self._routes("add")
        return f"{self.victim.name} cut off from its peers"

    def heal(self):
        if self.variant < 0.4:
            self.victim.lab.heal(self.victim.name)
        else:
            self._routes("delete")

    def _routes(self, verb):
        peers = (host.address for host in self.bed.hosts.values() if host is not self.victim)
        self.victim.sh("\n".join(f"ip route {verb} blackhole {address}" for address in peers))


class OneWay(HostFault):
    """As a firewall does it: connections to the peer port work in one direction only."""

    keeps_locks = True

    def set(self, run):
        self._rules("add")
        return f"{self.victim.name} {'cannot call' if self.variant < 0.5 else 'cannot be called by'} its peers"

    def heal(self):
        self._rules("delete")

    def _rules(self, verb):
        port = "dport" if self.variant < 0.5 else "sport"
        peers = (host.address for host in self.bed.hosts.values() if host is not self.victim)
        ports = "-".join(map(str, PEER_PORTS))
        self.victim.sh("\n".join(f"ip rule {verb} to {peer} ipproto tcp {port} {ports} blackhole" for peer in peers))


class Frozen(HostFault):
    keeps_locks = True

    def can_hit(self, host):
        return host.etcd() is not None

    def set(self, run):
        self._etcd = self.victim.etcd()
        return self._signal(signal.SIGSTOP) and f"etcd on {self.victim.name} frozen"

    def has_ended(self, lasted):
        """A restart cures it."""
        return super().has_ended(lasted) or not (self._etcd and self._etcd.alive)

    def heal(self):
        self._signal(signal.SIGCONT)

    def _signal(self, number):
        with suppress(ProcessLookupError):
            if self._etcd and self._etcd.alive:
                os.kill(self._etcd.pid, number)
                return True
        return False


class SlowDisk(HostFault):
    takes_it_out, lengths = False, (4, 12, 20)

    def set(self, run):
        stall, self._healed = 0.3 + 2 * self.variant, threading.Event()
        self._thread = threading.Thread(target=self._stall, args=(stall,))
        self._thread.start()
        return f"writes on {self.victim.name} take {stall:.1f} s"

    def _stall(self, seconds):
        while not self._healed.wait(0.1):
            with self.victim.disk.stalled():
                self._healed.wait(seconds)

    def heal(self):
        self._healed.set()
        self._thread.join()


class FullDisk(HostFault):
    # etcd lives on for a while in space that it has reserved. If it dies, it is missed as a process.
    takes_it_out = False

    def set(self, run):
        self.victim.sh("fallocate -l 1t /filler || :; ! cat /dev/zero >>/filler-end")
        return f"disk of {self.victim.name} full"

    def heal(self):
        self.victim.sh("rm -f /filler /filler-end; sync -f /")


class OldTool(HostFault):
    """The tool that ran etcd before writes its own unit again, and restarts the member."""

    takes_it_out, keeps_locks, needs_repair, lengths = False, True, True, (0,)

    @staticmethod
    def suits(operation):
        return operation.stays_managed

    def can_hit(self, host):
        return (etcd := host.etcd()) is not None and etcd.supervisor == "systemd"

    def set(self, run):
        if not (words := (etcd := self.victim.etcd()) and command_line(etcd.pid)):
            return None
        service = f"User=etcd\nRestart=always\nExecStart={shlex.join(words)}"
        unit = f"[Unit]\n{OLD_UNIT}\n[Service]\n{service}\n[Install]\nWantedBy=multi-user.target\n"
        self.victim.sh(f"cat >{UNIT}; systemctl daemon-reload; systemctl --no-block restart etcd", input=unit)
        return f"the old tool took {self.victim.name} back"
