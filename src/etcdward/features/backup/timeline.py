"""The `backup` commands that read recorded changes: listing them, and fetching the snapshot of a moment."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import groupby
from math import inf
from pathlib import Path

from etcdward.core.cluster.observed import Observed
from etcdward.core.hosts.agents import Agents
from etcdward.core.hosts.world import BULK_SECONDS
from etcdward.core.releases.cache import default_cache
from etcdward.core.request import Moment
from etcdward.errors import FailedError, RefusedError
from etcdward.features.backup.archive import Archive
from etcdward.features.backup.catalog import Emit
from etcdward.features.backup.commands import new_file
from etcdward.features.backup.reports import Change, Changes, Fetched
from etcdward.features.backup.scratch import scratch_folder
from etcdward.protocol import changes

_NO_TIMES = "No changes have been recorded, so these are from etcd's own history, which has no times."
_LATE = "No host was recording when some of these were made. Their times say when they were seen."
Seen = tuple[changes.Record, changes.Event]


def fetch(
    agents: Agents, s: Observed, reference: str, moment: Moment | None, out: str | os.PathLike[str] | None, emit: Emit
) -> Fetched:
    # Beside the file to be written, which is then only renamed.
    parent = Path(out or ".").absolute()
    try:
        with scratch_folder(parent if parent.is_dir() else parent.parent, ".etcdward-fetch-") as folder:
            archive = Archive(agents, s, folder, emit)
            pinned = archive.pin(reference, moment) if moment else reference
            return archive.snapshot(pinned, new_file(out, pinned), compacted=False)
    except OSError as error:
        raise FailedError(f"cannot write {parent}: {error.strerror}", "Correct that, and try again.") from None


def listed(
    agents: Agents, s: Observed, prefix: bytes, times: tuple[float, float], deletions: bool, limit: int, emit: Emit
) -> Changes:
    kinds: set[int] = set()

    def matching(seen: Iterable[Seen]) -> Iterator[Change]:
        chosen = (each for each in seen if each[1].key.startswith(prefix) and (each[1].deleted or not deletions))
        for (revision, deleted), group in groupby(chosen, lambda each: (each[1].revision, each[1].deleted)):
            rest = iter(group)
            record, event = next(rest)
            kinds.add(record.kind)
            key, count = event.key.decode(errors="backslashreplace"), 1 + sum(1 for _ in rest)
            yield Change(revision, record.time or None, "delete" if deleted else "put", key, count)

    with scratch_folder(default_cache()) as folder:
        archive = Archive(agents, s, folder, emit)
        found = archive.surveyed.catalog
        seen = _recorded(archive, *times) if found.spans else _in_etcd(agents, s, prefix, folder)
        newest = deque(enumerate(matching(seen)), limit)
    notes = [_LATE] * (changes.LATE_CHANGES in kinds) if found.spans else [_NO_TIMES]
    warnings = (*found.warnings, *archive.problems, *notes)
    return Changes(tuple(change for _, change in newest), newest[0][0] if newest else 0, warnings)


def _recorded(archive: Archive, since: float, until: float = inf) -> Iterator[Seen]:
    for span in archive.surveyed.catalog.spans:
        own = [each for each in archive.surveyed.segments if each.cluster_id == span.cluster_id]
        firsts = [each.first for each in own if each.ended / 1000 >= since and span.first < each.last <= span.last]
        last = max((each.last for each in own if each.began / 1000 <= until), default=0)
        after = max(min(firsts, default=span.last + 1) - 1, span.first)
        with archive.reading():
            recorded = changes.in_order(archive.records(archive.chain(span.cluster_id, after, last)), after)
            yield from ((record, event) for record, event, _ in recorded if since <= record.time <= until)


def _in_etcd(agents: Agents, s: Observed, prefix: bytes, folder: Path) -> Iterator[Seen]:
    if (host := s.delegate()) is None:
        raise RefusedError("no changes have been recorded, and no member is serving", "See `etcdward status`.")
    with open(folder / "history", "w+b") as file:
        agents.on(host, BULK_SECONDS).read_history(prefix, file.write)
        file.seek(0)
        yield from ((record, event) for record in changes.records_in(file) for event in changes.events(record.message))
