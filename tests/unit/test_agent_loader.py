"""The agent, sent down a pipe, runs on our own Python from bytecode and on the oldest one from source."""

import sys

import pytest

from etcdward.adapters.agent_source import opening
from etcdward.adapters.reach import BOOT
from tests.support.mirror import CHECKOUT
from tests.support.prerequisites import missing
from tests.support.process import Process


def python39():
    found = Process([CHECKOUT / "tools/python39"]).wait(None)
    return missing("needs Python 3.9") if found.returncode else found.stdout.strip()


@pytest.mark.parametrize("python", [lambda: sys.executable, python39], ids=["ours", "3.9"])
def test_the_packed_agent_answers(python):
    request = b'{"op": "files.remove", "args": {"paths": []}}\n'
    answer = Process([python(), "-I", "-S", "-c", BOOT], input=opening({}) + request).wait()
    assert answer.output == '\n@etcdward {"result": null}\n'


def test_hosts_that_connect_at_once_are_sent_the_same_agent():
    script = """if True:
        from concurrent.futures import ThreadPoolExecutor
        from etcdward.adapters.agent_source import opening
        print(len(set(ThreadPoolExecutor(8).map(opening, [{}] * 8))))"""
    assert Process([sys.executable, "-c", script]).wait().stdout == "1\n"
