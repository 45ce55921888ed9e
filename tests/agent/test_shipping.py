"""When a follower's host copies recorded changes in the leader's place."""

from types import SimpleNamespace

import pytest

from etcdward.agent.backup import shipping
from etcdward.protocol.backup import BackupSettings
from etcdward.protocol.segments import Segment, chain
from tests.support.site import site_with

OURS, FIRST_LEADER, NEXT_LEADER = 1, 2, 3
SEAL_SECONDS = 4


class Follower(shipping.Shipper):
    """On a clock of its own, with lists in place of the two folders."""

    def __init__(self, patch):
        self.now, self.here, self.there, self.looks = 1000, [], [], 0
        patch.setattr(shipping, "time", SimpleNamespace(time=lambda: self.now, monotonic=lambda: self.now))
        patch.setattr(shipping.store, "manifests", lambda place: [])
        patch.setattr(shipping.store, "segments_in", self._list)
        patch.setattr(shipping.upkeep, "join", lambda site: None)
        super().__init__(site_with(), BackupSettings("main", 3600, 2, 86400, to="s3:bucket", continuous=True))

    def _list(self, place):
        is_far = isinstance(place, shipping.store.Remote)
        self.looks += is_far
        return sorted(self.there if is_far else self.here)

    def _send(self, there, here, wanted):
        self.there += wanted

    _run = _require_one_history = _replace_small_ones = lambda *_: None

    def lags(self, seconds, leader, leader_copies):
        """How far the destination is behind, after each segment."""
        for _ in range(seconds // SEAL_SECONDS):
            began, self.now = self.now, self.now + SEAL_SECONDS
            self.here.append(segment := Segment("c1", began + 1, self.now, began * 1000, self.now * 1000, "a"))
            self.there += [segment._replace(member="leader")] * leader_copies
            self.tell(self.now, leader, OURS)
            self._round()
            reach = chain(self.there, "c1", 1000)[-1].last
            assert self.copied <= reach
            yield self.now - reach


@pytest.fixture
def follower(monkeypatch):
    return Follower(monkeypatch)


def test_it_seldom_looks_while_the_leader_copies(follower):
    assert max(follower.lags(1200, FIRST_LEADER, True)) == 0
    assert follower.looks == 10


def test_it_keeps_the_destination_fresh_under_a_leader_whose_host_copies_nothing(follower):
    list(follower.lags(128, FIRST_LEADER, True))
    assert max(follower.lags(600, NEXT_LEADER, False)) < 60
    assert follower.now - follower.copied < 60

    list(follower.lags(120, NEXT_LEADER, True))
    follower.looks = 0
    list(follower.lags(1200, NEXT_LEADER, True))
    assert follower.looks == 10
