"""The watchdog's process: look, decide, act, and leave a heartbeat."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import sys
import time

from etcdward.agent import supervisors
from etcdward.agent.failure import Failure
from etcdward.agent.member import exits, lifecycle, replaced, returned
from etcdward.agent.os import files, lock, processes
from etcdward.agent.watchdog import inspection, metrics, policy, remedies, schedule, succession
from etcdward.agent.watchdog.going_back import Probation
from etcdward.agent.watchdog.jobs import Jobs
from etcdward.agent.watchdog.journal import Journal
from etcdward.agent.watchdog.places import Places, read
from etcdward.agent.watchdog.renewal import Renewer
from etcdward.agent.watchdog.sensing import Sensor
from etcdward.protocol.site import Site
from etcdward.protocol.values import convert, to_builtins
from etcdward.protocol.watchdog import Heartbeat, WatchdogSettings

# Each look has etcd render all its metrics.
_LOOK_SECONDS = 2.0
# Between looks, only whether the process is still there.
_GLANCE_SECONDS = 0.2
# How long `status` should wait for the next heartbeat: several rounds of probes, or the slowest remedy.
_BEAT_WITHIN, _BEAT_WITHIN_ACTING = 15.0, 120.0
_ON_EVENT_SECONDS = 30.0

_SYMPTOMS = {
    "crashed": "etcd is not running",
    "frozen": "etcd is frozen",
    "wedged": "etcd is wedged: it runs, but does not answer a local read",
    "stalled-disk": "etcd's disk is stalled or very slow",
}
_ACTS = {"restart": "restarting it", "revive": "having it started again", "hand-over": "handing on leadership"}
# These raise an event when they begin. No restart would cure them.
_TROUBLES = {
    "foreign-service": "another tool's service has come back; `etcdward apply` takes the member back from it",
    "keeps-exiting": "etcd keeps exiting; `etcdward status` says why",
    "replaced": "a restore or recovery has replaced this member's cluster, so it is stopped; its data is kept",
}
_WENT_BACK = "etcd kept exiting with its new settings, so it is back on the earlier ones; correct the spec"
_REASONS = {
    None: "a restart would not help",
    "paused": "the watchdog is paused",
    "locked": "a command holds the host's lock",
    "budget": "the watchdog has used up this hour's attempts",
    "removed": "it was removed from the cluster",
    "no-data": "its data is missing, so it would not start",
}


class Watchdog:
    def __init__(self, settings: WatchdogSettings) -> None:
        self._site = convert(settings.site, Site)
        self._places = places = Places(self._site)
        self._cluster, self._hang = settings.cluster, settings.hang_seconds
        self._interval = min(_LOOK_SECONDS, self._hang / 4)
        self._sensor = Sensor(self._site, patience=self._interval, read_every=self._hang)
        self._loaded = (inspection.digest(places.program), inspection.digest(places.settings))
        self._journal, self._jobs = Journal(places.journal), Jobs()
        # False where the process runs only for the scheduled jobs.
        self._watching = settings.watching
        self._backups = schedule.Jobs(self._site, self._announce)
        self._notifier = succession.Notifier(self._site)
        self._probation = Probation(self._site, self._sensor)
        self._renewer = Renewer(self._site, settings.certificate_seconds) if settings.certificate_seconds else None
        self._renewal_fails = False
        self._troubles: frozenset[str] = frozenset()
        self._memory = policy.Memory()
        self._condition: policy.Condition = "well"
        self._held_back: str | None = None
        # What was reported since the member was last well, so that nobody is paged twice for it.
        self._reported: set[str] = set()
        self._acts: dict[str, int] = dict.fromkeys(policy.BUDGET, 0)
        self._metrics_file = path = settings.metrics_file
        self._metrics = metrics.Publisher(self._site, self._cluster, path) if path else None

    def run(self) -> None:
        try:
            while os.path.exists(self._places.settings):
                due = time.monotonic() + self._interval
                try:
                    self._notifier.tick()
                    self._renew()
                    if self._watching:
                        self._watch()
                    self._backups.tick()
                except Exception as error:
                    # Whatever went wrong, such as a supervisor that does not answer, the next look may go better.
                    self._report("failed", f"the watchdog could not do its job: {error}")
                for failure in self._jobs.tend():
                    self._journal.note("job-failed", self._condition, failure)
                self._beat(_BEAT_WITHIN)
                self._journal.save()
                while (left := due - time.monotonic()) > 0:
                    time.sleep(min(left, _GLANCE_SECONDS))
                    if self._watching and self._sensor.changed():
                        break
        finally:
            self._jobs.end()
            self._backups.end()

    def _renew(self) -> None:
        """Even while paused: it restarts nothing."""
        if not (self._renewer and self._renewer.is_due()):
            return
        held = lock.take(self._site.lock, "the host's watchdog", yielding=True)
        if not isinstance(held, int):
            return
        try:
            self._beat(_BEAT_WITHIN_ACTING)
            if self._renewer.renew():
                self._renewal_fails = False
                self._announce("renewed", "the member's certificates were renewed")
        except (Failure, OSError) as error:
            why = "; ".join([error.message, *error.evidence[-1:]]) if isinstance(error, Failure) else error
            if not self._renewal_fails:
                self._announce("renewal-failed", f"the member's certificates could not be renewed: {why}")
            self._renewal_fails = True
        finally:
            os.close(held)

    def _watch(self) -> None:
        sample = self._sensor.sample()
        if self._keep_stopped(sample) or self._go_back():
            sample = self._sensor.sample()
        self._note_troubles()
        self._memory = policy.remember(self._memory, sample, self._hang)
        self._condition, self._held_back = policy.diagnose(self._memory, self._hang), None
        if self._condition in _SYMPTOMS:
            self._respond(sample)
        elif self._reported and sample.has_leader and self._memory == policy.Memory(sample):
            self._reported.clear()
            self._announce("recovered", "etcd is well again")

    def _keep_stopped(self, sample: policy.Sample) -> bool:
        """Even while paused, and with no budget: two clusters that take writes are worse than none."""

        def generation() -> int | None:
            if (mark := replaced.read(self._site)) is not None:
                return mark.generation
            return sample.successor if sample.successor and succession.overrules(self._site, sample.successor) else None

        if not (self._sensor.supervisor or self._sensor.stranger) or generation() is None:
            return False
        held = lock.take(self._site.lock, "the host's watchdog", yielding=True)
        if not isinstance(held, int):
            return False
        try:
            # A command may have had the lock since the sample was taken, and given the host other data.
            seen = self._sensor.process or self._sensor.stranger
            if not (seen and processes.ended(seen.pid)) and (successor := generation()) is not None:
                lifecycle.stop_replaced(self._site, successor)
        finally:
            os.close(held)
        return True

    def _go_back(self) -> bool:
        if not self._probation.has_failed() or inspection.paused(self._places):
            return False
        held = lock.take(self._site.lock, "the host's watchdog", yielding=True)
        if not isinstance(held, int):
            return False
        try:
            self._beat(_BEAT_WITHIN_ACTING)
            if self._probation.go_back():
                self._announce("went-back", _WENT_BACK)
        except (Failure, OSError) as error:
            why = error.message if isinstance(error, Failure) else error
            self._report("failed", f"etcd keeps exiting with its new settings, and could not go back: {why}")
        finally:
            os.close(held)
        return True

    def _note_troubles(self) -> None:
        found = {
            "foreign-service": (self._sensor.stranger and os.path.exists(self._site.ledger))
            or returned.paths(self._site),
            "keeps-exiting": exits.repeated(exits.counted(self._site, self._sensor.lives), time.time()),
            "replaced": os.path.lexists(self._site.replaced),
        }
        before, self._troubles = self._troubles, frozenset(name for name in found if found[name])
        for name in sorted(self._troubles - before):
            self._announce(name, _TROUBLES[name])

    def _respond(self, sample: policy.Sample) -> None:
        supervisor = self._sensor.supervisor
        assert supervisor
        given = self._circumstances(sample, supervisor)
        act, self._held_back = policy.decide(self._condition, given)
        if act:
            # Only now, so that looking never gets in the way of a command.
            held = lock.take(self._site.lock, "the host's watchdog", yielding=True)
            if isinstance(held, int):
                try:
                    self._act(act, sample, supervisor)
                finally:
                    os.close(held)
                return
            self._held_back = "locked"
        # Commands stop members all the time.
        if given.wanted and (self._condition, self._held_back) != ("crashed", "locked"):
            self._report("held-back", f"{_SYMPTOMS[self._condition]}; left alone, as {_REASONS[self._held_back]}")

    def _circumstances(self, sample: policy.Sample, supervisor: supervisors.Supervisor) -> policy.Circumstances:
        stalled, dead = self._condition == "stalled-disk", sample.pid is None
        return policy.Circumstances(
            now=time.time(),
            acts=self._journal.acts,
            leader=sample.leader,
            wanted=stalled or dead or supervisor.wanted(self._site),
            paused=bool(inspection.paused(self._places)),
            obstacle=None if stalled else remedies.obstacle(self._site, supervisor, dead),
        )

    def _act(self, act: policy.Act, sample: policy.Sample, supervisor: supervisors.Supervisor) -> None:
        # A command may have had the lock since the sample was taken.
        process = supervisors.find_member(self._site)[0]
        if (process.pid if process else None) != sample.pid or not supervisor.wanted(self._site):
            return
        message = f"{_SYMPTOMS[self._condition]}; {_ACTS[act]}"
        self._reported.add(message)
        self._journal.spend(act)
        self._acts[act] += 1
        self._announce(act, message)
        self._beat(_BEAT_WITHIN_ACTING)
        self._journal.save()
        if act != "hand-over":
            self._memory = policy.Memory()
        try:
            if process is None:
                supervisor.revive(self._site)
            elif act == "restart":
                remedies.restart(self._site, supervisor, process, self._condition == "frozen")
            else:
                remedies.hand_over(self._site, process)
        except Failure as failure:
            self._report("failed", f"{_ACTS[act]} failed: {failure.message}")

    def _report(self, event: str, message: str) -> None:
        if message not in self._reported and len(self._reported) < 50:
            self._reported.add(message)
            self._announce(event, message)

    def _announce(self, event: str, message: str) -> None:
        entry = self._journal.note(event, self._condition, message)
        if os.path.exists(self._places.on_event):
            fields = {**to_builtins(entry), "cluster": self._cluster, "member": self._site.name}
            env = {f"ETCDWARD_{name.upper()}": str(value) for name, value in fields.items()}
            self._jobs.start("on_event", ["/bin/sh", self._places.on_event], env, _ON_EVENT_SECONDS)

    def _beat(self, next_within: float) -> None:
        condition = self._condition if self._watching else None
        state = condition, self._held_back, tuple(self._sensor.lives), self._loaded, self._metrics_file
        beat = Heartbeat(os.getpid(), time.monotonic(), next_within, *state)
        path = self._places.heartbeat
        with contextlib.suppress(OSError):
            with open(f"{path}.new", "w") as file:
                file.write(files.json_text(beat))
            os.replace(f"{path}.new", path)
        if self._metrics:
            troubles = {name: name in self._troubles for name in _TROUBLES}
            self._metrics.publish(metrics.Watch(condition, self._held_back, dict(self._acts), troubles))


def main(folder: str) -> None:
    os.umask(0o022)
    os.chdir("/")
    os.environ.clear()
    os.environ.update(PATH="/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", LC_ALL="C.UTF-8")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    settings = read(f"{folder}/settings.json", WatchdogSettings)
    if not settings:
        sys.exit(f"{folder}/settings.json is missing or damaged. Run `etcdward apply`.")
    _be_the_only_one(Places(convert(settings.site, Site)))
    Watchdog(settings).run()


def _be_the_only_one(places: Places) -> None:
    files.make_folder(os.path.dirname(places.pid_file))
    descriptor = os.open(places.pid_file, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o644)
    try:
        # Not the pid file: whoever can read a file can lock it.
        fcntl.flock(os.open(places.folder, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        sys.exit("This member's watchdog is already running.")
    os.ftruncate(descriptor, 0)
    os.write(descriptor, f"{os.getpid()}\n".encode())
