"""Keeping each host's watchdog installed, current and running."""

from collections.abc import Iterator

from msgspec.structs import replace

from etcdward.core.cluster.situation import Situation
from etcdward.core.outcomes import Do, Outcome
from etcdward.core.remedies import APPLY, advised
from etcdward.core.reports import Finding, WatchdogEvent, WatchdogStatus
from etcdward.core.step import Step
from etcdward.core.times import timestamp
from etcdward.features.watchdog import files as render
from etcdward.features.watchdog.steps import InstallWatchdog, RemoveWatchdog, fingerprint, wanted_files, wanted_init
from etcdward.protocol.watchdog import WatchdogFacts


def _our_hosts(s: Situation) -> list[tuple[str, WatchdogFacts | None]]:
    return [(member.name, facts.watchdog) for member, facts in s.present if s.record(member.name)]


def dismiss_watchdog(s: Situation) -> Outcome | None:
    """Before any supervisor is told to restart hung members itself, so that one party has that job."""
    steps: list[Step] = []
    for key, found in () if s.spec.watchdog.enabled else _our_hosts(s):
        if found and not s.spec.has_scheduled_jobs:
            steps.append(RemoveWatchdog(key))
        elif found and (fault := _fault(s, key, found)):
            steps.append(InstallWatchdog(key, fault, watching=False))
    return Do(tuple(steps)) if steps else None


def keep_watchdog(s: Situation) -> Outcome | None:
    steps = []
    for key, found in _our_hosts(s) if s.spec.watchdog.enabled or s.spec.has_scheduled_jobs else ():
        if found is None:
            steps.append(InstallWatchdog(key, None, s.spec.watchdog.enabled))
        elif fault := _fault(s, key, found):
            steps.append(InstallWatchdog(key, fault, s.spec.watchdog.enabled))
    return Do(tuple(steps)) if steps else None


def mend_watchdog(s: Situation) -> Outcome | None:
    """Only one that does not work, and only with settings that the hosts have already."""
    steps = []
    for key, found in _our_hosts(s) if s.spec.watchdog.enabled or s.spec.has_scheduled_jobs else ():
        if found is None:
            steps.append(InstallWatchdog(key, None, s.spec.watchdog.enabled))
        elif (not found.running or found.silent) and not _differing(s, key, found):
            steps.append(InstallWatchdog(key, _fault(s, key, found), s.spec.watchdog.enabled))
    has_changes = any(found and found.running and _differing(s, key, found) for key, found in _our_hosts(s))
    return Do(tuple(steps)) if steps and not has_changes else None


def _differing(s: Situation, key: str, found: WatchdogFacts) -> list[str]:
    wanted = {entry.path: fingerprint(entry) for entry in wanted_files(s, key)}
    # Without root, files belong to whoever runs etcdward.
    anyones = s.hosts[key].member.folder is not None
    there = {path: replace(fact, owner=None) if anyones else fact for path, fact in found.files.items()}
    return sorted(path for path in {*wanted, *there} if wanted.get(path) != there.get(path))


def _fault(s: Situation, key: str, found: WatchdogFacts) -> str | None:
    init = wanted_init(s, key)
    if not found.code_current:
        return "its program is missing, altered or from another version of etcdward"
    if differing := _differing(s, key, found):
        return f"write {', '.join(differing)}"
    if not found.running or found.silent:
        return "it has stopped working" if found.running else "it is not running"
    if not found.runs_as_installed:
        return "it still runs with an earlier program or settings"
    return None if init in (render.DETACHED, *found.enabled) else "it would not start at boot"


def findings(s: Situation, key: str) -> Iterator[Finding]:
    found, name = s.facts[key].watchdog, s.hosts[key].member.name
    if not s.spec.watchdog.enabled:
        if s.spec.has_scheduled_jobs and (found is None or not found.running or found.silent):
            yield advised("watchdog", "the process that runs its scheduled jobs is not running", APPLY, name)
        elif found and found.running and (not s.spec.has_scheduled_jobs or found.condition):
            yield advised("watchdog", "its watchdog is running, but the spec turns it off", APPLY, name)
        return
    if found is None or not found.running or found.silent:
        state = "is not installed" if found is None else "has gone silent" if found.running else "is not running"
        yield advised("watchdog", f"its watchdog {state}, so nothing would restart it if it hung", APPLY, name)
        return
    evidence = tuple(f"{timestamp(entry.at)} {entry.message}" for entry in found.events[-3:])
    if found.condition == "stalled-disk":
        remedy = f"Look at the disk under {s.facts[key].data.path}, and at the kernel's log. A restart would not help."
        yield Finding("its disk is stalled or very slow", remedy, name, evidence, "disk-stalled")
    elif found.held_back == "budget":
        remedy = f"Find the cause in `etcdward logs {name}`, then run `etcdward restart {name}`."
        yield Finding(
            "it keeps failing, and its watchdog has stopped restarting it for now", remedy, name, evidence, "watchdog"
        )
    elif found.held_back == "paused":
        yield advised("watchdog", "it needs a restart, but its watchdog is paused", ("watchdog", "resume", name), name)


def summary(s: Situation, key: str) -> WatchdogStatus | None:
    found = s.facts[key].watchdog
    if found is None or not (s.spec.watchdog.enabled or found.condition):
        return WatchdogStatus(running=False) if s.spec.watchdog.enabled else None
    return WatchdogStatus(
        running=found.running,
        silent=found.silent,
        heartbeat_age=None if found.heartbeat_age is None else round(found.heartbeat_age, 1),
        condition=found.condition,
        paused_until=timestamp(found.paused_until) if found.paused_until else None,
        paused_by=found.paused_by,
        restarts=found.restarts,
        events=tuple(WatchdogEvent(timestamp(e.at), e.event, e.condition, e.message) for e in found.events),
    )
