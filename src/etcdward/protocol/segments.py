"""Segments, the files that hold recorded changes: their names, and what can be restored from a set of them.

Each host cuts its own, so those of different hosts overlap. All that these rules need is in the names.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Optional

from etcdward.protocol.backup import Manifest, Span
from etcdward.protocol.values import replace

FOLDER = "changes"
_NAME = re.compile(r"([0-9a-f]{1,16})-(\d{19})-(\d{19})-(\d{13})-(\d{13})-([A-Za-z0-9_.-]+)\.changes")


class Segment(NamedTuple):
    """It has every revision from `first` to `last`, which were seen from `began` to `ended`, in milliseconds."""

    cluster_id: str
    first: int
    last: int
    began: int
    ended: int
    member: str

    @property
    def name(self) -> str:
        return "{}-{:019}-{:019}-{:013}-{:013}-{}.changes".format(*self)

    def holds(self, other: "Segment") -> bool:
        return self.cluster_id == other.cluster_id and self.first <= other.first and other.last <= self.last


def named(names: Iterable[str]) -> list[Segment]:
    """In order. Other files are passed over."""
    found = filter(None, map(_NAME.fullmatch, names))
    return sorted(Segment(m[1], int(m[2]), int(m[3]), int(m[4]), int(m[5]), m[6]) for m in found)


def chain(segments: Iterable[Segment], cluster_id: str, after: int, until: Optional[int] = None) -> list[Segment]:
    """The fewest that go on from revision `after` without a gap, to `until` or as far as they can."""
    found: list[Segment] = []
    reached = after
    for each in sorted(each for each in segments if each.cluster_id == cluster_id and each.last > after):
        if each.first > reached + 1 or (until is not None and reached >= until):
            break
        if each.last > reached:
            while found and each.first <= (found[-2].last if len(found) > 1 else after) + 1:
                found.pop()
            found.append(each)
            reached = each.last
    return found


def reach(segments: Iterable[Segment], cluster_id: str, after: int) -> int:
    return max([after, *(each.last for each in chain(segments, cluster_id, after))])


def bases(manifests: Iterable[Manifest]) -> list[tuple[int, Manifest]]:
    """The backups that changes can be added to, each with its last revision, oldest first."""
    usable = ((each.last_revision, each) for each in manifests if each.last_revision and not each.damaged)
    return sorted(usable, key=lambda base: (base[0], base[1].finished))


def spans(manifests: Iterable[Manifest], segments: Sequence[Segment]) -> list[Span]:
    found: list[Span] = []
    for revision, base in bases(each for each in manifests if each.continuous):
        span = Span(base.cluster_id, revision, revision, base.finished, base.finished)
        if not any(each.cluster_id == base.cluster_id and each.last >= revision for each in found):
            for segment in chain(segments, base.cluster_id, revision)[-1:]:
                span = replace(span, last=segment.last, until=max(segment.ended / 1000, base.finished))
        found.append(span)
    found = joined(found)

    def is_left_over(span: Span) -> bool:
        """An old backup that is kept without its changes begins no span, and so leaves no gap."""
        own = [each for each in found if each.cluster_id == span.cluster_id]
        return span != own[-1] and all(each.first == each.last for each in own if each.first <= span.first)

    return [span for span in found if not is_left_over(span)]


def joined(parts: Iterable[Span]) -> list[Span]:
    """Oldest first, with those that meet made one."""
    found: list[Span] = []
    for span in sorted(parts, key=lambda each: (each.cluster_id, each.first, each.since)):
        last = found[-1] if found else None
        if last and last.cluster_id == span.cluster_id and span.first <= last.last:
            found[-1] = replace(last, last=max(last.last, span.last), until=max(last.until, span.until))
        else:
            found.append(span)
    return sorted(found, key=lambda each: each.since)


def newest(segments: Iterable[Segment], cluster_id: str) -> int:
    return max((each.last for each in segments if each.cluster_id == cluster_id), default=0)
