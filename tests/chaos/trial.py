"""One operation under one fault, and then the promises."""

import os
import re
import signal
import time
from contextlib import nullcontext, suppress

from tests.chaos.bed import PATIENCE, eventually, is_only_slow
from tests.chaos.faults import FAULTS
from tests.chaos.hosts import state_of
from tests.chaos.operations import OPERATIONS, TRUE
from tests.chaos.promises import Violation, require
from tests.chaos.sentry import Sentry
from tests.support.waiting import wait_until

# From the announcement of a step to the fault, so that it also meets steps that are half done.
_DELAYS = (0, 0, 0.03, 0.1, 0.3, 0.6)
_STEP = re.compile(r"^([a-d])\S*: (?!waiting)(.*)", re.MULTILINE)
_STOPS_A_MEMBER = ("restart: ", "remove from the cluster", "stop etcd", "go back to", "remove the service")


class Trial:
    def __init__(self, bed, operation, fault, random):
        self._bed, self._random = bed, random
        self._operation = OPERATIONS[operation](bed, random)
        self._fault = FAULTS[fault](bed, self._operation, random)
        self._sentry = None
        self.result = {"operation": operation, "fault": fault, "landed": False}

    def carry_out(self):
        bed, operation = self._bed, self._operation
        self._sentry = eventually(lambda: Sentry(bed), "every member serves")
        operation.prepare()
        self.result["detail"] = operation.detail
        with self._sentry if operation.keeps_quorum else nullcontext():
            runs = self._converge(self._run_under_fault())
        if self._sentry.violation:
            raise self._sentry.violation
        self.result["exits"] = [run.returncode for run in runs]
        # Nothing but a run changes what a member starts with, so what holds now is what the last one left.
        eventually(bed.all_serve, TRUE)
        eventually(bed.runs_as_declared, TRUE)
        eventually(lambda: operation.check(runs), TRUE)
        operation.tidy()
        bed.keeps_its_data()
        for host in bed.hosts.values():
            if host.set_aside():
                host.sh("rm -r /var/lib/etcd/*set-aside*")

    def _run_under_fault(self):
        (step, count), delay = self._random.choice(self._operation.moments), self._random.choice(_DELAYS)
        run = self._bed.spawn(*self._operation.command)

        def announced():
            return [name for name, text in _STEP.findall(run.stderr) if text.startswith(step)][count - 1 :]

        wait_until(lambda: announced() or run.returncode is not None, f"the step {step}", 5 * PATIENCE, 0.02)
        self.result["at"] = f"{step.strip(': ')} #{count} +{delay} s"
        if announced():
            # A command with few steps would be over by then.
            time.sleep(delay if len(self._operation.moments) > 3 else min(delay, 0.03))
            victim = self._choose_victim(announced()[0], run)
            if _hold(run) and victim:
                self._strike(run, victim)
            _release(run)
        return self._bed.finish(run)

    def _choose_victim(self, acted_on, run):
        """Half the time the host that is being worked on, and otherwise any."""
        hosts = self._random.sample(self._operation.targets, len(self._operation.targets))
        if self._random.random() < 0.5:
            hosts.sort(key=lambda host: host.name != acted_on)
        # In the middle of a rebuild, there may be no etcd to freeze yet.
        while not (victim := next(filter(self._fault.can_hit, hosts), None)) and run.returncode is None:
            time.sleep(0.05)
        return victim

    def _strike(self, run, victim):
        fault, sentry, steps = self._fault, self._sentry, _STEP.findall(run.stderr)
        sentry.fault_begins(victim.name, fault.takes_it_out)
        # The step in hand was chosen before the fault. So may the next be, unless the run has yet to look again.
        name, text = steps[-1]
        sentry.excuse(name)
        may_be_blind = not (text.startswith("restart: ") and sentry.has_yet_to_restart(name))
        what = fault.set(run, victim)
        self.result |= {"landed": bool(what), "what": what, "seconds": fault.seconds}
        self._bed.note(f"FAULT: {what}, after `{name}: {text}`")
        began = time.monotonic()
        _release(run)
        while (lasted := time.monotonic() - began) < fault.seconds and (run.returncode is None or lasted < 1):
            following = _STEP.findall(run.stderr)[len(steps) :]
            if following and may_be_blind:
                may_be_blind = False
                if following[0][1].startswith(_STOPS_A_MEMBER):
                    sentry.excuse(following[0][0])
            time.sleep(0.02 if may_be_blind else 0.2)
        sentry.fault_ends()
        fault.heal(victim)
        self._bed.note("HEALED")

    def _converge(self, first):
        """With the fault healed, the same command must finish the job, once the last run's agents have let go."""
        runs, command, failures = [first], self._operation.command, []
        deadline = time.monotonic() + PATIENCE
        while runs[-1].returncode:
            require(runs[-1].returncode in (1, 3) or runs[-1] is first, "a rerun converges", runs[-1])
            previous, command = command, self._operation.next_command(runs[-1])
            if runs[-1] is not first and is_only_slow(runs[-1]) and time.monotonic() < deadline:
                time.sleep(3)
            elif runs[-1] is not first and command == previous:
                failures.append(runs[-1].json()["error"]["message"])
                self.result["failed_reruns"] = failures
                # A member may need a moment more after its host or its links are back, and the message says so.
                if len(failures) > 2:
                    raise Violation("a rerun converges", runs[-1])
                time.sleep(5)
            runs.append(self._bed.finish(self._bed.spawn(*command)))
        return runs


def _hold(run):
    """Stop the run where it is. False if it has already given its answer."""
    if run.returncode is None:
        os.kill(run.pid, signal.SIGSTOP)
        wait_until(lambda: state_of(run.pid) in ("T", "Z"), "the run to stand still", interval=0.002)
    return run.returncode is None and not run.stdout


def _release(run):
    if run.returncode is None:
        with suppress(ProcessLookupError):
            os.kill(run.pid, signal.SIGCONT)
