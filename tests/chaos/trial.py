"""One operation under its faults, and then the promises."""

import os
import re
import signal
import time
from contextlib import nullcontext, suppress

from tests.chaos import aftermath
from tests.chaos.bed import PATIENCE, eventually, is_only_slow
from tests.chaos.catalog import FAULTS, OPERATIONS
from tests.chaos.hosts import state_of
from tests.chaos.operations import TRUE
from tests.chaos.promises import Violation, require
from tests.chaos.sentry import Sentry
from tests.support.waiting import wait_until

# From the announcement of a step to the faults, so that they also meet steps that are half done.
_DELAYS = (0, 0, 0.03, 0.1, 0.3, 0.6)
# The share of first reruns that are killed in their turn.
_KILLED_AGAIN = 0.3
_STEP = re.compile(r"^([a-d])\S*: (?!waiting)(.*)", re.MULTILINE)
_STOPS_A_MEMBER = ("restart: ", "remove from the cluster", "stop etcd", "go back to", "remove the service", "take over")


class Trial:
    def __init__(self, bed, operation, faults, random):
        self.bed, self._random = bed, random
        self.operation = OPERATIONS[operation](bed, random)
        self.faults = {FAULTS[name](self, random): name for name in faults}
        self.held_at, self.rivals = None, []
        self._sentry, self._needs_repair = None, False
        self.result = {"operation": operation, "faults": faults, "landed": {}}

    def carry_out(self):
        bed, operation = self.bed, self.operation
        self._sentry = eventually(lambda: Sentry(bed), "every member serves")
        for each in (*self.faults, operation):
            each.prepare()
        self.result["detail"] = operation.detail
        with self._sentry if operation.keeps_quorum else nullcontext():
            runs = self._converge(self._run_under_faults())
        if self._sentry.violation:
            raise self._sentry.violation
        self.result["exits"] = [run.returncode for run in runs]
        operation.resume()
        if self._needs_repair:
            aftermath.advice_works(bed)
        # Nothing but a run changes what a member starts with, so what holds now is what the last one left.
        eventually(bed.all_serve, TRUE)
        eventually(bed.runs_as_declared, TRUE)
        eventually(lambda: operation.check(runs), TRUE)
        operation.tidy()
        aftermath.advice_works(bed)
        bed.keeps_its_data()
        aftermath.a_moment_comes_back(bed, self._random)
        for host in bed.hosts.values():
            if host.set_aside():
                host.sh(f"rm -r {host.data_dir}/*set-aside*")

    def _run_under_faults(self):
        (step, count), delay = self._random.choice(self.operation.moments), self._random.choice(_DELAYS)
        run = self.bed.spawn(*self.operation.command)

        def announced():
            return [name for name, text in _STEP.findall(run.stderr) if text.startswith(step)][count - 1 :]

        wait_until(lambda: announced() or run.returncode is not None, f"the step {step}", 5 * PATIENCE, 0.02)
        self.result["at"] = f"{step.strip(': ')} #{count} +{delay} s"
        if announced():
            # A command with few steps would be over by then.
            time.sleep(delay if len(self.operation.moments) > 3 else min(delay, 0.03))
            if _hold(run):
                self.held_at = time.monotonic()
                self._strike(run, announced()[0])
        for rival in self.rivals:
            self.bed.finish(rival)
        return self.bed.finish(run)

    def _choose_victim(self, fault, acted_on, taken):
        """Half the time the host that is being worked on, and otherwise any."""
        hosts = self._random.sample(self.operation.targets, len(self.operation.targets))
        if self._random.random() < 0.5:
            hosts.sort(key=lambda host: host.name != acted_on)
        free = (host for host in hosts if not (fault.harms_a_member and host.name in taken))
        return next(filter(fault.can_hit, free), None)

    def _strike(self, run, acted_on):
        sentry, steps, active = self._sentry, _STEP.findall(run.stderr), []
        # The step in hand was chosen before the faults. So may the next be, unless the run has yet to look again.
        name, text = steps[-1]
        sentry.excuse(name)
        may_be_blind = not (text.startswith("restart: ") and sentry.has_yet_to_restart(name))
        try:
            for fault in self.faults:
                self._set(fault, run, acted_on, active)
            self.bed.note(f"That was after `{name}: {text}`")
            began = time.monotonic()
            _release(run)
            while active:
                following, lasted = _STEP.findall(run.stderr)[len(steps) :], time.monotonic() - began
                if following and may_be_blind:
                    may_be_blind = False
                    if following[0][1].startswith(_STOPS_A_MEMBER):
                        sentry.excuse(following[0][0])
                is_over = lasted > 1 and all(each.returncode is not None for each in (run, *self.rivals))
                self._heal([fault for fault in active if is_over or fault.has_ended(lasted)], active)
                time.sleep(0.02 if may_be_blind else 0.2)
        finally:
            self._heal(list(active), active)
            _release(run)

    def _set(self, fault, run, acted_on, active):
        fault.victim = self._choose_victim(fault, acted_on, {name for each in active for name in each.harmed})
        if fault.victim:
            self._sentry.fault_begins(fault.harmed, fault.takes_it_out)
            what = fault.set(run)
            active.append(fault)
            if what:
                self.result["landed"][self.faults[fault]] = what
                self._needs_repair |= fault.needs_repair
                self.operation.disturbed |= fault.harmed | {*(self.bed.hosts if fault.acts_everywhere else ())}
                self.bed.note(f"FAULT: {what}, for {fault.seconds} s")

    def _heal(self, faults, active):
        for fault in faults:
            active.remove(fault)
            self._sentry.fault_ends(fault.harmed)
            fault.heal()
            self.bed.note(f"HEALED: {self.faults[fault]}")

    def _converge(self, first):
        """With the faults healed, the same command must finish the job, once the last run's agents have let go."""
        bed, runs, command, failures = self.bed, [first], self.operation.command, []
        deadline = time.monotonic() + PATIENCE
        while runs[-1].returncode:
            was_struck = runs[-1] is first or runs[-1].returncode == -signal.SIGKILL
            require(runs[-1].returncode in (1, 3) or was_struck, "a rerun converges", runs[-1])
            previous, command = command, self.operation.next_command(runs[-1])
            if not was_struck and is_only_slow(runs[-1]) and time.monotonic() < deadline:
                time.sleep(3)
            elif not was_struck and command == previous:
                failures.append(runs[-1].json()["error"]["message"])
                self.result["failed_reruns"] = failures
                # A member may need a moment more after its host or its links are back, and the message says so.
                if len(failures) > 2:
                    raise Violation("a rerun converges", runs[-1])
                if self._needs_repair:
                    bed.finish(bed.spawn("repair"))
                time.sleep(5)
            rerun = bed.spawn(*command)
            if len(runs) == 1 and self._random.random() < _KILLED_AGAIN:
                self._kill_at_a_step(rerun)
            runs.append(bed.finish(rerun))
        return runs

    def _kill_at_a_step(self, run):
        steps, delay = self._random.choice((1, 1, 2, 3)), self._random.choice(_DELAYS)
        wait_until(
            lambda: len(_STEP.findall(run.stderr)) >= steps or run.returncode is not None, "a step", 5 * PATIENCE, 0.02
        )
        time.sleep(delay)
        if _hold(run):
            run.kill()


def _hold(run):
    """Stop the run where it is. False if it has already given its answer."""
    if run.returncode is None:
        os.kill(run.pid, signal.SIGSTOP)
        wait_until(lambda: state_of(run.pid) in ("T", "Z"), "the run to stand still", interval=0.002)
    if run.stdout:
        _release(run)
    return run.returncode is None and not run.stdout


def _release(run):
    if run.returncode is None:
        with suppress(ProcessLookupError):
            os.kill(run.pid, signal.SIGCONT)
