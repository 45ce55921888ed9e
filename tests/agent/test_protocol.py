"""A real agent process, spoken to over its pipes."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest

from etcdward.agent import crash
from etcdward.agent.os import lock
from etcdward.agent.serve import MARK
from etcdward.protocol.site import Entry, Service
from etcdward.protocol.values import to_builtins
from tests.support import damage
from tests.support.mirror import CHECKOUT
from tests.support.process import TIMEOUT, command_line
from tests.support.site import site_fields, site_with
from tests.support.waiting import wait_until

AS_ON_A_HOST = "import sys, etcdward.protocol.values_on_host as it; sys.modules['etcdward.protocol.values'] = it"
BOOT = "import json; from etcdward.agent.serve import main; main(*json.loads(sys.argv[1]))"


class Agent:
    def __init__(self, folder, silence):
        site = site_fields(folder, supervisors={"process": []})
        command = [sys.executable, "-c", f"{AS_ON_A_HOST}; {BOOT}", json.dumps([site, silence])]
        environment = {"PYTHONPATH": str(CHECKOUT / "src")}
        self.process = subprocess.Popen(command, stdin=-1, stdout=-1, bufsize=0, env=environment, umask=0o077)

    def send(self, op, upload=None, **args):
        request = {"op": op, "args": to_builtins(args), **({"upload": len(upload)} if upload else {})}
        self.process.stdin.write(json.dumps(request).encode() + b"\n" + (upload or b""))

    def call(self, op, **args):
        self.send(op, **args)
        return self.reply()

    def reply(self):
        reply = next(line for line in self.process.stdout if line.startswith(MARK.encode()))
        return json.loads(reply[len(MARK) :])

    def lock_as(self, holder):
        return self.call("observe", peers=[], holder=holder, patience=0, dial=False)["result"]


@pytest.fixture
def agent(tmp_path):
    with ExitStack() as stack:

        def start(silence=TIMEOUT):
            started = Agent(tmp_path, silence)
            stack.enter_context(started.process)
            stack.callback(started.process.kill)
            return started

        yield start


def test_the_lock_names_its_holder_and_ends_with_the_input(agent):
    first, second = agent(), agent()
    assert first.lock_as("the first run")["report"]
    assert second.lock_as("the second run") == {"busy": {"holder": "the first run", "yielding": False}, "report": None}
    assert second.lock_as(None)["report"]
    first.process.stdin.close()
    assert first.process.wait(TIMEOUT) == 0
    assert second.lock_as("the second run")["report"]


def test_a_silent_operator_loses_the_lock(agent):
    abandoned = agent(silence=0.5)
    assert abandoned.lock_as("a laptop that went to sleep")["report"]
    assert abandoned.process.wait(TIMEOUT) == 0
    assert agent().lock_as("the next run")["report"]


def test_heartbeats_and_hangups_get_no_reply_and_do_no_harm(agent, tmp_path):
    running = agent()
    assert running.call("read_secret", path=str(tmp_path / "absent")) == {"result": None}
    running.process.stdin.write(b"\n\n")
    running.process.send_signal(signal.SIGHUP)
    (tmp_path / "present").write_text("é", encoding="utf-8")
    assert running.call("read_secret", path=str(tmp_path / "present")) == {"result": "é"}


def test_a_failure_is_an_answer_and_leaves_the_stream_in_step(agent, tmp_path):
    running = agent()
    assert "no operation os.system" in running.call("os.system", upload=b"unread\n" * 100)["error"]["message"]
    assert "Is a directory" in running.call("read_secret", path=str(tmp_path))["error"]["evidence"][0]
    assert running.call("remove_files", paths=[]) == {"result": None}


def test_a_request_cut_short_is_not_carried_out(agent, tmp_path):
    running, victim = agent(), tmp_path / "victim"
    victim.touch()
    running.process.stdin.write(json.dumps({"op": "remove_files", "args": {"paths": [str(victim)]}}).encode())
    running.process.stdin.close()
    assert (running.process.wait(TIMEOUT), victim.exists()) == (0, True)


def test_what_the_agent_starts_does_not_inherit_the_lock(agent, tmp_path):
    running = agent()
    running.lock_as("the run that starts etcd")
    script = f"mkdir -p {tmp_path}/data_dir/member/wal; : >{tmp_path}/data_dir/member/wal/0.wal; exec sleep 60"
    launcher, data = (
        Entry(f"{tmp_path}/launcher", "file", 0o755, text=script),
        Entry(f"{tmp_path}/data_dir", "folder", 0o700),
    )
    running.send(
        "start", service=Service("process", (launcher,), data, None), restart=False, bootstrap=["--initial-cluster=a"]
    )
    wait_until((tmp_path / "data_dir/member/wal/0.wal").exists, "the stand-in for etcd to start")
    child = int((tmp_path / "pid_file").read_text())
    try:
        running.process.kill()
        running.process.wait()
        assert command_line(child)
        os.close(lock.take(str(tmp_path / "lock"), "the next run"))
    finally:
        os.kill(child, signal.SIGKILL)


def test_any_request_gets_one_answer_and_leaves_the_stream_in_step(agent, tmp_path):
    running = agent()
    request = {"op": "read_secret", "args": {"path": str(tmp_path / "absent")}, "download": False}
    for what, line in damage.texts(request):
        if line:
            running.process.stdin.write(line.encode() + b"\n")
            assert list(running.reply()) in (["result"], ["error"]), what
    assert running.call("remove_files", paths=[]) == {"result": None}


def test_a_name_that_is_not_utf8_does_not_spoil_the_reply(agent, tmp_path):
    (tmp_path / "pki_dir").mkdir()
    (tmp_path / "pki_dir" / os.fsdecode(b"caf\xe9")).touch()
    assert f"{tmp_path}/pki_dir/caf?" in agent().lock_as(None)["report"]["files"]


def test_a_crash_keeps_its_message_and_traceback_but_no_text_of_the_request(agent):
    error = agent().call("install_watchdog", init="systemd", entries=[Entry("correct horse", "file")], sources={})[
        "error"
    ]
    assert "(ValueError)" in error["message"]
    assert error["evidence"][-1].endswith("not in list")
    assert error["evidence"][-2].endswith(" in install")

    failure = crash.report(
        site_with(),
        ValueError("bad b'hunter2\\xc3\\xa9'"),
        json.dumps({"args": {"users": [{"login": "app:hunter2é"}]}}).encode(),
    )
    assert failure.evidence[-1] == "bad b'(hidden)'"
