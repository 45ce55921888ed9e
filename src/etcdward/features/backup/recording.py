"""What `status` says of the recording of changes. One host that keeps up is enough for the whole cluster."""

from collections.abc import Iterator, Mapping
from itertools import pairwise

from etcdward.core.cluster.observed import Observed
from etcdward.core.reports import Finding
from etcdward.core.times import span, timestamp
from etcdward.protocol import segments
from etcdward.protocol.backup import BackupState, Recording, Span

# Time for a member to restart, or for a first backup of some gigabytes.
_LAG_SECONDS = 120


def _recordings(s: Observed) -> dict[str, Recording]:
    found = ((key, facts.recording) for key, facts in s.facts.items() if key not in s.replaced)
    return {key: recording for key, recording in found if recording and s.spec.backup.continuous}


def spans(s: Observed) -> tuple[Span, ...]:
    """On the hosts, and of the present timeline."""
    held = (each for recording in _recordings(s).values() for each in recording.spans)
    return tuple(segments.joined(each for each in held if each.cluster_id == s.cluster_id))


def findings(s: Observed, hosts: Mapping[str, BackupState]) -> Iterator[Finding]:
    """`hosts` are those that are set up as the spec says."""
    if not (s.spec.backup.continuous and hosts and s.witness):
        return
    own, last = _recordings(s), s.cluster.last_procedure if s.cluster else None
    began = max(min(state.since for state in hosts.values()), last.time if last else 0)
    running_since = min((facts.process_started or 0 for facts in s.facts.values() if facts.process), default=0)
    jobs = {"recorded": {key: (each.recorded, each.problem) for key, each in own.items()}}
    if s.spec.backup.to:
        jobs["copied to the destination"] = {key: (each.copied, each.copy_problem) for key, each in own.items()}
    for done, progress in jobs.items():
        causes = {key: problem for key, (_, problem) in progress.items() if problem}
        latest = max((at for at, _ in progress.values()), default=0)
        # No change is made while every member is down, and a boot makes a host forget how far it had come.
        until = max(began, latest, 0 if latest and causes else running_since)
        if s.hosts_time - until > _LAG_SECONDS:
            evidence = tuple(f"{key}: {'; '.join([each.message, *each.evidence[-1:]])}" for key, each in causes.items())
            remedy = next(
                (each.remedy for each in causes.values()), "Run `etcdward backup now`, which shows what fails."
            )
            yield Finding(
                f"no change has been {done} for {span(s.hosts_time - until)}", remedy, None, evidence, "backup"
            )
            return


def warnings(s: Observed) -> Iterator[str]:
    for key, recording in _recordings(s).items():
        for done, problem in (("record", recording.problem), ("copy", recording.copy_problem)):
            if problem:
                yield f"{key}: it cannot {done} changes, and will try again: {problem.message}"
    yield from gaps(spans(s))[-1:]


def gaps(found: tuple[Span, ...]) -> list[str]:
    return [
        f"The changes between revisions {before.last} and {after.first} were not recorded, so no moment from "
        f"{timestamp(before.until)} to {timestamp(after.since)} can be restored."
        for before, after in pairwise(sorted(found, key=lambda each: (each.cluster_id, each.first)))
        if before.cluster_id == after.cluster_id
    ]
