"""The campaign's checker passes what one atomic register could have answered, and nothing else."""

from math import inf
from random import Random

import pytest

from tests.chaos.promises import Violation
from tests.chaos.registers import KEYS, Call, Stored, is_linearizable

KEY = KEYS[0]


def history(random):
    """Each call takes effect at a whole second, and is sent and answered up to three seconds from it."""
    held, calls, revision = dict.fromkeys(KEYS, Stored()), [], 1
    for moment in range(200):
        key, kind = random.choice(KEYS), random.choice(("read", "write", "swap"))
        seen = [(call.found or call).value for call in calls if call.key == key and call.revision]
        expected = random.choice(seen[-2:]) if kind == "swap" and seen else None
        call = Call(key, None if kind == "read" else f"v{moment}", expected, moment - 3 * random.random())
        writes, is_answered = call.value and expected in (None, held[key].value), random.random() < 0.8
        found = None if writes else held[key]
        if writes and (is_answered or random.random() < 0.5):
            held[key] = Stored(revision := revision + 1, call.value)
        answer = {"returned": moment + 3 * random.random(), "cluster": 1, "revision": revision, "found": found}
        calls += [call, call._replace(**answer)] if is_answered else [call]
    return calls


@pytest.mark.parametrize("seed", range(30))
def test_an_atomic_registers_history_passes_until_one_read_is_stale(seed):
    calls = history(Random(seed))
    is_linearizable(calls)
    first = next(call for call in calls if call.wrote and call.key == KEY)
    stale = Call(KEY, None, None, 300, 301, 1, first.revision, Stored(first.revision, first.value))
    with pytest.raises(Violation, match="served from before"):
        is_linearizable([*calls, stale])


def write(value, sent, revision, expected=None, found=None, cluster=1):
    return Call(KEY, value, expected, sent, sent + 1, cluster, revision, found)


def read(sent, revision, *found, cluster=1):
    return Call(KEY, None, None, sent, sent + 1, cluster, revision, Stored(*found))


ONE, TWO = write("one", 0, 2), write("two", 2, 3)
BROKEN = {
    "should have found": [ONE, TWO, read(4, 3, 2, "one")],
    "nobody had written": [ONE, read(2, 3, 3, "invented")],
    "two writes have": [ONE, write("two", 0, 2)],
    "took effect twice": [ONE, read(2, 3, 3, "one")],
    "swapped, though": [ONE, TWO, write("three", 4, 4, expected="one")],
    "should have swapped": [ONE, write("two", 2, 2, expected="one", found=Stored(2, "one"))],
    "served from before revision 3": [write("one", 0, 3), write("two", 2, 2)],
    "served from before revision 5": [
        write("one", 0, 5),
        Call(KEY, "late", None, 2, inf),
        read(0, 4, 4, "late")._replace(returned=9),
    ],
}


@pytest.mark.parametrize("words", BROKEN)
def test_each_way_of_breaking_it_is_found(words):
    with pytest.raises(Violation, match=words):
        is_linearizable(BROKEN[words])


def test_a_restored_cluster_may_lack_later_writes_but_not_its_own():
    restored = [ONE, TWO, read(4, 100, 2, "one", cluster=2), write("three", 6, 101, expected="one", cluster=2)]
    is_linearizable(restored)
    with pytest.raises(Violation, match="should have found"):
        is_linearizable([*restored, read(8, 101, 2, "one", cluster=2)])
