"""What a scheduled job does, in its own process."""

from __future__ import annotations

from etcdward.agent.backup import copying, state, store, taking, trial, turn
from etcdward.agent.failure import Failure
from etcdward.agent.watchdog import defragmenting
from etcdward.protocol.site import Site

# A backup that is late is worse than two at once.
_LONGEST_WAIT_SECONDS = 600


def run(site: Site, job: str) -> int:
    settings = state.read(site).settings
    if settings is None:
        return 0
    try:
        if job == "defrag" and settings.defrag:
            defragmenting.run(site, settings.defrag)
        elif job == "copy":
            copying.copy(site, settings, store.destination(site, settings), state.read(site).done["take"].id)
        elif job in ("take", "verify"):
            with turn.taken(site, min(settings.every / 2, _LONGEST_WAIT_SECONDS)):
                if job == "take":
                    taking.take(site, settings.cluster, settings.keep, "scheduled")
                else:
                    trial.verify(site, store.Folder(state.folder(site)), state.read(site).done["take"].id)
    except Failure as failure:
        state.note_failure(site, job, failure)
        return 1
    return 0
