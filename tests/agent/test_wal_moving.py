"""Moving the write-ahead log to `wal_dir` and back, killed at every step."""

import itertools
import os
import sys
from pathlib import Path

import pytest

from etcdward.agent.etcd import data, relocate, wal_link, wal_moving
from etcdward.agent.failure import Failure
from tests.agent.test_relocate import KILLED, STEPS, member_in
from tests.support.site import site_with


def move_killed_at(step, home, wal_dir):
    if (child := os.fork()) == 0:
        count, steps = itertools.count(), {*STEPS, "os.symlink"}
        sys.addaudithook(lambda event, _: os._exit(KILLED) if event in steps and next(count) == step else None)
        try:
            wal_moving.move(home, wal_dir)
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def folder(root, name):
    if name:
        (root / name).mkdir(parents=True)
    return name and str(root / name)


@pytest.mark.parametrize(("first", "second"), [(None, "fast"), ("fast", "faster"), ("fast", None)])
def test_a_move_killed_at_any_step_loses_nothing_written_before_it_is_run_again(tmp_path, first, second):
    outcomes = set()
    for step in itertools.count():
        root = tmp_path / str(step)
        home, old, new = member_in(root / "data"), folder(root, first), folder(root, second)
        site = site_with(ledger=str(root / "ledger"), data_dir=home)
        if old:
            wal_moving.move(home, old)
        original = Path(data.wal_files(home)[0]).read_bytes()
        if (status := move_killed_at(step, home, new)) == 0:
            break
        assert status == KILLED
        seen, startable = data.describe(site), Path(home, "member/wal/0.wal").exists()
        outcomes.add((seen.wal_dir == new, startable))
        assert (seen.state, seen.member_id) == ("present", "1")
        # etcd may be started by a boot, and goes on with whichever log it finds.
        with open(f"{home}/member/wal/0.wal" if startable else os.devnull, "ab") as log:
            log.write(b"later")
        wal_moving.settle(home)
        if wal_link.wal_dir_of(home) != new:
            wal_moving.move(home, new)
        assert Path(home, "member/wal/0.wal").read_bytes() == original + b"later" * startable
        assert sorted(os.listdir(f"{home}/member")) == ["snap", "wal"]
        assert new is None or len(os.listdir(new)) == 1
    assert outcomes == {(False, True), (True, False), (True, True)}


def test_a_copy_that_never_counted_does_not_stand_in_for_a_lost_log(tmp_path):
    home = member_in(tmp_path / "data")
    os.rename(f"{home}/member/wal", f"{home}/member/{wal_link.NEXT_PREFIX}20260101T000000Z")
    assert data.wal_files(home) == []


def test_only_the_logs_of_what_was_set_aside_are_deleted(tmp_path):
    wal_dir = folder(tmp_path, "fast")
    ours, theirs = member_in(tmp_path / "ours"), member_in(tmp_path / "theirs", member_id=2)
    for home in ours, theirs:
        wal_moving.move(home, wal_dir)
    data.set_aside(ours)
    wal_moving.delete_set_aside(ours)
    assert (len(os.listdir(wal_dir)), data.identity(theirs).member_id) == (1, "2")


def test_a_link_that_someone_made_by_hand_is_not_a_wal_dir(tmp_path):
    home = member_in(tmp_path / "data")
    os.rename(f"{home}/member/wal", tmp_path / "log")
    os.symlink(tmp_path / "log", f"{home}/member/wal")
    assert (wal_link.wal_dir_of(home), data.identity(home).member_id) == (None, "1")


def test_what_a_move_of_the_data_sets_aside_does_not_lead_to_the_log_in_use(tmp_path):
    old, new = member_in(tmp_path / "old"), folder(tmp_path, "new")
    wal_moving.move(old, folder(tmp_path, "fast"))
    relocate.move(site_with(ledger=str(tmp_path / "ledger"), data_dir=new), old, new)
    wal_moving.delete_set_aside(old)
    assert data.identity(new).member_id == "1"


def test_data_is_not_said_to_be_deleted_while_the_logs_volume_is_away(tmp_path):
    home = member_in(tmp_path / "data")
    wal_moving.move(home, folder(tmp_path, "fast"))
    wal_moving.require_deletable(home)
    os.rename(tmp_path / "fast", tmp_path / "unmounted")
    with pytest.raises(Failure, match="is its volume mounted"):
        wal_moving.require_deletable(home)
