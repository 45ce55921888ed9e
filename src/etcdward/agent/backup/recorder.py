"""Recording every change that the member applies, from the host's newest backup on, until the settings change."""

from __future__ import annotations

import contextlib
import os
import select
import socket
import ssl
import time

from etcdward.agent.backup import contents, state, store
from etcdward.agent.backup.shipping import Shipper
from etcdward.agent.backup.spool import FULL_BYTES, Spool
from etcdward.agent.failure import Failure
from etcdward.agent.member import session
from etcdward.agent.os import files, grpc
from etcdward.protocol import changes, segments
from etcdward.protocol.backup import BackupSettings, JobFailure, Recording, Span
from etcdward.protocol.packing import PackingError
from etcdward.protocol.protobuf import each_field, field, protobuf_fields
from etcdward.protocol.site import Site
from etcdward.protocol.values import replace

# With the time to send it and to elect a leader, this must stay within the 10 s that losing every host may cost.
_SEAL_SECONDS = 4
# etcd sends an open watch each revision by itself, which costs writers more than the 5% that recording may. Above this
# rate they are fetched in batches.
_BUSY_REVISIONS_A_SECOND, _BATCH_SECONDS = 100, 0.5
_RETRY_SECONDS, _SURVEY_SECONDS = 1, 60
_MOST_NEW_LEASES = 2000
# Fields of a WatchResponse.
_CANCELED, _COMPACTED = 4, 5


class Recorder:
    def __init__(self, site: Site, settings: BackupSettings) -> None:
        self._site, self._settings, self._shipper = site, settings, Shipper(site, settings)
        self._spool: Spool | None = None
        self._watch: int | None = None
        # The revision that the member had when it was reached, and the one up to which it has said it is compacted.
        self._late_until = self._compacted = 0
        self._leases: set[int] = set()
        self._recorded, self._surveyed, self._newest_backup = 0.0, -float("inf"), ""
        self._spans: list[Span] = []
        self._needs_backup = False
        self._problem: JobFailure | None = None
        files.unlink(site.run_file("recorder"))
        os.mkfifo(site.run_file("recorder"), 0o600)
        # Whoever writes to this wants the changes so far to be written out.
        self._bell = os.open(site.run_file("recorder"), os.O_RDWR | os.O_NONBLOCK)

    def run(self) -> None:
        while state.read(self._site).settings == self._settings:
            try:
                state.claim(self._site, state.folder(self._site))
                # Or each try would have etcd send a growing backlog, only to throw it away.
                contents.require_room(self._site, state.folder(self._site), 2 * FULL_BYTES)
                with contextlib.closing(self), session.opened(self._site) as channel:
                    self._follow(channel)
                continue
            except (ConnectionError, TimeoutError, socket.timeout, ssl.SSLError):
                pass  # A member that is down is reported as that.
            except PackingError as error:
                self._problem = state.told(Failure(error.cause, error.remedy, error.evidence))
            except (Failure, OSError) as error:
                self._problem = self._problem if getattr(error, "kind", "") == "retry" else state.told(error)
            self._publish()
            time.sleep(_RETRY_SECONDS)
        files.remove(self._site, [self._site.run_file("recording.json"), self._site.run_file("recorder")])

    def close(self) -> None:
        """What has come is kept, even if the member is gone for good."""
        spool, self._spool, self._watch, self._compacted = self._spool, None, None, 0
        self._leases = set()
        if spool:
            with contextlib.closing(spool):
                spool.seal([])
            self._surveyed = -float("inf")

    def _follow(self, channel: grpc.Channel) -> None:
        busy, sealed_at, rang = False, 0.0, True
        while (known := state.read(self._site)).settings == self._settings:
            asked, before = time.time(), self._spool.position if self._spool else 0
            cluster_id, revision = session.head(channel)
            if revision < before or known.rolled_back == cluster_id:
                state.require_one_history(self._site, cluster_id, revision, before)
            self._survey(known.done["take"].id if "take" in known.done else "", cluster_id, revision)
            spool, began = self._spool, time.monotonic()
            if spool and not self._compacted:
                self._receive(channel, spool, _SEAL_SECONDS, revision)
            caught_up = spool is not None and spool.position >= revision
            if rang or not caught_up or began - sealed_at >= _SEAL_SECONDS - _BATCH_SECONDS / 2:
                sealed_at = began
                self._seal(channel, asked if caught_up else 0)
            if spool is None or self._compacted:
                rang = self._rang(_RETRY_SECONDS)
                continue
            if busy and caught_up:
                self._stop_watching(channel, spool)
                rang = self._rang(_BATCH_SECONDS)
            elif caught_up:
                self._receive(
                    channel,
                    spool,
                    sealed_at + _SEAL_SECONDS - time.monotonic(),
                    spool.position + _BUSY_REVISIONS_A_SECOND,
                    self._bell,
                )
                rang = self._rang(0)
            busy = spool.position - (before or spool.position) > _BUSY_REVISIONS_A_SECOND * (time.time() - asked)

    def _rang(self, seconds: float) -> bool:
        return bool(select.select([self._bell], [], [], seconds)[0] and os.read(self._bell, 4096))

    def _receive(self, channel: grpc.Channel, spool: Spool, seconds: float, revision: int, *bell: int) -> None:
        """Until that revision has come, or the time is up. A revision that has begun to come is waited for."""
        if self._watch is None:
            # From one that we have already: at the very revision of a compaction, some releases leave deletions out.
            self._watch = channel.open("Watch/Watch", session.watch_request(b"", spool.position), self._take, more=True)
        deadline = time.monotonic() + seconds
        while not self._compacted and not (spool.is_whole and (spool.position >= revision or spool.size > FULL_BYTES)):
            if not channel.is_open(self._watch):
                raise ConnectionError("etcd ended the watch")
            if not spool.is_whole:
                if not channel.receive(_SURVEY_SECONDS):
                    raise TimeoutError("the rest of a revision did not come")
            elif time.monotonic() > deadline or not channel.receive(deadline - time.monotonic(), *bell):
                break
        if self._compacted:
            self._stop_watching(channel, spool)
            self._surveyed = -float("inf")

    def _take(self, reply: bytes) -> None:
        assert self._spool
        fields = protobuf_fields(reply)
        if fields.get(_COMPACTED):
            self._compacted = fields[_COMPACTED]
        elif fields.get(_CANCELED):
            raise ConnectionError("etcd cancelled the watch")
        elif changes.EVENT in fields:
            kind = changes.LATE_CHANGES if self._spool.position < self._late_until else changes.CHANGES
            self._spool.add(kind, reply, changes.completes(fields))

    def _stop_watching(self, channel: grpc.Channel, spool: Spool) -> None:
        if self._watch is not None:
            channel.cancel(self._watch)
        self._watch = None
        spool.drop_fragments()

    def _survey(self, newest_backup: str, cluster_id: str, revision: int) -> None:
        """Read from the disk what can be restored, and where recording has to go on from."""
        if self._spool and newest_backup == self._newest_backup and time.monotonic() - self._surveyed < _SURVEY_SECONDS:
            return
        if state.recorded_cluster(self._site).cluster_id != cluster_id:
            raise ConnectionError("the member is not of the recorded cluster")
        here = store.Folder(state.folder(self._site))
        manifests = [each for each in store.manifests(here) if each.cluster == self._settings.cluster]
        held = store.segments_in(here)
        state.require_one_history(self._site, cluster_id, revision, segments.newest(held, cluster_id))
        spans = segments.spans(manifests, held)
        ends = [span.last for span in spans if span.cluster_id == cluster_id and span.last >= self._compacted]
        # From the earliest end, so that a gap is filled if etcd still has what is missing.
        if ends and (self._spool is None or self._compacted):
            self.close()
            self._spool, self._late_until = Spool(self._site, cluster_id, min(ends)), revision
        sealed = self._spool.sealed if self._spool else revision
        self._needs_backup = bool(self._compacted) or max(ends, default=0) < sealed
        # A backup that is ahead of the recording is no gap.
        self._spans = [span for span in spans if span.cluster_id != cluster_id or span.first <= sealed]
        self._newest_backup, self._surveyed = newest_backup, time.monotonic()

    def _seal(self, channel: grpc.Channel, recorded: float) -> None:
        """`recorded` is 0 unless the recording has caught up."""
        spool = self._spool
        if spool:
            leases = self._new_leases(channel) if spool.position > spool.sealed else []
            if not spool.is_whole:
                self._stop_watching(channel, spool)
            start = spool.sealed
            spool.seal(leases)
            self._spans = [
                replace(span, last=spool.sealed, until=max(span.until, recorded))
                if span.cluster_id == spool.cluster_id and start <= span.last <= spool.sealed
                else span
                for span in self._spans
            ]
            if spool.sealed > start and all(span.last != spool.sealed for span in self._spans):
                self._surveyed = -float("inf")
        self._recorded, self._problem = self._recorded if self._needs_backup else recorded or self._recorded, None
        status = session.ask(channel, "Maintenance/Status")
        self._shipper.tell(self._recorded, status.get(4, 0), protobuf_fields(status[1])[2])
        self._publish()

    def _new_leases(self, channel: grpc.Channel) -> list[bytes]:
        """A change names its key's lease, but not how long that is. Later ones have higher IDs."""
        listed = each_field(channel.call("Lease/LeaseLeases", b"") or b"")
        alive = {protobuf_fields(lease).get(1, 0) for number, lease in listed if number == 2}
        new = sorted(alive - self._leases)[-_MOST_NEW_LEASES:]
        self._leases = self._leases & alive | set(new)
        replies = (channel.call("Lease/LeaseTimeToLive", field(1, lease)) for lease in new)
        return [reply for reply in replies if reply and protobuf_fields(reply).get(4)]

    def _publish(self) -> None:
        needs = self._newest_backup if self._needs_backup else None
        copied, copy_problem = self._shipper.copied, self._shipper.problem
        found = Recording(tuple(self._spans), self._recorded, copied, needs, self._problem, copy_problem)
        path = self._site.run_file("recording.json")
        # Not synced: it says nothing that a boot does not make untrue.
        with contextlib.suppress(OSError):
            with open(f"{path}.new", "w", opener=files.privately) as file:
                file.write(files.json_text(found))
            os.replace(file.name, path)
