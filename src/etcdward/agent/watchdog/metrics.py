"""What etcd's own metrics leave out, as a file for node_exporter's textfile collector.

Times are written, never ages: the file of a watchdog that has died must not go on looking fresh.
"""

from __future__ import annotations

import contextlib
import os
import threading
import time
from typing import NamedTuple, get_args

from etcdward.agent.backup import state
from etcdward.agent.etcd import data
from etcdward.agent.os import files
from etcdward.agent.watchdog import policy
from etcdward.agent.watchdog.expiry import expiries
from etcdward.protocol.backup import BackupState, Recording
from etcdward.protocol.site import Site

# Under Prometheus's shortest usual scrape interval.
_EVERY_SECONDS = 10.0
# A healthy disk takes milliseconds. The watchdog must go on when this is the disk that has stalled.
_WRITE_SECONDS = 0.2
# Each metric's label, if it has one, and its meaning.
FAMILIES = {
    "heartbeat_timestamp_seconds": ("", "When the watchdog wrote this."),
    "member_condition": ("condition", "1 for the condition in which the watchdog finds the member."),
    "member_trouble": ("trouble", "1 while the member has a trouble that no restart would cure."),
    "data_volume_free_bytes": ("", "What etcd may still write to the volume that holds its data."),
    "watchdog_held_back": ("reason", "1 while the watchdog would act on the member, but may not."),
    "watchdog_actions_total": ("action", "What the watchdog has done to the member since it started."),
    "backup_timestamp_seconds": ("stage", "When the newest backup to pass this stage here was taken, or 0."),
    "backup_due_timestamp_seconds": ("stage", "When this stage becomes overdue here."),
    "changes_timestamp_seconds": ("stage", "Every change before this time has passed this stage here."),
    "backup_off_host": ("", "0 if the destination of the last copy was on this host's own disk."),
    "job_failing": ("stage", "1 if this scheduled job failed the last time."),
    "certificate_expiry_timestamp_seconds": ("role", "When the certificate expires, or 0 if it is damaged."),
}
Readings = dict[str, dict[str, float]]


class Watch(NamedTuple):
    """`condition` is None where the process runs only for the scheduled jobs."""

    condition: str | None
    held_back: str | None
    acts: dict[str, int]
    troubles: dict[str, bool]


class Publisher:
    def __init__(self, site: Site, cluster: str, path: str) -> None:
        self._site, self._path = site, path
        # Not "cluster", which Prometheus set-ups commonly attach to every target.
        self._labels = f'etcd_cluster="{cluster}",member="{site.name}"'
        self._writer: threading.Thread | None = None
        self._last: Watch | None = None
        self._due = 0.0

    def publish(self, watch: Watch) -> None:
        if (watch == self._last and time.monotonic() < self._due) or (self._writer and self._writer.is_alive()):
            return
        self._last, self._due = watch, time.monotonic() + _EVERY_SECONDS
        self._writer = threading.Thread(target=self._write, args=(watch,), daemon=True)
        self._writer.start()
        self._writer.join(_WRITE_SECONDS)

    def _write(self, watch: Watch) -> None:
        # The heartbeat then grows old, and that has an alert.
        with contextlib.suppress(OSError):
            known = state.read(self._site)
            readings: Readings = {
                "heartbeat_timestamp_seconds": {"": time.time()},
                **_of_watch(watch),
                "data_volume_free_bytes": {"": data.tightest_volume(self._site).free},
                **of_jobs(known),
                **of_recording(known, state.recording(self._site) or Recording()),
                "certificate_expiry_timestamp_seconds": {**expiries(self._site)},
            }
            os.replace(draft(self._path, _text(readings, self._labels)), self._path)


def draft(path: str, text: str) -> str:
    """Writes beside `path`, under a name that the collector ignores. Not synced: etcd may need that disk."""
    files.make_folder(os.path.dirname(path), 0o755)
    # The folder may be the collector's, so whatever is there is not followed.
    files.unlink(f"{path}.new")
    with open(f"{path}.new", "x") as file:
        file.write(text)
    return f"{path}.new"


def _of_watch(watch: Watch) -> Readings:
    if watch.condition is None:
        return {}
    return {
        "member_condition": {each: each == watch.condition for each in get_args(policy.Condition)},
        "member_trouble": {**watch.troubles},
        "watchdog_held_back": {watch.held_back: 1} if watch.held_back else {},
        "watchdog_actions_total": {**watch.acts},
    }


def of_jobs(known: BackupState) -> Readings:
    settings = known.settings
    stages = ["take", "verify", *["copy"] * bool(settings.to)] if settings and settings.scheduled else []
    jobs = stages + ["defrag"] * bool(settings and settings.defrag)
    return {
        "backup_timestamp_seconds": {stage: known.done[stage].time if stage in known.done else 0 for stage in stages},
        "backup_due_timestamp_seconds": {stage: known.overdue_at(stage) or 0 for stage in stages},
        "backup_off_host": {"": known.off_host} if "copy" in stages and "copy" in known.done else {},
        "job_failing": {job: job in known.failed for job in jobs},
    }


def of_recording(known: BackupState, recording: Recording) -> Readings:
    if not (known.settings and known.settings.continuous):
        return {}
    stages = {"record": recording.recorded, **({"copy": recording.copied} if known.settings.to else {})}
    return {"changes_timestamp_seconds": {stage: max(when, known.since) for stage, when in stages.items()}}


def _text(readings: Readings, labels: str) -> str:
    lines = []
    for family, values in readings.items():
        name, (label, meaning) = f"etcdward_{family}", FAMILIES[family]
        kind = "counter" if name.endswith("_total") else "gauge"
        lines += [f"# HELP {name} {meaning}", f"# TYPE {name} {kind}"] if values else []
        for key, value in values.items():
            own = f',{label}="{key}"' if label else ""
            lines.append(f"{name}{{{labels}{own}}} {int(value)}")
    return "\n".join(lines) + "\n"
