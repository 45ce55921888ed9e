"""What a scheduled job does, in its own process."""

from __future__ import annotations

from ..failure import Failure
from ..site import Site
from . import copying, defragmenting, state, store, taking, trial, turn

# A backup that is late is worse than two at once.
_LONGEST_WAIT_SECONDS = 600


def run(site: Site, job: str) -> int:
    settings = state.read(site)["settings"]
    try:
        if job == "defrag":
            defragmenting.run(site, settings["defrag"])
            return 0
        if job == "copy":
            copying.copy(site, settings, store.destination(site, settings), state.read(site)["done"]["take"]["id"])
            return 0
        with turn.taken(site, min(settings["every"] / 2, _LONGEST_WAIT_SECONDS)):
            if job == "take":
                taking.take(site, settings["cluster"], settings["keep"], "scheduled")
            else:
                trial.verify(site, store.Folder(site.backup_dir), state.read(site)["done"]["take"]["id"])
    except Failure as failure:
        state.note_failure(site, job, failure)
        return 1
    return 0
