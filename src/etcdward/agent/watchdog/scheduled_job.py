"""What a scheduled job does, in its own process."""

from __future__ import annotations

import time

from etcdward.agent.backup import copying, encrypted_trial, state, store, taking, trial, turn
from etcdward.agent.backup.recorder import Recorder
from etcdward.agent.failure import Failure
from etcdward.agent.watchdog import defragmenting
from etcdward.protocol.backup import BackupSettings, BackupState
from etcdward.protocol.packing import PackingError
from etcdward.protocol.site import Site

# A backup that is late is worse than two at once.
_LONGEST_WAIT_SECONDS = 600
_RESTART_SECONDS = 30


def run(site: Site, job: str) -> int:
    known = state.read(site)
    settings = known.settings
    if settings is None:
        return 0
    try:
        if job == "record":
            Recorder(site, settings).run()
        elif job == "defrag" and settings.defrag:
            defragmenting.run(site, settings.defrag)
        elif job == "copy":
            copying.copy(site, settings, store.destination(site, settings), known.done["take"].id)
        elif job == "take" and _begins_recording(site, known):
            # Until it is there, this host can keep no change; so it waits for no other host.
            _take(site, settings, "recording")
        elif job in ("take", "verify"):
            with turn.taken(site, min(settings.every / 2, _LONGEST_WAIT_SECONDS)):
                _take_or_verify(site, settings, job)
    except PackingError as error:
        state.note_failure(site, job, Failure(error.cause, error.remedy, error.evidence))
        return 1
    except Failure as failure:
        state.note_failure(site, job, failure)
        return 1
    return 0


def _take(site: Site, settings: BackupSettings, reason: str) -> None:
    """A member that is being restarted or restored is no reason to wake anyone."""
    deadline = time.monotonic() + min(settings.every / 2, _RESTART_SECONDS)
    while True:
        try:
            taking.take(site, settings, reason)
            return
        except Failure as failure:
            if failure.kind != "retry" or time.monotonic() > deadline:
                raise
        time.sleep(1)


def _begins_recording(site: Site, known: BackupState) -> bool:
    recording, last = state.recording(site), known.done.get("take")
    is_first = last is None or last.cluster_id != state.recorded_cluster(site).cluster_id
    asked = recording is not None and recording.needs_backup_after is not None
    return bool(known.settings and known.settings.continuous and (is_first or asked))


def _take_or_verify(site: Site, settings: BackupSettings, job: str) -> None:
    here = store.Folder(state.folder(site))
    if job == "take":
        _take(site, settings, "scheduled")
        return
    newest = state.read(site).done["take"].id
    if settings.encrypt_to:
        encrypted_trial.run(site, settings)
    elif any(each.id == newest and each.encrypted for each in store.manifests(here)):
        # From before encryption was turned off.
        trial.verify(site, here, taking.take(site, settings, "scheduled").id)
    else:
        trial.verify(site, here, newest)
