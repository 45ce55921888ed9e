"""The agent, sent down a pipe, runs on our own Python from bytecode and on the oldest one from source."""

import sys

import pytest

from etcdward.core.hosts.agent_source import opening, remainder
from etcdward.core.hosts.login import BOOT
from tests.support.mirror import CHECKOUT
from tests.support.prerequisites import missing
from tests.support.process import Process
from tests.support.site import site_with


def python39():
    found = Process([CHECKOUT / "tools/python", "3.9"]).wait(None)
    return missing("needs Python 3.9") if found.returncode else found.stdout.strip()


@pytest.mark.parametrize("python", [lambda: sys.executable, python39], ids=["ours", "3.9"])
def test_the_packed_agent_answers(python):
    request = b'{"op": "remove_files", "args": {"paths": []}, "code": %d}\n%b' % (len(remainder()), remainder())
    answer = Process([python(), "-I", "-S", "-c", BOOT], input=opening(site_with()) + request).wait()
    assert answer.output == '\n@etcdward {"result": null}\n'


def test_hosts_that_connect_at_once_are_sent_the_same_agent():
    script = """if True:
        from concurrent.futures import ThreadPoolExecutor
        from etcdward.core.hosts.agent_source import opening
        from tests.support.site import site_with
        print(len(set(ThreadPoolExecutor(8).map(opening, [site_with()] * 8))))"""
    assert Process([sys.executable, "-c", script], cwd=CHECKOUT).wait().stdout == "1\n"
