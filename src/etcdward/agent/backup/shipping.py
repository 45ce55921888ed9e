"""Copying segments to the destination, in a thread of its own so that a dead destination holds up no recording.

The leader's host sends each as it is written. The others look now and then, and send what is still missing. They look
sooner after an election, and for as long as they find something to send: the leader's host may not be recording.
"""

from __future__ import annotations

import contextlib
import os
import threading
import time

from etcdward.agent.backup import contents, retention, state, store, upkeep
from etcdward.agent.failure import Failure
from etcdward.agent.member import session
from etcdward.protocol import segments
from etcdward.protocol.backup import BackupSettings, JobFailure, Manifest
from etcdward.protocol.segments import Segment
from etcdward.protocol.site import Site

# How often the destination is listed, and small segments are joined.
_LOOK_SECONDS = 120
_RETRY_SECONDS = 5
# A follower leaves younger ones to the leader.
_PATIENCE_SECONDS = 20
_SOON_SECONDS = 30


class Shipper:
    def __init__(self, site: Site, settings: BackupSettings) -> None:
        self._site, self._settings = site, settings
        self.copied = 0.0
        self.problem: JobFailure | None = None
        self._leader, self._leads, self._recorded, self._next_look = 0, False, 0.0, 0.0
        self._there: list[Segment] = []
        self._manifests: list[Manifest] = []
        # Those from before encryption was turned on, which stay on the host.
        self._plain: set[Segment] = set()
        self._news = threading.Event()
        threading.Thread(target=self._run, daemon=True).start()

    def tell(self, recorded: float, leader: int, member: int) -> None:
        """Every change before the time `recorded` is in a segment on this host."""
        if leader != self._leader:
            self._look_within(0 if leader == member else _SOON_SECONDS)
        self._leader, self._leads, self._recorded = leader, leader == member, recorded
        self._news.set()

    def _look_within(self, seconds: float) -> None:
        self._next_look = min(self._next_look, time.monotonic() + seconds)

    def _run(self) -> None:
        while True:
            self._news.wait(_LOOK_SECONDS)
            self._news.clear()
            try:
                self._round()
                self.problem = None
            except (Failure, OSError) as error:
                self.problem, self._next_look = state.told(error), 0
                time.sleep(_RETRY_SECONDS)

    def _round(self) -> None:
        looking = time.monotonic() >= self._next_look
        if looking:
            self._next_look = time.monotonic() + min(_LOOK_SECONDS, self._settings.every)
        if self._settings.to and (looking or self._leads):
            self._ship(store.destination(self._site, self._settings), looking)
        if looking:
            upkeep.join(self._site)

    def _ship(self, there: store.Store, looking: bool) -> None:
        recorded, here = self._recorded, store.Folder(state.folder(self._site))
        if looking:
            if isinstance(there, store.Folder):
                state.claim(self._site, there.path)
            self._manifests, self._there = store.manifests(there), store.segments_in(there)
            self._require_one_history()
        held = store.segments_in(here)
        left_out = {*retention.expired_segments(held, self._manifests, self._settings), *self._plain}
        missing = [each for each in retention.uncovered(held, self._there) if each not in left_out]
        sent = [each for each in missing if self._leads or each.ended / 1000 < time.time() - _PATIENCE_SECONDS]
        self._send(there, here, sent)
        self.copied = min([recorded, *(each.began / 1000 for each in missing if each not in sent)])
        if sent and not self._leads:
            self._look_within(_SOON_SECONDS)
        if looking:
            self._replace_small_ones(there, here, [each for each in held if each not in self._plain])

    def _require_one_history(self) -> None:
        """If the hosts' backups were rolled back with their data, only the destination shows it."""
        with contextlib.suppress(OSError, Failure), session.opened(self._site) as channel:
            cluster_id, revision = session.head(channel)
            state.require_one_history(self._site, cluster_id, revision, segments.newest(self._there, cluster_id))

    def _send(self, there: store.Store, here: store.Folder, wanted: list[Segment]) -> None:
        folder = here.changes().path
        damaged = [each for each in wanted if upkeep.flaw_of(folder, each)]
        upkeep.set_aside(here, damaged)
        sound = [each for each in wanted if each not in damaged]
        if self._settings.encrypt_to:
            self._plain |= {each for each in sound if not upkeep.is_encrypted(folder, each)}
            sound = [each for each in sound if each not in self._plain]
        if sound and isinstance(there, store.Folder):
            contents.require_room(
                self._site, there.path, sum(os.path.getsize(f"{folder}/{each.name}") for each in sound)
            )
        there.changes().put_all(folder, [each.name for each in sound])
        self._there = sorted({*self._there, *sound})

    def _replace_small_ones(self, there: store.Store, here: store.Folder, held: list[Segment]) -> None:
        """They go only once the segment that was joined from them has been read back.

        Another host's stay, since it may have seen in time the changes that this one caught up on later.
        """
        own = [each for each in self._there if each.member == self._site.name]
        for joined in [each for each in held if len(retention.within(each, own)) > 1][-2:]:
            self._send(there, here, [joined])
            with there.changes().at_hand([joined.name], here.path) as folder:
                is_whole = os.path.exists(f"{folder}/{joined.name}") and not upkeep.flaw_of(folder, joined)
            needless = retention.within(joined, own) if is_whole else [joined]
            there.changes().delete(*(each.name for each in needless))
            self._there = sorted({*self._there} - {*needless})
