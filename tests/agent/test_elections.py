"""Reading elections from etcd's log, in the formats that its releases write."""

from datetime import datetime, timezone

import pytest

from etcdward.agent.doctor import elections
from etcdward.protocol.doctor import Elections

NOON = datetime(2026, 3, 1, 12, tzinfo=timezone.utc).timestamp()
FORMATS = {
    "zap": lambda at, text: f'{{"level":"info","ts":"{utc(at):%Y-%m-%dT%H:%M:%S}.970797Z","msg":"{text}"}}',
    "zap with a zone": lambda at, text: f'{{"ts":"{utc(at - 12600):%Y-%m-%dT%H:%M:%S}.970-0330","msg":"{text}"}}',
    "3.4": lambda at, text: f"raft{datetime.fromtimestamp(at):%Y/%m/%d %H:%M:%S} INFO: {text}",
}
STORY = [
    (-60, "raft.node: a1 elected leader b2 at term 2"),
    (10, "raft.node: a1 elected leader b2 at term 2"),
    (20, "raft.node: a1 elected leader c3 at term 3"),
    (30, "a1 [term 3] received MsgTimeoutNow from c3 and starts an election to get leadership."),
    (30, "raft.node: a1 elected leader a1 at term 4"),
    (40, "newRaft a1 [peers: [], term: 4, commit: 9, applied: 0, lastindex: 9, lastterm: 4]"),
    (50, "raft.node: a1 elected leader b2 at term 5"),
    (60, "raft.node: a1 changed leader from b2 to c3 at term 7"),
]


def utc(at):
    return datetime.fromtimestamp(at, timezone.utc)


@pytest.mark.parametrize("written", FORMATS.values(), ids=FORMATS)
def test_old_elections_and_the_first_leader_after_a_start_do_not_count(written):
    lines = [written(NOON + at, text) for at, text in STORY]
    assert elections.read(lines, NOON) == Elections(terms=(3, 4, 7), handovers=(4,))
