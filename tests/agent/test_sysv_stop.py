"""Stopping the process that the init script started, and no other."""

import signal
import subprocess
from pathlib import Path

import pytest

from etcdward.agent.supervisors import sysv
from tests.support.site import site_with


@pytest.fixture
def stubborn():
    """A process that ignores TERM, and its start time."""
    with subprocess.Popen(["sh", "-c", "trap '' TERM; echo; exec sleep 60"], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process, int(Path(f"/proc/{process.pid}/stat").read_text().split()[21])
        process.kill()


def started(folder, pid, born):
    for kind, text in {"process": f"{pid} {born}\n", "pid": f"{pid}\n", "wanted": ""}.items():
        (folder / f"etcd.{kind}").write_text(text)
    return site_with(lock=f"{folder}/etcd.lock", pid_file=f"{folder}/etcd.pid")


def test_a_member_that_ignores_term_is_killed(tmp_path, stubborn):
    process, born = stubborn
    site = started(tmp_path, process.pid, born)
    assert sysv.wanted(site)
    sysv.stop(site, patience=0.5)
    assert process.wait(30) == -signal.SIGKILL
    assert not sysv.wanted(site)


def test_a_later_process_with_the_same_id_is_left_alone(tmp_path, stubborn):
    process, born = stubborn
    sysv.stop(started(tmp_path, process.pid, born - 1), patience=0.5)
    assert process.poll() is None
    assert not list(tmp_path.iterdir())
