"""A write leaves the old content or the new, and nothing else."""

import errno
import os
import resource

import pytest

from etcdward.agent.os import files
from etcdward.protocol.site import Entry


def write(path, kind="file", mode=0o640, text=None):
    files.write(None, [Entry(str(path), kind, mode, text=text)])


def test_a_reader_of_the_old_file_sees_none_of_the_new(tmp_path):
    path = tmp_path / "settings"
    write(path, text="old")
    (tmp_path / ".settings.new").write_text("left by a crash")
    with path.open() as reader:
        write(path, text="new")
        assert reader.read() == "old"
    assert (path.read_text(), path.stat().st_mode & 0o777, os.listdir(tmp_path)) == ("new", 0o640, ["settings"])


def test_a_write_that_runs_out_of_room_keeps_the_old_content(tmp_path):
    path = tmp_path / "settings"
    write(path, text="old" * 100)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, limits[1]))
    try:
        with pytest.raises(OSError) as failure:
            write(path, text="new" * 100)
        write(path, text="old" * 100, mode=0o600)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (failure.value.errno, failure.value.filename) == (errno.EFBIG, str(path))
    assert (path.read_text(), os.listdir(tmp_path)) == ("old" * 100, ["settings"])


def test_a_link_in_a_files_place_is_replaced_and_not_written_through(tmp_path):
    other, path = tmp_path / "other", tmp_path / "settings"
    other.write_text("someone else's")
    write(path, "link", text=str(other))
    write(path, text="ours")
    assert (other.read_text(), path.is_symlink(), path.read_text()) == ("someone else's", False, "ours")


def test_a_link_to_a_folder_is_kept_and_counts_as_the_folder(tmp_path):
    (tmp_path / "volume").mkdir()
    link = tmp_path / "data"
    link.symlink_to("volume")
    write(link, "folder", 0o700)
    described = files.describe(str(link), False)
    assert (link.is_symlink(), described.kind, described.mode) == (True, "folder", 0o700)


def test_a_program_in_a_links_place_is_kept(tmp_path):
    (tmp_path / "etcd").write_text("installed by hand")
    write(tmp_path / "etcd", "link", text="/usr/local/src/etcd")
    assert (tmp_path / "etcd.before-etcdward").read_text() == "installed by hand"
    assert os.readlink(tmp_path / "etcd") == "/usr/local/src/etcd"


def test_discarding_takes_files_and_folders_and_follows_no_link(tmp_path):
    for name in ("kept", "old-folder"):
        write(tmp_path / name / "file", text="data")
    (tmp_path / "old-file").touch()
    (tmp_path / "old-link").symlink_to(tmp_path / "kept")
    files.discard(str(tmp_path), "old-")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["file", "kept"]
