"""The moment that the operator names, and which timeline and backups lead to it."""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime

from etcdward.core.request import Moment
from etcdward.core.times import in_both_zones, timestamp
from etcdward.errors import RefusedError, UsageError
from etcdward.features.backup.reports import Listed
from etcdward.protocol.backup import Span

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_AGO = r"(\d{1,9}) ?(s|m|h|d)(?:ec(?:ond)?s?|in(?:ute)?s?|ours?|ays?)? ?"
_FORMS = 'Write it like "2026-12-29 14:02" in this machine\'s zone, "2026-12-29T13:02:00Z", or "20m ago".'


def parse_time(given: str | datetime, now: float) -> Moment:
    text = " ".join(str(given).split())
    if re.fullmatch(rf"({_AGO})+ago", text.lower()):
        return Moment(
            now - sum(int(count) * _UNITS[unit] for count, unit in re.findall(_AGO, text.lower())), None, True
        )
    with suppress(ValueError, OverflowError):
        # A day alone is too easily taken for its end.
        if re.match(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d", text.upper()):
            read = datetime.fromisoformat(re.sub(r" ?(UTC|Z)$", "Z", text.upper()))
            if read.replace(fold=0).timestamp() != read.replace(fold=1).timestamp():
                message = (
                    f"{text} comes twice, or not at all, in this machine's zone, since its clocks were changed then"
                )
                raise UsageError(message, "Add the offset, as in +01:00, or give the time in UTC with a Z at its end.")
            return Moment(read.timestamp())
    raise UsageError(f"{text[:80]!r} is not a time that etcdward can read", _FORMS)


def moment_of(at: str | datetime | None, at_revision: int | None, now: float) -> Moment | None:
    if at is not None and at_revision is not None:
        raise UsageError("--at and --at-revision each name a moment", "Give one of them.")
    if at_revision is not None and at_revision < 1:
        raise UsageError(f"there is no revision {at_revision}", "See `etcdward backup changes`.")
    return parse_time(at, now) if at is not None else None if at_revision is None else Moment(None, at_revision)


def split(reference: str) -> tuple[str, int] | None:
    """ID@REVISION stands for that backup's timeline at that revision."""
    found = re.fullmatch(r"([^@/]+)@(\d{1,19})", reference.strip())
    return (found[1], int(found[2])) if found else None


def span_at(spans: Sequence[Span], time: float, backups: Iterable[Listed]) -> Span:
    """Where a replaced cluster went on beside its successor, the later timeline is meant."""
    if holding := [span for span in spans if span.since <= time <= span.until]:
        return holding[-1]
    message = f"the cluster cannot be restored to {in_both_zones(time)}"
    # Whole seconds that lie inside their span.
    edges = [edge for s in spans for edge in (math.ceil(s.since), math.floor(s.until)) if s.since <= edge <= s.until]
    if not edges:
        earlier = [each.manifest.id for each in backups if each.places and each.manifest.time <= time]
        remedy = f"The last backup before then is {earlier[0]}." if earlier else "See `etcdward backup list`."
        remedy += " To restore to any moment from now on, set backup.continuous = true and apply."
        raise RefusedError(f"{message}: no changes have been recorded", remedy)
    nearest = min(edges, key=lambda edge: abs(edge - time))
    evidence = [f"changes are recorded from {timestamp(span.since)} to {timestamp(span.until)}" for span in spans[-5:]]
    raise RefusedError(message, f"The nearest moment that works is --at {timestamp(nearest)}", evidence=evidence)


def starting_points(backups: Iterable[Listed], spans: Iterable[Span], revision: int) -> list[Listed]:
    """The backups that lead to it, best first: earlier ones by their changes, then later ones by their own history."""
    usable = [each for each in backups if each.places]
    holding = [span for span in spans if span.first <= revision <= span.last]
    earlier = [
        each
        for each in usable
        for span in holding
        if each.manifest.cluster_id == span.cluster_id and span.first <= (each.manifest.last_revision or 0) <= revision
    ]
    later = [each for each in usable if each.manifest.compact_revision <= revision <= each.manifest.revision]
    return list(dict.fromkeys([*sorted(earlier, key=lambda each: -each.manifest.time), *later[::-1]]))


def out_of_reach(revision: int, ranges: Sequence[tuple[int, int]], evidence: Sequence[str] = ()) -> RefusedError:
    """`ranges` are the revisions that can be had."""
    edges = [edge for each in ranges for edge in each if edge != revision]
    nearest = min(edges, key=lambda edge: (abs(edge - revision), edge), default=None)
    remedy = f"The nearest that works is --at-revision {nearest}" if nearest else "See `etcdward backup list`."
    message = f"revision {revision} is in no backup, no recorded change and not in etcd's own history"
    return RefusedError(message, remedy, evidence=evidence)
