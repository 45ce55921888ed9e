"""Reads, writes and compare-and-swaps on a few keys, and whether their history is linearizable.

etcd gives the revision of every answer, and so names the order in which it claims to have served them. Checking that
one order against the clock and the values takes linear time, where a search for some order could take for ever.
"""

from bisect import bisect_right
from collections import defaultdict
from itertools import accumulate
from math import inf
from typing import NamedTuple

from tests.chaos.promises import require

PROMISE = "the history is linearizable"
KEYS = tuple(f"/register/{number}" for number in range(3))


class Stored(NamedTuple):
    """A key that does not exist has the revision 0."""

    revision: int = 0
    value: str | None = None


class Call(NamedTuple):
    """A read has no `value`, and no two others have the same. A swap expects a value that an answer has shown."""

    key: str
    value: str | None
    expected: str | None
    sent: float
    # Without an answer it may take effect at any later time, or never.
    returned: float = inf
    cluster: int | None = None
    revision: int | None = None
    # What a read, or a swap that failed, was shown.
    found: Stored | None = None

    @property
    def wrote(self):
        return self.revision is not None and self.found is None


def is_linearizable(calls):
    """Each cluster has a history of its own. Of the calls with one value, the last counts."""
    by_value, by_cluster = {call.value: call for call in calls if call.value}, defaultdict(list)
    for call in calls:
        by_cluster[call.cluster].append(call)
    for answered in (each for cluster, each in by_cluster.items() if cluster is not None):
        writes = _writes_seen(answered, by_value)
        _values_follow(answered, writes)
        _order_fits_the_clock(answered, writes)


def _writes_seen(answered, by_value):
    """By revision. One without an answer counts once it is seen, and until then need not have happened."""
    writes, revisions = {}, {}
    for call in answered:
        revision, value = call.found or (call.revision, call.value)
        if revision:
            write = by_value.get(value)
            is_sound = write and write.key == call.key and write.found is None and write.sent <= call.returned
            require(is_sound, PROMISE, f"{call} found a value that nobody had written")
            require(writes.setdefault(revision, write) == write, PROMISE, f"two writes have the revision {revision}")
            require(revisions.setdefault(value, revision) == revision, PROMISE, f"{write} took effect twice")
    return writes


def _values_follow(answered, writes):
    revisions = {key: sorted(at for at, write in writes.items() if write.key == key) for key in KEYS}

    def stored(key, revision):
        before = bisect_right(revisions[key], revision)
        return Stored(at := revisions[key][before - 1], writes[at].value) if before else Stored()

    for call in (call for call in answered if call.found is not None):
        due = stored(call.key, call.revision)
        require(call.found == due, PROMISE, f"{call} should have found {due}")
        require(not call.expected or call.expected != due.value, PROMISE, f"{call} should have swapped")
    for revision, write in writes.items():
        # What a swap of an earlier cluster replaced may never have been seen in this one.
        if write.expected and write.cluster == answered[0].cluster:
            due = stored(write.key, revision - 1)
            require(due.value in (write.expected, None), PROMISE, f"{write} swapped, though the key held {due}")


def _order_fits_the_clock(answered, writes):
    """Whatever had been answered before a call was sent comes before it."""
    in_turn = sorted(answered, key=lambda call: call.returned)
    times, reached = [call.returned for call in in_turn], [0, *accumulate((call.revision for call in in_turn), max)]
    reads = ((call.revision, call) for call in answered if call.found is not None)
    for revision, call in (*reads, *((revision - 1, write) for revision, write in writes.items())):
        known = reached[bisect_right(times, call.sent)]
        require(revision >= known, PROMISE, f"{call} was served from before revision {known}, which was past by then")
