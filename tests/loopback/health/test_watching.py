"""`status --watch`, on a terminal and off one."""

import fcntl
import json
import os
import pty
import re
import select
import signal
import struct
import subprocess
import sys
import termios
from contextlib import closing

from etcdward import Cluster
from etcdward.spec.file import load_spec
from tests.support.faults import OwnHosts
from tests.support.waiting import wait_until


def test_the_live_view_keeps_its_connections_and_outlasts_a_host(loopback_cluster, tmp_path, monkeypatch):
    # A suite that was started in the background ignores SIGINT, and so would the view.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    cluster = loopback_cluster("ab")
    cluster.spec["tls"] = {"mode": "off"}
    cluster.run("apply", "--create")
    with cluster.writer():
        _on_a_terminal(cluster)
        _in_a_pipe(cluster)
    monkeypatch.setenv("PATH", f"{tmp_path / 'hosts'}:{os.environ['PATH']}")
    hosts = OwnHosts(tmp_path / "hosts")
    with closing(Cluster(load_spec(cluster.spec_path), world=hosts).watch(interval=0.1)) as frames:

        def shows(*states):
            return tuple(member.state for member in next(frames).status.members) == states

        def steady():
            logins = len(hosts.logins)
            return all(shows("serving", "serving") for _ in range(3)) and len(hosts.logins) == logins

        wait_until(steady, "three looks without a new login")
        hosts.refuse("b")
        os.kill(hosts.agent("b"), signal.SIGKILL)
        wait_until(lambda: "over SSH" in str(next(frames).status.findings), "a refused login")
        wait_until(lambda: shows("serving", "unreachable"), "the other member to be shown still")
        hosts.run_under("b")
        wait_until(steady, "the host to be back", timeout=120)
    wait_until(lambda: not any(os.path.exists(f"/proc/{hosts.agent(name)}") for name in "ab"), "the agents to end")


def _on_a_terminal(cluster):
    near, far = pty.openpty()
    fcntl.ioctl(far, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    command = [sys.executable, "-m", "etcdward", "status", "--watch", "--interval=0.3", "-f", cluster.spec_path]
    environment = cluster.environment | {"TERM": "xterm", "PYTHONUTF8": "1", "COLUMNS": "80", "LINES": "24"}
    view, shown = subprocess.Popen(command, stdin=far, stdout=far, stderr=far, env=environment), bytearray()

    def shows(pattern):
        while select.select([near], [], [], 0)[0]:
            shown.extend(os.read(near, 1 << 16))
        return re.search(pattern, re.sub(r"\x1b\[[\d;]*m", "", shown.decode(errors="replace")))

    try:
        for pattern in (r"[ab] +serving +leader +[\d.]+ +\d+ +[\d.]+ .iB", r"writes .*█.* [\d.]+/s", r"fsync b .* ms"):
            wait_until(lambda pattern=pattern: shows(pattern), pattern)
        view.send_signal(signal.SIGINT)
        wait_until(lambda: shows(r"\x1b\[\?1049l") and view.poll() is not None, "the screen to be given back")
        assert view.returncode == 0
        assert not shows("Traceback|Error")
    finally:
        view.kill()
        os.close(near)
        os.close(far)


def _in_a_pipe(cluster):
    for options, pattern in (((), r"writes [1-9][\d.]*/s \| a: serving"), (["--json"], r'"writes_per_second":[1-9]')):
        view = cluster.spawn("status", "--watch", "--interval=0.3", *options)
        wait_until(lambda view=view, pattern=pattern: re.search(pattern, view.stdout), pattern)
        os.kill(view.pid, signal.SIGINT)
        assert "\x1b" not in view.wait().output
    assert {json.loads(line)["status"]["cluster"] for line in view.stdout.splitlines()} == {"test"}
