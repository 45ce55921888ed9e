"""The faults that strike the run, its links and the backups' destination.

Each is set while the run is held still at one of its steps, and is healed after its own time.
"""

import os
import signal
import subprocess
import time
import tomllib
from pathlib import Path

from tests.chaos.promises import require
from tests.support.process import command_line
from tests.support.waiting import wait_until

# An agent gives up its lock after 30 s without a heartbeat, so a run that was held for long may rightly lose it.
_LOCK_IS_SURE_SECONDS = 20


class Fault:
    # Whether it harms a member, which no other fault of the run may then be aimed at; and counts it as down meanwhile.
    harms_a_member = takes_it_out = False
    # Whether it comes with no other that harms a member, since together they could lose a write whatever etcdward did.
    comes_alone = False
    # Whether it lasts until `repair` is run.
    needs_repair = False
    keeps_locks = acts_everywhere = False
    # Some faults outlast SSH's 15 s of patience, and the watchdog's 8 s.
    lengths = (1, 2, 2, 3, 3, 4, 12, 20)

    def __init__(self, trial, random):
        self.trial, self.bed, self.random = trial, trial.bed, random
        self.seconds, self.variant = random.choice(self.lengths), random.random()
        self.victim = None

    @staticmethod
    def suits(operation):
        return True

    @property
    def harmed(self):
        return {self.victim.name} if self.harms_a_member else set()

    def prepare(self):
        """Before the operation begins."""

    def can_hit(self, host):
        return True

    def set(self, run):
        """Returns a description, or nothing if it found nothing to strike."""
        raise NotImplementedError

    def has_ended(self, lasted):
        return lasted >= self.seconds

    def heal(self):
        """Most need it."""


class Killed(Fault):
    lengths = (0,)

    def set(self, run):
        run.kill()
        return "SIGKILL"


class SshCut(Fault):
    _rule = None

    def set(self, run):
        victim = self.victim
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

    def heal(self):
        if self._rule:
            subprocess.run(["ip", "rule", "delete", *self._rule], check=True)


class DeadDestination(Fault):
    keeps_locks, lengths = True, (4, 12, 20)

    def set(self, run):
        if self.variant < 0.5:
            self.bed.s3.stop()
            return "the destination refuses connections"
        self._drop_its_packets("add")
        return "the destination hangs"

    def heal(self):
        if self.variant < 0.5:
            self.bed.s3.start()
        else:
            self._drop_its_packets("delete")

    def _drop_its_packets(self, verb):
        subprocess.run(["ip", "rule", verb, "ipproto", "tcp", "sport", str(self.bed.s3.port), "blackhole"], check=True)


class SecondOperator(Fault):
    keeps_locks, acts_everywhere, lengths = True, True, (0,)

    def set(self, run):
        """A colleague acts from a checkout that lacks the change under way."""
        bed, operation = self.bed, self.trial.operation
        harmed = {name for fault in self.trial.faults if fault.victim for name in fault.harmed}
        known = list(tomllib.loads(operation.spec_before)["members"])
        spared = [name for name in known if name not in harmed] or known
        command = (["apply"], ["restart"], ["defrag"], ["stop", self.random.choice(spared)])[int(self.variant * 4)]
        spec = bed.cluster.spec_path
        current = spec.read_text()
        spec.write_text(operation.spec_before)
        self._rival = rival = bed.spawn(*command)
        wait_until(lambda: rival.returncode is not None or ": restart: " in rival.stderr, "the second operator", 600)
        spec.write_text(current)
        is_locked = operation.locks and all(fault.keeps_locks for fault in self.trial.faults)
        if is_locked and time.monotonic() - self.trial.held_at < _LOCK_IS_SURE_SECONDS:
            require(rival.returncode == 3 and "holds the lock" in rival.stderr, "one operator at a time", rival)
        self.needs_repair = command[0] == "stop" and rival.returncode != 3
        return f"a colleague ran {' '.join(command)}"

    def heal(self):
        """It may go on for a while, and must not keep the other faults from being healed."""
        self.trial.rivals.append(self._rival)
