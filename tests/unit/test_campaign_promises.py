"""The fault campaign's checks can fail: each is shown a history that breaks its promise, and one that does not."""

import pytest

from tests.chaos import promises
from tests.chaos.clients import Write
from tests.chaos.defects import DEFECTS, planted

OLD, NEW = 1, 2
A, B = Write("a", OLD, 5, sent=1, acknowledged=2), Write("b", OLD, 6, sent=3, acknowledged=4)
AFTER_RESTORE = Write("c", NEW, 100, sent=5, acknowledged=6)
TO_A_GHOST = Write("d", OLD, 7, sent=7, acknowledged=8)
SEEN = [(OLD, 4, "x"), (OLD, 5, "a"), (OLD, 6, "b")]

KEPT = [
    (promises.is_that_moment, [A, B], set(), OLD, 5, {"a"}),
    (promises.one_cluster_at_a_time, [A, B, AFTER_RESTORE], 1),
    (promises.no_write_is_lost, [A, B], promises.excusable([A, B], OLD, 5), {"one": {"a"}}),
    (promises.watch_misses_nothing, [A, B], [*SEEN, (NEW, 99, None), (NEW, 100, "c")]),
    (promises.quorum_is_kept, "a", "abc", "bc", ""),
    (promises.quorum_is_kept, "a", "abcde", "bcde", "b"),
]
BROKEN = [
    ("from later", promises.is_that_moment, [A, B], set(), OLD, 5, {"a", "b"}),
    ("revision 6 lacks 1", promises.is_that_moment, [A, B], set(), OLD, 6, {"a"}),
    ("2 cluster IDs after 0", promises.one_cluster_at_a_time, [A, AFTER_RESTORE], 0),
    ("the old cluster took", promises.one_cluster_at_a_time, [A, AFTER_RESTORE, TO_A_GHOST], 1),
    ("one revision", promises.one_cluster_at_a_time, [A, B._replace(revision=5)], 0),
    ("two lacks 1", promises.no_write_is_lost, [A, B], set(), {"one": {"a", "b"}, "two": {"a"}}),
    ("one lacks 1", promises.no_write_is_lost, [A, B], promises.excusable([A, B], OLD, 5), {"one": set()}),
    ("never sent", promises.watch_misses_nothing, [A, B], SEEN[::2]),
    ("came after", promises.watch_misses_nothing, [], SEEN[::-1]),
    ("another cluster", promises.watch_misses_nothing, [], [*SEEN, (NEW, 100, "c")]),
    ("quorum is kept", promises.quorum_is_kept, "a", "abc", "b", ""),
    ("quorum is kept", promises.quorum_is_kept, "a", "abc", "bc", "b"),
]


@pytest.mark.parametrize("case", KEPT, ids=lambda case: case[0].__name__)
def test_a_sound_history_passes(case):
    promise, *history = case
    assert promise(*history) is None


@pytest.mark.parametrize("case", BROKEN, ids=lambda case: case[0])
def test_a_broken_promise_is_a_violation(case):
    words, promise, *history = case
    with pytest.raises(promises.Violation, match=words):
        promise(*history)


@pytest.mark.parametrize("defect", DEFECTS.values(), ids=DEFECTS)
def test_each_defect_can_still_be_planted(defect):
    for file, old, _ in defect.edits:
        assert old not in planted(defect, file)
