"""Which backups and segments to let go, and which to copy off the host. Manifests come oldest first."""

from __future__ import annotations

import time
from bisect import bisect_right
from collections.abc import Sequence
from itertools import groupby

from etcdward.protocol import segments
from etcdward.protocol.backup import BackupSettings, Manifest
from etcdward.protocol.segments import Segment

_PERIODS = {"hourly": "%Y%j%H", "daily": "%Y%j", "weekly": "%G%V", "monthly": "%Y%m", "yearly": "%Y"}
# Segments of one finished period become one file, unless that would be larger than this. Both are from the shortest.
_JOINED = ((600_000, 256 << 20), (86_400_000, 16 << 20))


def sound(manifests: Sequence[Manifest], cluster: str) -> list[Manifest]:
    return [each for each in manifests if each.cluster == cluster and not each.damaged]


def _before_change(manifests: Sequence[Manifest]) -> list[Manifest]:
    return [each for each in manifests if each.reason.startswith("before-")][-1:]


def _by_tier(good: list[Manifest], settings: BackupSettings) -> list[list[Manifest]]:
    """What `keep` asks for, the shortest period first. A period without a backup does not count."""
    if settings.keep_seconds and good:
        # Counted back from the last backup but one, so that they do not all go while none can be taken, or when one
        # was taken by a clock that was ahead. One more begins the span.
        older = sum(each.time <= min(good[-2:][0].time, time.time()) - settings.keep_seconds for each in good)
        return [good[max(older - 1, 0) :]]
    counts = dict(settings.keep_tiers)
    return [
        list({time.strftime(form, time.gmtime(each.time)): each for each in good}.values())[-counts[period] :]
        for period, form in _PERIODS.items()
        if period in counts
    ] or [good[-settings.keep :]]


def expired(
    manifests: Sequence[Manifest], settings: BackupSettings, spare: str | None = None, held: Sequence[Segment] = ()
) -> list[Manifest]:
    """Damaged backups never count towards `keep`. `spare` is the one just made, in case a clock was wrong."""
    cluster = settings.cluster
    good = sound(manifests, cluster)
    tiers = _by_tier(good, settings)
    kept = [each for tier in tiers for each in tier]
    # A restore or recovery gives the cluster a new ID, so these are the last from before each.
    kept += {each.cluster_id: each for each in good}.values()
    kept += [each for each in good if each.verified][-1:]
    kept += _before_change(good)
    # No changes lead up to one of these, so without it there would be a longer gap.
    starts = {(span.cluster_id, span.since) for span in segments.spans(good, held) if span.last > span.first}
    kept += [each for each in good if (each.cluster_id, each.finished) in starts and each.time >= tiers[0][0].time]
    # What is damaged may still be worth something, until there are enough sound ones from after it.
    damaged = [each for each in manifests if each.cluster == cluster and each.damaged]
    kept += [each for each in damaged[-settings.keep :] if len(good) < settings.keep or each.time > tiers[0][0].time]
    ids = {spare, *(each.id for each in kept)}
    return [each for each in manifests if each.cluster == cluster and each.id not in ids]


def expired_segments(
    found: Sequence[Segment], manifests: Sequence[Manifest], settings: BackupSettings
) -> list[Segment]:
    """Those that end before the oldest backup of the shortest tier, or before the last one of an earlier cluster."""
    good = sound(manifests, settings.cluster)
    if not good:
        return []
    since = _by_tier(good, settings)[0][0].time
    floors: dict[str, int] = {}
    for each in good:
        if each.time <= since or each.cluster_id not in floors:
            floors[each.cluster_id] = each.revision
    known = {each.cluster_id for each in manifests}
    return [
        each
        for each in found
        if each.last <= floors.get(each.cluster_id, 0) or (each.cluster_id not in known and each.ended / 1000 < since)
    ]


def to_copy(newest: Manifest, here: Sequence[Manifest], there: Sequence[Manifest], every: int) -> list[Manifest]:
    """Every host takes a backup in each period, and the destination needs only one of them."""
    there = sound(there, newest.cluster)
    ours = [each for each in there if each.cluster_id == newest.cluster_id]
    covered = newest.reason == "scheduled" and any(e.time // every == newest.time // every for e in ours)
    latest_change = _before_change(sorted([*sound(here, newest.cluster), *there], key=lambda each: each.time))
    wanted = {each.id: each for each in [*latest_change, *([] if covered else [newest])]}
    return [each for each in wanted.values() if each.id not in {copy.id for copy in there}]


def uncovered(here: Sequence[Segment], there: Sequence[Segment]) -> list[Segment]:
    """Those with a revision that no segment of `there` has. Both are in order."""
    runs: list[Segment] = []
    for each in there:
        if runs and runs[-1].cluster_id == each.cluster_id and each.first <= runs[-1].last + 1:
            runs[-1] = runs[-1]._replace(last=max(runs[-1].last, each.last))
        else:
            runs.append(each)
    starts = [run[:2] for run in runs]
    return [each for each in here if not ((at := bisect_right(starts, each[:2])) and runs[at - 1].holds(each))]


def within(segment: Segment, others: Sequence[Segment]) -> list[Segment]:
    """Those of `others`, which are in order, that it makes needless."""
    start, end = (bisect_right(others, (segment.cluster_id, edge)) for edge in (segment.first, segment.last + 1))
    return [each for each in others[start:end] if each != segment and segment.holds(each)]


def to_join(sizes: dict[Segment, int], now: float) -> list[Segment]:
    """A run of segments that should become one, or none. The destination would otherwise hold millions of files."""
    for period, most_bytes in _JOINED:
        for (cluster_id, number), group in groupby(sorted(sizes), lambda each: (each.cluster_id, each.ended // period)):  # noqa: B023
            members = list(group)
            run = segments.chain(members, cluster_id, members[0].first - 1)
            fits = len(run) > 1 and sum(sizes[each] for each in run) <= most_bytes
            if fits and (number + 1) * period < now * 1000:
                return run
    return []
