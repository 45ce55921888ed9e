"""The agent's side of the connection: one JSON request a line, and one marked JSON reply to each."""

from __future__ import annotations

import gc
import importlib
import json
import os
import select
import signal
import sys
from collections.abc import Iterator
from typing import Any, Protocol

from . import overdue
from .failure import Failure
from .site import Site

# Login scripts may print anything, so replies carry a mark.
MARK = "@etcdward "
# The operator sends an empty line every 5 s. After six are missed it is gone, and must not keep the lock.
SILENCE_SECONDS = 30.0

# Each is "module.function", called with the site and the request's arguments.
OPERATIONS = frozenset(
    {
        "account.create",
        "auth.change",
        "auth.read",
        "backup.catalog",
        "backup.configure",
        "backup.copy",
        "backup.now",
        "backup.send",
        "backup.send_authority",
        "backup.verify",
        "certificates.replace",
        "doctor.clock",
        "doctor.examine",
        "doctor.hash_keys",
        "doctor.pulse",
        "etcdctl.add_learner",
        "etcdctl.cancel_downgrade",
        "etcdctl.disarm",
        "etcdctl.enable_downgrade",
        "etcdctl.move_leader",
        "etcdctl.promote",
        "etcdctl.prove_write",
        "etcdctl.remove",
        "etcdctl.run_for_user",
        "etcdctl.update_peer_url",
        "exits.was_fatal",
        "files.read_secret",
        "files.remove",
        "files.write",
        "incumbent.finish",
        "incumbent.give_back",
        "incumbent.note",
        "incumbent.read_keys",
        "incumbent.survey",
        "incumbent.take",
        "keyspace.compact",
        "keyspace.defragment",
        "keyspace.put_unchanged",
        "keyspace.read_prefix",
        "lifecycle.await_loaded",
        "lifecycle.await_raft_snapshot",
        "lifecycle.rehearse",
        "lifecycle.repair",
        "lifecycle.retire",
        "lifecycle.set_aside",
        "lifecycle.start",
        "lifecycle.stop",
        "lifecycle.stop_replaced",
        "logs.explain",
        "logs.read",
        "observe.observe",
        "reach.dial",
        "reach.listen",
        "reach.recognise",
        "rebuild.activate",
        "rebuild.discard_reading",
        "rebuild.hash_keys",
        "rebuild.read_survivor",
        "rebuild.stage",
        "releases.check_settings",
        "releases.install",
        "releases.prune",
        "watchdog.install",
        "watchdog.pause",
        "watchdog.remove",
    }
)


class Code(Protocol):
    """What loads the agent's modules, of which only those for looking arrive at first."""

    def add(self, parcel: bytes) -> None: ...

    def lacks(self, name: str | None) -> bool: ...


class Input:
    """Standard input, unbuffered so that a wait on it tells the truth."""

    def __init__(self, silence: float) -> None:
        self._silence = silence
        self._pending = b""

    def _fill(self) -> None:
        chunk = os.read(0, 1 << 16) if select.select([0], [], [], self._silence)[0] else b""
        if not chunk:
            raise EOFError
        self._pending += chunk
        overdue.note_progress()

    def line(self) -> bytes:
        while b"\n" not in self._pending:
            self._fill()
        line, _, self._pending = self._pending.partition(b"\n")
        return line

    def chunks(self, size: int) -> Iterator[bytes]:
        while size:
            if not self._pending:
                self._fill()
            chunk, self._pending = self._pending[:size], self._pending[size:]
            size -= len(chunk)
            yield chunk


def main(site_fields: dict[str, Any], silence: float = SILENCE_SECONDS, code: Code | None = None) -> None:
    # An operation that has begun is finished even if the operator goes away. A handler, unlike SIG_IGN, is not
    # inherited by the programs we start.
    for number in (signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    gc.set_threshold(50_000)
    os.umask(0o022)
    os.chdir("/")
    os.environ.clear()
    os.environ.update(PATH="/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", LC_ALL="C.UTF-8")
    site, source = Site(**site_fields), Input(silence)
    try:
        while True:
            line = source.line()
            if line:
                sys.stdout.buffer.write(b"\n%b%b\n" % (MARK.encode(), _reply(site, line, source, code)))
                sys.stdout.buffer.flush()
                overdue.end_after(0)
    except (EOFError, BrokenPipeError):
        os._exit(0)


def _send_bytes(chunk: bytes) -> None:
    """Part of a download, ahead of the reply."""
    sys.stdout.buffer.write(b"\n@etcdward-bytes %d\n%b" % (len(chunk), chunk))
    sys.stdout.buffer.flush()
    overdue.note_progress()


def _reply(site: Site, line: bytes, source: Input, code: Code | None) -> bytes:
    try:
        reply = json.dumps(_answer(site, json.loads(line), source, code), ensure_ascii=False, allow_nan=False)
    except EOFError:
        raise
    except Exception as error:
        from .crash import report

        reply = json.dumps({"error": vars(report(site, error, line))})
    # Names of files and the output of programs need not be UTF-8, and JSON must be.
    return reply.encode(errors="replace")


def _answer(site: Site, request: dict[str, Any], source: Input, code: Code | None) -> dict[str, Any]:
    overdue.end_after(request.get("seconds", 0))
    if code and "code" in request:
        code.add(b"".join(source.chunks(request["code"])))
    name, arguments = request["op"], request["args"]
    upload = source.chunks(request.get("upload", 0))
    if "upload" in request:
        arguments["upload"] = upload
    if request.get("download"):
        arguments["download"] = _send_bytes
    try:
        if name not in OPERATIONS:
            raise Failure(f"the agent has no operation {name}", "Report this as a bug in etcdward.")
        module, function = name.split(".")
        return {"result": getattr(importlib.import_module(f".{module}", __package__), function)(site, **arguments)}
    except ImportError as error:
        if code and code.lacks(error.name):
            return {"incomplete": True}
        raise
    except Failure as failure:
        return {"error": vars(failure)}
    except OSError as error:
        remedy = "Correct that on the host, then run the command again."
        return {"error": vars(Failure(f"the host refused an operation ({name})", remedy, [str(error)]))}
    finally:
        for _ in upload:
            pass
