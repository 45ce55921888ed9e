"""Results that are kept between runs."""

import os

import pytest

from etcdward.core.hosts.memory import remembered


@pytest.fixture
def kept(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert remembered("name", ["input"], str, lambda: "first") == "first"
    (file,) = tmp_path.glob("etcdward/results/*")
    return file


def test_a_result_is_kept_for_the_same_inputs_only_and_takes_one_file(kept):
    assert remembered("name", ["input"], str, lambda: "second") == "first"
    assert remembered("name", ["other"], str, lambda: "third") == "third"
    assert list(kept.parent.iterdir()) == [kept]


HARM = {
    "altered": lambda file: file.write_bytes(file.read_bytes().replace(b"first", b"wrong")),
    "emptied": lambda file: file.write_bytes(b""),
    "open to others": lambda file: file.chmod(0o666),
    "a pipe": lambda file: (file.unlink(), os.mkfifo(file)),
    "no room for it": lambda file: (file.unlink(), file.parent.rmdir(), file.parent.touch()),
}


@pytest.mark.parametrize("harm", HARM)
def test_a_file_that_is_not_as_it_was_written_is_passed_over(kept, harm):
    HARM[harm](kept)
    assert remembered("name", ["input"], str, lambda: "second") == "second"


def test_another_users_file_is_passed_over(kept, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: kept.stat().st_uid + 1)
    assert remembered("name", ["input"], str, lambda: "second") == "second"
