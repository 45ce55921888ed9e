"""SELinux labels, with a script in the place of restorecon."""

import os

import pytest

from etcdward.agent.etcd import data
from etcdward.agent.os import files
from etcdward.protocol.site import Entry


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """The arguments of each call whose path existed at the time. The script fails, as on a volume without labels."""
    program, log = tmp_path / "restorecon", tmp_path / "calls"
    program.write_text(f'#!/bin/sh\nfor last; do :; done\nls -d "$last" && echo "$*" >>"{log}"\nexit 1\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return lambda: log.read_text().replace(f"{tmp_path}/", "").splitlines()


def entry(path, kind, text=None):
    return Entry(str(path), kind, 0o700, text=text)


def test_files_links_and_new_folders_are_labelled_under_their_final_names(tmp_path, calls):
    (tmp_path / "data").mkdir()
    entries = [
        entry(tmp_path / "etc/etcd/launch", "file", "text"),
        entry(tmp_path / "etc/link", "link", "etcd/launch"),
        entry(tmp_path / "data", "folder"),
    ]
    files.write(None, entries)
    # A folder that was there may hold the user's own files, whose labels are not ours to change.
    assert calls() == ["-R -- etc", "-R -- etc/etcd/launch", "-R -- etc/link", "-- data"]


def test_a_moved_folder_is_labelled_with_all_that_it_holds(tmp_path, calls):
    (tmp_path / "member/wal").mkdir(parents=True)
    aside = data.set_aside(str(tmp_path))
    assert calls() == [f"-R -- {os.path.basename(aside)}"]
