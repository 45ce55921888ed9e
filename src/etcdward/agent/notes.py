"""What every host keeps a copy of and any command may add to: the certificates that were issued, and the history."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence

from etcdward.agent.os import files, lock
from etcdward.agent.watchdog.places import Places, read
from etcdward.protocol.certificates import Issued, IssuedFile, still_listed
from etcdward.protocol.history import History, HistoryEntry, merged
from etcdward.protocol.site import Site
from etcdward.protocol.watchdog import JournalFile

_LOCK_SECONDS = 20


def _may_write(site: Site, path: str) -> bool:
    """Not on a host that `destroy` would not clean, nor over the file of a later etcdward."""
    return os.path.exists(site.record) and not files.is_newer(files.read_text(path))


def note_issued(site: Site, certificates: Sequence[Issued]) -> bool:
    if not _may_write(site, site.issued):
        return False
    files.make_folder(os.path.dirname(site.lock))
    with lock.held(site.run_file("notes.lock"), _LOCK_SECONDS):
        known = (files.load(site.issued, IssuedFile) or IssuedFile()).certificates
        files.replace(site.issued, files.json_text(IssuedFile(still_listed([*known, *certificates], time.time()))))
    return True


def read_commands(site: Site) -> History:
    """With what the host's watchdog has done."""
    events = (read(Places(site).journal, JournalFile) or JournalFile()).events
    author = f"the watchdog of {site.name}"
    own = (
        HistoryEntry(f"{site.name}-{each.at:.3f}-{each.event}", each.at, author, each.event, "noted", each.message)
        for each in events
    )
    return merged([files.load(site.history, History) or History(), History(tuple(own))])


def note_commands(site: Site, history: History) -> None:
    if _may_write(site, site.history):
        files.make_folder(os.path.dirname(site.lock))
        with lock.held(site.run_file("notes.lock"), _LOCK_SECONDS):
            files.replace(site.history, files.json_text(merged([read_commands(site), history])))
