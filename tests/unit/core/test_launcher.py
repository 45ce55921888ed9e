"""The start guard, run by a real shell with a stand-in for etcd that prints what it was given."""

import fcntl
import sys
from pathlib import Path

import pytest

from etcdward.core.record import RunConfig
from etcdward.core.service.launcher import launcher_files
from etcdward.protocol.facts import Platform
from etcdward.spec.file import load_spec
from etcdward.spec.layout import layout_of
from tests.support.process import Process
from tests.support.toml import to_toml

AWKWARD = """it's "a" $HOME `id` $(id) %n \\ * ; été\\"""


def installed(root, *flags, **keys):
    member = {"address": "127.0.0.1", "supervisor": "process", "folder": AWKWARD, **keys}
    path = root / "etcdward.toml"
    path.write_text(to_toml({"name": "test", "etcd": {"version": "3.5.30"}, "members": {"a": member}}))
    spec = load_spec(path)
    member = spec.members[0]
    config = RunConfig(member, spec.version, "amd64", (f"--data-dir={member.data_dir}", *flags), Platform())
    texts = {entry.path: entry.text for entry in launcher_files(config)}
    texts[config.program] = """#!/bin/sh\nprintf '%s\\n' "$@" "${ETCD_NAME-}${HTTPS_PROXY-}$(umask)"\n"""
    for name, text in texts.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
        Path(name).chmod(0o755)
    return Path(member.data_dir), layout_of(member)


def give_data(data):
    (data / "member/wal").mkdir(parents=True)
    (data / "member/wal/0.wal").touch()


def test_the_launcher_passes_shellcheck(tmp_path):
    _, layout = installed(tmp_path, folder="members")
    Process([Path(sys.executable).with_name("shellcheck"), layout.launcher]).wait()


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_flags_reach_etcd_intact_and_stray_variables_do_not(tmp_path, shell):
    data, layout = installed(tmp_path, f"--text={AWKWARD}", "--empty=")
    give_data(data)
    stray = {"PATH": "/usr/bin:/bin", "ETCD_NAME": "wrong", "HTTPS_PROXY": "wrong"}
    printed = Process([shell, layout.launcher], env=stray).wait().stdout
    assert printed.splitlines() == [f"--data-dir={data}", f"--text={AWKWARD}", "--empty=", "0077"]


def test_only_a_first_start_may_be_empty_and_only_an_empty_start_gets_its_flags(tmp_path):
    data, layout = installed(tmp_path)
    refusal = Process([layout.launcher]).wait(78)
    assert (refusal.stdout, "etcdward apply --replace a" in refusal.stderr) == ("", True)
    Path(layout.first_start).write_text("--initial-cluster-state=new\n")
    with open(layout.first_start) as flags:
        fcntl.flock(flags, fcntl.LOCK_EX)
        assert "state=new" in Process([layout.launcher]).wait().stdout
        give_data(data)
        assert "state=new" not in Process([layout.launcher]).wait().stdout
    assert Process([layout.launcher, "check"]).wait().stdout == ""


def test_the_flags_that_a_killed_first_start_left_behind_let_nothing_start_empty(tmp_path):
    _, layout = installed(tmp_path)
    Path(layout.first_start).write_text("--initial-cluster-state=new\n")
    assert "holds no data" in Process([layout.launcher]).wait(78).stderr


def test_data_on_the_wrong_volume_does_not_pass_for_the_mount(tmp_path):
    data, layout = installed(tmp_path, data_dir="volume/data", require_mount="volume")
    give_data(data)
    assert "volume is not mounted" in Process([layout.launcher]).wait(78).stderr
