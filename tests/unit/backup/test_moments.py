"""Times as people type them, and the timeline that each one means."""

import time

import pytest

from etcdward.errors import RefusedError, UsageError
from etcdward.features.backup import moments
from etcdward.protocol.backup import Span

# 2026-12-29T13:02:00Z
THEN = 1798549320


@pytest.fixture(autouse=True)
def in_berlin(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    "typed",
    [
        "2026-12-29 14:02",
        "  2026-12-29   14:02:00 ",
        "2026-12-29t13:02:00z",
        "2026-12-29 13:02 UTC",
        "2026-12-29T15:02:00+02:00",
        "90m ago",
        "1 Hour 30 minutes AGO",
    ],
)
def test_one_moment_in_many_spellings(typed):
    assert moments.parse_time(typed, THEN + 5400).time == THEN


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("2026-10-25 02:30", "comes twice"),
        ("2026-03-29 02:30", "not at all"),
        ("2026-12-29", "not a time"),
        ("14:02", "not a time"),
        ("2026-13-40 10:00", "not a time"),
        ("9" * 5000 + "s ago", "not a time"),
    ],
)
def test_what_could_mean_two_moments_or_none_is_refused(typed, cause):
    with pytest.raises(UsageError, match=cause):
        moments.parse_time(typed, THEN)


SPANS = [Span("01d", 1, 9, THEN + 0.5, THEN + 100.5), Span("2e3", 20, 30, THEN + 90, THEN + 200.5)]


@pytest.mark.parametrize(("seconds", "timeline"), [(1, "01d"), (95, "2e3"), (200, "2e3")])
def test_a_time_means_the_later_of_the_timelines_that_hold_it(seconds, timeline):
    assert moments.span_at(SPANS, THEN + seconds, []).cluster_id == timeline


@pytest.mark.parametrize("seconds", [-1000, 0, 201])
def test_the_nearest_time_that_a_refusal_names_works(seconds):
    with pytest.raises(RefusedError) as refusal:
        moments.span_at(SPANS, THEN + seconds, [])
    nearest = moments.parse_time(refusal.value.remedy.rpartition(" ")[2], 0).time
    assert moments.span_at(SPANS, nearest, []) == SPANS[seconds > 0]
