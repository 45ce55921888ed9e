"""The agent's side of the connection: one JSON request a line, and one marked JSON reply to each."""

from __future__ import annotations

import gc
import json
import os
import select
import signal
import sys
from collections.abc import Iterator
from typing import Any, Protocol

from etcdward.agent.failure import Failure
from etcdward.agent.observe import ObservingAgent
from etcdward.agent.os import overdue
from etcdward.protocol.operations import Observing, signature
from etcdward.protocol.site import Site
from etcdward.protocol.values import convert, to_builtins

# Login scripts may print anything, so replies carry a mark.
MARK = "@etcdward "
# The operator sends an empty line every 5 s. After six are missed it is gone, and must not keep the lock.
SILENCE_SECONDS = 30.0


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


def main(site: dict[str, object], silence: float = SILENCE_SECONDS, code: Code | None = None) -> None:
    # An operation that has begun is finished even if the operator goes away. A handler, unlike SIG_IGN, is not
    # inherited by the programs we start.
    for number in (signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    gc.set_threshold(50_000)
    os.umask(0o022)
    os.chdir("/")
    login = os.environ.get("SUDO_USER") or os.environ.get("LOGNAME") or f"uid {os.getuid()}"
    os.environ.clear()
    os.environ.update(PATH="/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", LC_ALL="C.UTF-8")
    source = Input(silence)
    try:
        while True:
            line = source.line()
            if line:
                sys.stdout.buffer.write(b"\n%b%b\n" % (MARK.encode(), _reply(site, line, source, code, login)))
                sys.stdout.buffer.flush()
                overdue.end_after(0)
    except (EOFError, BrokenPipeError):
        os._exit(0)


def _send_bytes(chunk: bytes) -> None:
    """Part of a download, ahead of the reply."""
    sys.stdout.buffer.write(b"\n@etcdward-bytes %d\n%b" % (len(chunk), chunk))
    sys.stdout.buffer.flush()
    overdue.note_progress()


def _reply(site: dict[str, object], line: bytes, source: Input, code: Code | None, login: str) -> bytes:
    try:
        reply = json.dumps(_answer(site, json.loads(line), source, code, login), ensure_ascii=False, allow_nan=False)
    except EOFError:
        raise
    except Exception as error:
        from etcdward.agent.crash import report

        reply = json.dumps({"error": vars(report(convert(site, Site), error, line))})
    # Names of files and the output of programs need not be UTF-8, and JSON must be.
    return reply.encode(errors="replace")


def _answer(site: dict[str, object], request: dict[str, Any], source: Input, code: Code | None, login: str) -> object:
    overdue.end_after(request.get("seconds", 0))
    if "announce" in request:
        _write_to_system_log(f"{request['announce']} (logged in as {login})")
    if code and "code" in request:
        code.add(b"".join(source.chunks(request["code"])))
    name, upload = request["op"], source.chunks(request.get("upload", 0))
    try:
        types = signature(name)
        if types is None:
            raise Failure(f"the agent has no operation {name}", "Report this as a bug in etcdward.")
        arguments = {parameter: convert(value, types[parameter]) for parameter, value in request["args"].items()}
        arguments |= {"upload": upload} if "upload" in request else {}
        arguments |= {"download": _send_bytes} if request.get("download") else {}
        return {"result": to_builtins(getattr(_agent(site, name), name)(**arguments))}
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


def _write_to_system_log(text: str) -> None:
    import syslog

    syslog.openlog("etcdward", syslog.LOG_PID, syslog.LOG_DAEMON)
    syslog.syslog(syslog.LOG_NOTICE, text.encode("unicode_escape").decode())
    syslog.closelog()


def _agent(site: dict[str, object], operation: str) -> Observing:
    if hasattr(Observing, operation):
        return convert(site, ObservingAgent)
    from etcdward.agent.operations import agent_at

    return agent_at(site)
