"""Whatever hangs on a host, the operation ends and the lock comes free."""

import hashlib
import json
import os
import signal
import socket
import threading
from contextlib import suppress

import pytest

from etcdward.agent.backup import state, store
from etcdward.agent.failure import Failure
from etcdward.agent.os import http, lock
from etcdward.protocol.operations import Restoring
from etcdward.protocol.site import Entry
from tests.agent import test_protocol
from tests.agent.test_protocol import agent
from tests.support.process import TIMEOUT, command_line
from tests.support.site import site_with

__all__ = ["agent"]

HANGS = 'echo $$ >"$0.pid"; exec sleep 600'
RESTORES = 'for word; do case $word in --data-dir=*) mkdir -p "${word#*=}";; esac; done'
# What etcd 3.6.14 says of data that 3.7.1 wrote.
TOO_NEW = r"""{"level":"fatal","msg":"discovery failed","error":"version \"3.7.0\" is not supported"}"""


def program(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def has_ended(path):
    return not command_line(int(path.with_suffix(".pid").read_text()))


def stage(running, folder):
    data_folder = Entry(f"{folder}/data_dir", "folder", 0o700)
    how = Restoring(f"{folder}/etcdutl", data_folder, "token", (), None, 8, hashlib.sha256(b"snapshot").hexdigest())
    return running.call("stage_data", upload=b"snapshot", how=how)


@pytest.mark.parametrize(
    ("scripts", "deadline", "said"),
    [
        ({"etcdutl": HANGS}, "recovery._LEAST_SECONDS = 1", "etcdutl had not finished after 1 s"),
        ({"etcdutl": RESTORES, "etcd": HANGS}, "throwaway._BOOT_SECONDS = 1", "did not load the data in time"),
        ({"etcdutl": RESTORES, "etcd": f"echo '{TOO_NEW}'; exit 1"}, "pass", "3.7.0"),
    ],
    ids=["etcdutl hangs", "etcd hangs", "etcd refuses"],
)
def test_a_restore_that_cannot_be_tried_stages_nothing_and_frees_the_lock(
    agent, tmp_path, monkeypatch, scripts, deadline, said
):
    modules = "from etcdward.agent import recovery; from etcdward.agent.etcd import throwaway"
    hurried = f"{modules}; {deadline}; {test_protocol.BOOT}"
    monkeypatch.setattr(test_protocol, "BOOT", hurried)
    for name, script in scripts.items():
        program(tmp_path / name, script)
    first = agent()
    first.lock_as("the restore")
    assert said in str(stage(first, tmp_path)["error"])
    assert os.listdir(tmp_path / "data_dir") == []
    assert all(map(has_ended, tmp_path.glob("*.pid")))
    first.process.stdin.close()
    first.process.wait(TIMEOUT)
    assert agent().lock_as("the next run")["report"]


def test_an_agent_that_is_stuck_in_the_kernel_ends_though_its_input_stays_open(agent, tmp_path):
    os.mkfifo(tmp_path / "silent")
    stuck = agent()
    stuck.lock_as("a run that was cut off")
    request = {"op": "read_secret", "args": {"path": f"{tmp_path}/silent"}, "seconds": 0.2}
    stuck.process.stdin.write(json.dumps(request).encode() + b"\n")
    assert stuck.process.wait(TIMEOUT) == -signal.SIGALRM
    assert agent().lock_as("the next run")["report"]


@pytest.mark.parametrize("script", [HANGS, f"exec >&-; {HANGS}"], ids=["silent", "without its output"])
def test_a_hung_rclone_is_killed(tmp_path, monkeypatch, script):
    rclone = program(tmp_path / "rclone", script)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(store, "_SILENCE_SECONDS", 1)
    with pytest.raises(Failure, match="`rclone lsf` hung for 1 s"):
        store.Remote("remote:bucket", None).sizes()
    assert has_ended(rclone)


def test_a_job_gives_up_on_a_lock_that_is_never_released(tmp_path, monkeypatch):
    monkeypatch.setattr(state, "_JOB_SECONDS", 0.1)
    site = site_with(backup_dir=str(tmp_path), user=None)
    with lock.held(f"{tmp_path}/.take.lock", 0), pytest.raises(Failure) as failure, state.job(site, "take"):
        pass
    assert f"another process has held {tmp_path}/.take.lock" in failure.value.evidence[0]


def test_a_probe_gives_up_on_an_answer_that_never_ends():
    def trickle():
        with suppress(OSError), server.accept()[0] as connection:
            while not done.wait(0.01):
                connection.send(b" ")

    done = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=trickle, daemon=True).start()
        with pytest.raises(OSError, match="time"):
            http.request(f"http://127.0.0.1:{server.getsockname()[1]}", "/health", timeout=0.1)
        done.set()
