"""Faults for members on loopback: a slow disk, a wrong clock, a slow or closed way between them."""

import shlex
import socket
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from etcdward.core.hosts.world import World
from tests.support.prerequisites import installed, missing
from tests.support.process import Process


def slow_syncs(seconds):
    """The start of a command whose every fdatasync is held up."""
    inject = f"inject=fdatasync:delay_enter={int(seconds * 1e6)}"
    return [installed("strace"), "-f", "-o", "/dev/null", "-e", "trace=fdatasync", "-e", inject]


def shifted_clock(offset):
    return [installed("faketime"), "-m", "--exclude-monotonic", "-f", offset]


@contextmanager
def slowed(pid, seconds):
    tracer = Process([*slow_syncs(seconds), "-p", pid])
    try:
        if "not permitted" in tracer.wait_for("attached|not permitted").stderr:
            missing("this user may not trace its own processes")
        yield
    finally:
        tracer.kill()


class Later(World):
    """The operator's clock is ahead by some seconds."""

    def __init__(self, seconds):
        super().__init__()
        self._seconds = seconds

    def now(self):
        return super().now() + self._seconds


class LaterEverywhere(Later):
    """So are the clocks that the hosts report, though not those that their etcds go by."""

    def connect(self, member, ssh):
        link = super().connect(member, ssh)
        call = link.call

        def later(op, *arguments):
            answer = call(op, *arguments)
            if op == "observe":
                answer["report"]["machine"]["clock"] += self._seconds
            return answer

        link.call = later
        return link


class OwnHosts(World):
    """Reaches each loopback member through a stand-in for ssh, which `folder` holds and PATH must find.

    So one member's agent can be run under another command, and its host can be made to go away.
    """

    def __init__(self, folder):
        super().__init__()
        self.folder, self.logins = Path(folder), []
        self.folder.mkdir()
        (self.folder / "ssh").write_text(
            '#!/bin/sh\nwhile [ "$1" != -- ]; do shift; done\n. "${0%/*}/$2"\n'
            'echo $$ >"${0%/*}/$2.pid"\nexec $under sh -c "$3"\n'
        )
        (self.folder / "ssh").chmod(0o755)

    def connect(self, member, ssh):
        self.logins.append(member.name)
        (self.folder / member.name).touch()
        return super().connect(replace(member, ssh=member.name), replace(ssh, python=sys.executable))

    def run_under(self, name, command=()):
        (self.folder / name).write_text(f"under={shlex.quote(' '.join(command))}\n")

    def refuse(self, name):
        (self.folder / name).write_text("echo 'ssh: connect to host: Connection refused' >&2; exit 255\n")

    def agent(self, name):
        return int((self.folder / f"{name}.pid").read_text())


class Relay:
    """Passes a port of one loopback address on to 127.0.0.1. Set `delay`, or `closed` to drop new connections."""

    def __init__(self, address, port):
        self.delay, self.closed, self._port = 0, False, port
        self._listener = socket.create_server((address, port))
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, near):
        with suppress(OSError), near, socket.create_connection(("127.0.0.1", self._port)) as far:
            if not self.closed:
                threading.Thread(target=self._pass_on, args=(far, near, False), daemon=True).start()
                self._pass_on(near, far, True)

    def _pass_on(self, source, target, delayed):
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while chunk := source.recv(1 << 16):
                time.sleep(self.delay if delayed else 0)
                target.sendall(chunk)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)
