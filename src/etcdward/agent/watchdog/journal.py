"""The watchdog's latest events, and the acts that count against its budget."""

from __future__ import annotations

import contextlib
import threading
import time

from etcdward.agent.os import files
from etcdward.agent.watchdog.places import read
from etcdward.protocol.watchdog import JournalEntry, JournalFile

KEPT = 200
# A healthy disk takes milliseconds. The watchdog must go on when this is the disk that has stalled.
_WRITE_SECONDS = 0.5


class Journal:
    def __init__(self, path: str) -> None:
        self._path = path
        stored = read(path, JournalFile) or JournalFile()
        self.events = list(stored.events)
        self.acts = list(stored.acts)
        self._writer: threading.Thread | None = None
        self._unsaved = False

    def spend(self, act: str) -> None:
        self.acts = [*self.acts, (time.time(), act)][-KEPT:]
        self._unsaved = True

    def note(self, event: str, condition: str, message: str) -> JournalEntry:
        entry = JournalEntry(round(time.time(), 3), event, condition, message[:500])
        self.events = [*self.events, entry][-KEPT:]
        self._unsaved = True
        return entry

    def save(self) -> None:
        """What a full or stalled disk does not take still counts in memory, and is written by a later call."""
        if self._unsaved and not (self._writer and self._writer.is_alive()):
            self._unsaved = False
            text = files.json_text(JournalFile(tuple(self.acts), tuple(self.events)))
            self._writer = threading.Thread(target=self._write, args=(text,), daemon=True)
            self._writer.start()
            self._writer.join(_WRITE_SECONDS)

    def _write(self, text: str) -> None:
        with contextlib.suppress(OSError):
            files.replace(self._path, text)
            return
        self._unsaved = True
