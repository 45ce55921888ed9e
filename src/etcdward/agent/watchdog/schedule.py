"""Starting the jobs when they are due. Each runs in a child of its own, so none can hold up another."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections.abc import Callable

from etcdward.agent.backup import state
from etcdward.agent.failure import Failure
from etcdward.agent.os import commands, processes
from etcdward.agent.os.children import die_with_parent
from etcdward.agent.watchdog import scheduled_job
from etcdward.protocol.backup import BackupState, JobFailure, Recording
from etcdward.protocol.site import Site
from etcdward.protocol.stored import RecordedCluster
from etcdward.protocol.values import replace

# After a failure. A trial restore is heavy, and what fails it seldom passes by itself.
_RETRY_SECONDS = {"take": 60, "copy": 60, "verify": 1800, "record": 5}
# Only a job that hangs, as on a dead network mount, takes this long: 8 GiB there and back at 1 MB/s is less.
_DEADLINE_SECONDS = 6 * 3600
# An older gap has been told of before the watchdog was last started.
_NEWS_SECONDS = 60


def due(
    known: BackupState, cluster: RecordedCluster, member: str, now: float, recording: Recording | None = None
) -> list[str]:
    """Each member has its own moment in every period, so the backups of a cluster are evenly spread."""
    settings, done = known.settings, known.done
    voters = sorted(peer.name for peer in cluster.peers if not peer.learner)
    if not (settings and cluster.cluster_id and member in voters):
        return []

    def recent(when: float, period: int) -> bool:
        moment = now - (now - period * voters.index(member) / len(voters)) % period
        return moment <= when <= now + period

    def stale(job: str, period: int) -> bool:
        mark = done.get(job)
        return not (mark and mark.cluster_id == cluster.cluster_id and recent(mark.time, period))

    def failed_at(job: str) -> float:
        return known.failed[job].time if job in known.failed else 0

    def rested(job: str) -> bool:
        pause = min(_RETRY_SECONDS[job], settings.verify_every if job == "verify" else settings.every)
        return not 0 <= now - failed_at(job) < pause

    last = done["take"].id if "take" in done else ""
    has_gap = settings.continuous and recording is not None and recording.needs_backup_after == last
    jobs = ["take"] if has_gap or stale("take", settings.every) else []
    jobs += ["record"] if settings.continuous else []
    if newest := done.get("take"):
        if settings.to and known.offered != state.offer(known, newest.id):
            jobs.append("copy")
        if stale("verify", settings.verify_every) and done.get("verify") != newest:
            jobs.append("verify")
    jobs = [job for job in jobs if settings.scheduled and rested(job)]
    if defrag := settings.defrag:
        looked = max(known.defrag_looked, failed_at("defrag"))
        jobs += [] if recent(looked, defrag.every) else ["defrag"]
    return jobs


class Jobs:
    def __init__(self, site: Site, report: Callable[[str, str], object]) -> None:
        self._site, self._report = site, report
        self._running: dict[str, tuple[int, float]] = {}
        # Also kept here, for a child that could not write down its failure.
        self._failed: dict[str, float] = {}
        self._gap: tuple[int, int] | None = None
        self._recording_fails = False

    def tick(self) -> None:
        """Never waits."""
        self._reap()
        known = state.read(self._site)
        if not known.settings:
            return
        recording = state.recording(self._site) if known.settings.continuous else None
        self._tell_of(recording or Recording())
        unwritten = {job: JobFailure(when, "", "") for job, when in self._failed.items()}
        known = replace(known, failed={**unwritten, **known.failed})
        with contextlib.suppress(Failure, OSError):
            for job in due(known, state.recorded_cluster(self._site), self._site.name, time.time(), recording):
                if job not in self._running:
                    self._running[job] = (self._fork(job), time.monotonic())

    def _tell_of(self, recording: Recording) -> None:
        """The recorder does not end when it fails, so its troubles are read from its report."""
        failure = recording.problem or recording.copy_problem
        own = [span for span in recording.spans if span.cluster_id == recording.spans[-1].cluster_id]
        gap = (own[-2].last, own[-1].first) if len(own) > 1 else None
        if gap and gap != self._gap and recording.recorded - own[-1].since < _NEWS_SECONDS:
            self._report(
                "backup-failed", f"this host could not record the changes between revisions {gap[0]} and {gap[1]}"
            )
            self._report("backup-recovered", "a new backup has been taken, and recording goes on from there")
        if failure and not self._recording_fails:
            self._report(
                "backup-failed",
                f"changes are not being {'recorded' if recording.problem else 'copied'}: {failure.message}",
            )
        elif self._recording_fails and not failure:
            self._report("backup-recovered", "changes are being recorded and copied again")
        self._gap, self._recording_fails = gap or self._gap, failure is not None

    def end(self) -> None:
        """Whoever waits for this process to end may then delete what the jobs were writing."""
        pids = [pid for pid, _ in self._running.values()]
        for pid in pids:
            processes.send_signal(pid, signal.SIGKILL)
        processes.wait_until(lambda: all(map(processes.ended, pids)), 1)

    def _fork(self, job: str) -> int:
        pid = os.fork()
        if pid:
            return pid
        status = 1
        try:
            _become_child()
            # On a busy host, the recorder must still keep up.
            os.nice(0 if job == "record" else 10)
            status = scheduled_job.run(self._site, job)
        except Exception as error:
            state.note_failure(self._site, job, Failure(repr(error), "Report this as a bug in etcdward."))
        finally:
            os._exit(status)

    def _reap(self) -> None:
        for job, (pid, began) in list(self._running.items()):
            if job != "record" and time.monotonic() - began > _DEADLINE_SECONDS:
                os.kill(pid, signal.SIGKILL)
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                del self._running[job]
                self._ended(job, status)

    def _ended(self, job: str, status: int) -> None:
        """Only the first of a run of failures is reported, and the end of it."""
        if os.WIFSIGNALED(status):
            remedy = "See whether the host ran out of memory, or a disk or mount hangs."
            state.note_failure(self._site, job, Failure(f"it was killed by signal {os.WTERMSIG(status)}", remedy))
        kind = "defrag" if job == "defrag" else "backup"
        if status and job not in self._failed:
            told = state.read(self._site).failed.get(job)
            why = told.message if told else "no reason was recorded"
            self._report(f"{kind}-failed", f"the {job} job failed: {why}")
        if status:
            self._failed[job] = time.time()
        elif self._failed.pop(job, None):
            self._report(f"{kind}-recovered", f"the {job} job works again")


def _become_child() -> None:
    die_with_parent()()
    commands.tether = die_with_parent
    # It must not hold its parent's locks, nor answer signals as its parent would.
    os.closerange(3, 1024)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
