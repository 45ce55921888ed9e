"""Whatever a release offered is still there. Additions pass."""

import pytest

from tests.compatibility import pins
from tests.compatibility.declared import DECLARED
from tests.compatibility.tour import TOURED, tour
from tests.support.released import PINS, RELEASES


def broken(name, today):
    found = []
    for release in RELEASES:
        pinned = pins.read(PINS / release / f"surface/{name}.txt")
        assert pinned
        found += [f"{release}, {name}: {pin}" for pin in pins.broken(pinned, today)]
    return found


def test_every_file_of_pins_is_checked():
    assert {file.stem for file in PINS.glob("*/surface/*")} == {*DECLARED, *TOURED}


@pytest.mark.parametrize("name", DECLARED)
def test_what_is_declared_is_kept(name):
    found = broken(name, dict(DECLARED[name]()))
    assert not found, "\n".join(found)


def test_what_shows_in_use_is_kept(loopback_cluster):
    today = tour(loopback_cluster("a"))
    found = [pin for name in TOURED for pin in broken(name, today.get(name, {}))]
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    ("today", "expected"),
    [
        ({"lines default": 100, "lines maximum": 500, "follow": True}, []),
        ({"lines default": 100, "lines maximum": 900}, []),
        ({"lines default": 100, "lines maximum": 400}, ["lines maximum: was 500, is 400"]),
        ({"lines default": 50, "lines maximum": 500}, ["lines default: was 100, is 50"]),
        ({"lines maximum": 500}, ["lines default: gone"]),
    ],
)
def test_a_pin_allows_more_and_never_less(today, expected):
    assert pins.broken({"lines default": 100, "lines maximum": 500}, today) == expected
