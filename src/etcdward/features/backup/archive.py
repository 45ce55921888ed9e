"""Reading the backups and recorded changes together: which revision a time means, and the history up to a revision."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from etcdward.core.cluster.observed import Observed
from etcdward.core.hosts.agents import Agents
from etcdward.core.hosts.world import BULK_SECONDS
from etcdward.core.reports import Event
from etcdward.core.request import Moment
from etcdward.core.times import timestamp
from etcdward.errors import EtcdwardError, FailedError, RefusedError
from etcdward.features.backup import catalog, fetching, moments, newest_keys
from etcdward.features.backup.catalog import Emit, Survey, Way
from etcdward.features.backup.commands import now
from etcdward.features.backup.plan import LATEST, settings_of
from etcdward.features.backup.reports import DESTINATION, Fetched, Listed
from etcdward.protocol import bolt, changes, replay, segments
from etcdward.protocol.backup import Span
from etcdward.protocol.packing import AGE, PackingError
from etcdward.protocol.protobuf import protobuf_fields
from etcdward.protocol.segments import Segment

_MOST_DISAGREEMENT_SECONDS = 5
_DISAGREE = (
    "The hosts disagree about this moment: one had seen revision {} by then, and {} saw it only at {}. A clock may "
    "have been wrong. Check with `etcdward backup changes`, and name a revision with --at-revision."
)
_LATE = (
    "No host was recording when the changes after revision {} were made, so their times are not known. Some of them "
    "may be from before this moment, and are left out. `etcdward backup changes` lists them."
)


class Archive:
    """What it downloads goes in `folder`, which the caller deletes."""

    def __init__(self, agents: Agents, s: Observed, folder: Path, emit: Emit) -> None:
        self._agents, self._s, self.folder, self._emit = agents, s, folder, emit
        self._surveyed: Survey | None = None
        # Where each segment that has been downloaded and checked lies in one file, and how long it is.
        self._file, self._held = folder / "segments", dict[Segment, tuple[int, int]]()
        self._is_encrypted = False
        self.problems: list[str] = []

    @property
    def surveyed(self) -> Survey:
        self._surveyed = self._surveyed or catalog.survey(self._agents, self._s)
        return self._surveyed

    def pin(self, reference: str | None, moment: Moment) -> str:
        """The moment as ID@REVISION. A `reference` names a backup of the timeline that is meant."""
        found, named = self.surveyed.catalog, reference and reference.strip().lower() != LATEST
        own = catalog.locate(self.surveyed, self._s, reference, self._emit).manifest if reference and named else None
        timeline = own.cluster_id if own else None
        backups = [each for each in found.backups if timeline in (None, each.manifest.cluster_id)]
        backups = [each for each in backups if own or each.manifest.cluster == self._s.spec.name]
        spans = [span for span in found.spans if timeline in (None, span.cluster_id)]
        revision = moment.revision or 0
        if moment.time is not None:
            span = moments.span_at(spans, moment.time, backups)
            timeline = span.cluster_id
            backups = [each for each in backups if each.manifest.cluster_id == span.cluster_id]
            with self.reading():
                revision = self._revision_at(span, moment.time, backups)
        ways, live = moments.starting_points(backups, spans, revision), self._s.witness
        # Of two timelines that both have that revision, the present one.
        ways.sort(key=lambda each: each.manifest.cluster_id != self._s.cluster_id)
        history = [(max(live.compacted, 1), live.revision)] if live and timeline in (None, live.cluster_id) else []
        of_another = not ways or ways[0].manifest.cluster_id != self._s.cluster_id
        if of_another and any(first <= revision <= last for first, last in history):
            ways, self._surveyed = [now(self._agents, self._s, None, self._emit, copied=False)], None
        if not ways:
            raise moments.out_of_reach(revision, [*_ranges(backups, spans), *history])
        if not own and self._s.cluster_id not in (None, chosen := ways[0].manifest.cluster_id):
            told = f"Revision {revision} is taken from an earlier timeline, that of the cluster with the ID {chosen}."
            self._emit(Event("warning", told))
        return f"{ways[0].manifest.id}@{revision}"

    def _revision_at(self, span: Span, time: float, backups: Sequence[Listed]) -> int:
        """The last that some host had seen by then. One that was made after that time is never included."""
        own = [each for each in self.surveyed.segments if each.cluster_id == span.cluster_id]
        seen = [span.first, *(each.last for each in own if each.ended / 1000 <= time)]
        seen += [each.manifest.last_revision or 0 for each in backups if 0 < each.manifest.finished <= time]
        revision, in_time = min(max(seen), span.last), False
        following = self.download([each for each in own if each.first <= revision + 1 <= each.last])
        if revision < span.last and not following:
            message = f"the changes after revision {revision} cannot be read, so the revision at that time is unknown"
            remedy = (
                f"Try again if a connection broke. The last that is known to be earlier is --at-revision {revision}"
            )
            raise RefusedError(message, remedy, evidence=self.problems[:5])
        for each in (
            *following,
            *self.download([each for each in own if each.began / 1000 <= time < each.ended / 1000]),
        ):
            for record in (record for record in self.records([each]) if record.kind != changes.LEASE):
                reached = changes.completes(protobuf_fields(record.message)) or 0
                if record.time > time and reached:
                    in_time = in_time or record.kind == changes.CHANGES
                    break
                revision = max(revision, min(reached, span.last))
        if following and not in_time and revision < span.last and any(each.last > revision for each in following):
            self._emit(Event("warning", _LATE.format(revision)))
        self._compare_hosts([each for each in own if each.first <= revision <= each.last], revision, time)
        return revision

    def _compare_hosts(self, holding: Sequence[Segment], revision: int, time: float) -> None:
        """A host whose clock is behind would bring in changes from after the moment."""
        for each in self.download([each for each in holding if each.ended / 1000 > time + _MOST_DISAGREEMENT_SECONDS]):
            found = (record for record in self.records([each]) if record.kind != changes.LEASE)
            seen = next((r for r in found if (changes.completes(protobuf_fields(r.message)) or 0) >= revision), None)
            if seen and seen.kind == changes.CHANGES and seen.time > time + _MOST_DISAGREEMENT_SECONDS:
                self._emit(Event("warning", _DISAGREE.format(revision, each.member, timestamp(seen.time))))

    def download(self, wanted: Sequence[Segment]) -> list[Segment]:
        """Those of which some place has a sound copy. The others are struck from what was surveyed."""
        ways = self.surveyed.segments
        while missing := [each for each in wanted if each not in self._held and each in ways]:
            way = ways[missing[0]][0]
            batch = [each for each in missing if way in ways[each]]
            for each, flaw in self._download(batch, way).items():
                where = "at the destination" if way[1] == DESTINATION else f"on {way[0]}"
                self.problems.append(f"the copy of revisions {each.first} to {each.last} {where} is unusable: {flaw}")
                ways[each].remove(way)
                if not ways[each]:
                    del ways[each]
        return [each for each in wanted if each in self._held]

    def _download(self, batch: list[Segment], way: Way) -> dict[Segment, str]:
        """What is wrong with each that is of no use."""
        flaws, to = {}, settings_of(self._s.spec) if way[1] == DESTINATION else None
        self._emit(Event("transfer", "fetch the recorded changes", way[0]))
        with self._file.open("ab+") as file:
            start = file.tell()
            try:
                sizes = self._agents.on(way[0], BULK_SECONDS).send_segments(
                    to, [each.name for each in batch], file.write
                )
            except EtcdwardError as error:
                return dict.fromkeys(batch, catalog.told(error))
            for each, size in zip(batch, sizes, strict=True):
                file.seek(start)
                try:
                    headers = list(changes.blocks(file, size))
                    self._is_encrypted |= any(header.ending.endswith(AGE) for header in headers)
                    self._held[each] = start, size
                except changes.DamagedError as error:
                    flaws[each] = str(error) if size else "it is gone"
                start += size
        return flaws

    def chain(self, cluster_id: str, after: int, until: int) -> list[Segment]:
        """Downloaded, and going round any that are damaged. It ends early where nothing else has a revision."""
        while True:
            chain = segments.chain(self.surveyed.segments, cluster_id, after, until)
            if self.download(chain) == chain:
                return chain

    def records(self, chain: Sequence[Segment]) -> Iterator[changes.Record]:
        identity = fetching.identity_of(self._agents) if self._is_encrypted else None
        try:
            for start, size in map(self._held.__getitem__, chain):
                with self._file.open("rb") as file:
                    file.seek(start)
                    yield from changes.records(file, size, identity, str(self.folder))
        except PackingError as error:
            message = f"the recorded changes cannot be opened: {error.cause}"
            raise RefusedError(message, error.remedy, evidence=error.evidence) from None

    @contextmanager
    def history(self, reference: str) -> Iterator[tuple[Fetched, replay.History]]:
        """Of a backup, a snapshot file, or ID@REVISION. What goes wrong while it is read is told as an error."""
        pinned = None if fetching.names_a_file(reference) else moments.split(reference)
        chain: list[Segment] = []
        if pinned:
            fetched, chain = self._start_for(*pinned)
        else:
            fetched = fetching.fetch(self._agents, self._s, reference, self.folder, self._emit)
        with self.reading(reference), open(fetched.path, "rb") as file:
            base = bolt.Database(file.fileno())
            revision = pinned[1] if pinned else bolt.revision_of(base)
            yield fetched, replay.History(base, self.records(chain), revision)

    @contextmanager
    def reading(self, what: str = "the recorded changes") -> Iterator[None]:
        try:
            yield
        except changes.GapError as error:
            remedy = "Name another moment, or a backup from `etcdward backup list`. Nothing was changed."
            raise RefusedError(f"{what} cannot be restored: {error}", remedy) from None
        except (sqlite3.OperationalError, OSError) as error:
            raise FailedError(f"cannot write in {self.folder}: {error}", "Make room there, and try again.") from None
        except bolt.DAMAGE as error:
            reason = str(error) if isinstance(error, ValueError) else "it is damaged, or is not an etcd database"
            raise RefusedError(f"{what} cannot be used: {reason}", "Use another backup. Nothing was changed.") from None

    def _start_for(self, backup: str, revision: int) -> tuple[Fetched, list[Segment]]:
        named, found = catalog.locate(self.surveyed, self._s, backup, self._emit), self.surveyed.catalog
        alike = [each for each in found.backups if each.manifest.cluster_id == named.manifest.cluster_id]
        for listed in sorted(moments.starting_points(alike, found.spans, revision), key=lambda each: each != named):
            base, last = listed.manifest, listed.manifest.last_revision or listed.manifest.revision
            chain = self.chain(base.cluster_id, last, revision) if last < revision else []
            if max([last, *(each.last for each in chain)]) < revision:
                continue
            try:
                path = self.folder / f"{base.id}.db"
                fetched = fetching.download(self._agents, base, self.surveyed.ways_to(listed), path, self._emit)
            except FailedError as error:
                self.problems += error.evidence or [error.message]
                alike.remove(listed)
                continue
            for problem in self.problems:
                self._emit(Event("warning", f"{problem}; another was used"))
            return fetched, chain
        spans = segments.spans((each.manifest for each in alike if each.places), sorted(self.surveyed.segments))
        raise moments.out_of_reach(revision, _ranges(alike, spans), self.problems[:5])

    def snapshot(self, reference: str, path: Path, compacted: bool) -> Fetched:
        """ID@REVISION as a snapshot file. Compacted, it has only what a restore keeps, and so fits the quota."""
        self._emit(Event("wait", f"making the snapshot of {reference}"))
        partial = self.folder / "replayed.db"
        with self.history(reference) as (base, history), open(partial, "w+b", opener=_privately) as file:
            if compacted:
                with newest_keys.table_of(history, self.folder) as table:
                    sha256 = replay.write(file, history, newest_keys.in_order(table), compacted=True)
            else:
                sha256 = replay.write(file, history, history, compacted=False)
            partial.rename(path)
        if history.unknown_leases:
            told = f"The lengths of {history.unknown_leases} leases were not recorded. Unless they are renewed, "
            self._emit(Event("warning", f"{told}their keys expire after {replay.UNKNOWN_LEASE_SECONDS} s."))
        with suppress(OSError):
            Path(base.path).unlink()
        made = replace(base, path=str(path), sha256=sha256, size=path.stat().st_size)
        return replace(made, revision=history.revision, time=history.time)


def _privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _ranges(backups: Sequence[Listed], spans: Sequence[Span]) -> list[tuple[int, int]]:
    sound = (each.manifest for each in backups if each.places)
    return [*((span.first, span.last) for span in spans), *((max(m.compact_revision, 1), m.revision) for m in sound)]
