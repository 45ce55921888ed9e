"""The agent, sent down a pipe, runs on our own Python from bytecode and on the oldest one from source."""

import sys

import pytest

from etcdward.adapters.agent_source import BOOT, opening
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
