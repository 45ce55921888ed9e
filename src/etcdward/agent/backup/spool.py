"""The changes that have come from the member and are not yet in a segment."""

from __future__ import annotations

import os
import tempfile
import time

from etcdward.agent.backup import contents, state, store
from etcdward.agent.os import files, processes
from etcdward.protocol import changes
from etcdward.protocol.backup import BackupSettings
from etcdward.protocol.segments import Segment
from etcdward.protocol.site import Site

# A segment is cut at this size, and the disk is looked at again each time this much has come.
FULL_BYTES = 16 << 20


class Spool:
    """`position` is the last revision that has come whole. It is a file without a name, so a kill leaves nothing."""

    def __init__(self, site: Site, cluster_id: str, position: int) -> None:
        self._site, self.cluster_id = site, cluster_id
        self.position = self.sealed = position
        self._file = tempfile.TemporaryFile(dir=state.folder(site))  # noqa: SIM115
        # How much of the file is whole revisions, and when the first and the last of those came.
        self.size, self._began, self._ended = 0, 0.0, 0.0

    def close(self) -> None:
        self._file.close()

    def add(self, kind: int, reply: bytes, completes: int | None) -> None:
        now, before = time.time(), self._file.tell()
        if before // FULL_BYTES != (before + len(reply)) // FULL_BYTES:
            contents.require_room(self._site, state.folder(self._site), before + FULL_BYTES)
        self._file.write(changes.framed(now, kind, reply))
        if completes is None:
            return
        if completes > self.position:
            self._began = self._began if self.position > self.sealed else now
            self.position, self.size, self._ended = completes, self._file.tell(), now
        self.drop_fragments()

    @property
    def is_whole(self) -> bool:
        return self._file.tell() == self.size

    def drop_fragments(self) -> None:
        if not self.is_whole:
            self._file.seek(self.size)
            self._file.truncate()

    def seal(self, leases: list[bytes]) -> Segment | None:
        """If this fails, the changes are still here."""
        # As they are now, or a change made just after encryption was turned on would be written in the clear.
        settings = state.read(self._site).settings
        if self.position == self.sealed or settings is None:
            return None
        self.drop_fragments()
        site, folder = self._site, store.Folder(state.folder(self._site)).changes().path
        contents.require_room(site, state.folder(site), self.size)
        files.make_folder(folder, 0o700)
        times = int(self._began * 1000), int(self._ended * 1000) + 1
        segment = Segment(self.cluster_id, self.sealed + 1, self.position, *times, site.name)
        self._file.writelines(changes.framed(self._ended, changes.LEASE, lease) for lease in leases)
        self._file.seek(0)
        try:
            with open(f"{folder}/.sealing", "w+b", opener=files.privately) as file:
                changes.write_block(self._file, file, self.cluster_id, settings.compress, _recipients(site, settings))
                os.fsync(file.fileno())
            # Born in its folder, it has the right SELinux label already.
            os.replace(file.name, f"{folder}/{segment.name}")
            files.sync(folder)
            self.sealed, self.size = self.position, 0
        finally:
            self._file.seek(self.size)
            self._file.truncate()
        return segment


def _recipients(site: Site, settings: BackupSettings) -> list[str]:
    """With that of a trial restore that is under way."""
    pid, _, recipient = (files.read_text(site.run_file("trial-recipient")) or "").partition(" ")
    on_trial = settings.encrypt_to and recipient and not processes.ended(int(pid))
    return [*settings.encrypt_to, *([recipient] if on_trial else [])]
