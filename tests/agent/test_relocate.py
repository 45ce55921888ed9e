"""Moving data to another folder, killed at every step."""

import itertools
import os
import shutil
import sys
from pathlib import Path

import pytest

from etcdward.agent.etcd import data, relocate
from etcdward.agent.failure import Failure
from etcdward.agent.member import lifecycle
from etcdward.protocol.site import Entry, Service
from tests.support.site import site_with

STEPS = {"open", "os.mkdir", "os.rename", "os.remove", "os.rmdir"}
KILLED = 9


def member_in(folder, member_id=1, database="first"):
    """Its log opens with the record that names the member, and cluster 7."""
    record = bytes([0x08, 1, 0x1A, 4, 0x08, member_id, 0x10, 7])
    for name, content in {"wal/0.wal": len(record).to_bytes(8, "little") + record, "snap/db": b""}.items():
        (folder / "member" / name).parent.mkdir(parents=True)
        (folder / "member" / name).write_bytes(content)
    (folder / "member/snap/db").write_text(database)
    return str(folder)


def site_in(root):
    site = site_with(name="a", ledger=str(root / "ledger"), data_dir=str(root / "new"), replaced=str(root / "replaced"))
    data.write_ledger(site, member_id="1", data_dir=member_in(root / "old"))
    return site


def move_killed_at(step, site, old):
    if (child := os.fork()) == 0:
        count = itertools.count()
        sys.addaudithook(lambda event, _: os._exit(KILLED) if event in STEPS and next(count) == step else None)
        try:
            relocate.move(site, old, site.data_dir)
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def test_a_move_killed_at_any_step_loses_nothing_written_before_it_is_run_again(tmp_path):
    places = set()
    for step in itertools.count():
        root = tmp_path / str(step)
        root.mkdir()
        site, old, new = site_in(root), str(root / "old"), str(root / "new")
        os.mkdir(new)
        status = move_killed_at(step, site, old)
        if status == 0:
            break
        assert status == KILLED
        place = data.location(site)
        places.add((place == new, bool(data.wal_files(new))))
        assert Path(place, "member/snap/db").read_text() == "first"
        # Service files still name the old folder, so it must start only while it is the one that counts.
        assert bool(data.wal_files(old)) == (place == old)
        Path(place, "member/snap/db").write_text("second")
        if place == old:
            relocate.check_vacant(old, new)
            relocate.move(site, old, new)
        assert (data.location(site), Path(new, "member/snap/db").read_text()) == (new, "second")
        assert [name.startswith(data.ASIDE_PREFIX) for name in os.listdir(old)] == [True]
        assert "member.incoming" not in os.listdir(new)
    assert places == {(False, False), (False, True), (True, True)}


def start_in(site, folder):
    data_folder = Entry(str(folder), "folder", 0o700)
    with pytest.raises(Failure) as raised:
        lifecycle.start(site, Service("process", (), data_folder, None), restart=True)
    assert raised.value.kind == "refused"
    return raised.value


def test_another_members_folder_is_refused_and_left_exactly_as_it_was(tmp_path):
    site, new = site_in(tmp_path), tmp_path / "new"
    member_in(new, member_id=2)
    new.chmod(0o755)
    assert start_in(site, new).evidence == ["member 2 of cluster 7"]
    assert (new.stat().st_mode & 0o777, os.listdir(new)) == (0o755, ["member"])


def test_too_little_room_is_refused_before_anything_is_made(tmp_path):
    site = site_in(tmp_path)
    os.truncate(tmp_path / "old/member/snap/db", shutil.disk_usage(tmp_path).free)
    assert "too little" in start_in(site, tmp_path / "new/deeper").message
    assert not (tmp_path / "new").exists()


def test_data_cannot_move_into_itself(tmp_path):
    assert "inside the data" in start_in(site_in(tmp_path), tmp_path / "old/member/data").message


def test_a_move_without_its_source_never_starts_empty(tmp_path):
    site = site_in(tmp_path)
    shutil.rmtree(tmp_path / "old")
    assert "holds no data" in start_in(site, tmp_path / "new").message
