"""One agent process, over SSH or on this machine, for the length of one command."""

import contextlib
import os
import select
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Literal

import msgspec

from etcdward.core.hosts import login, reach
from etcdward.core.hosts.sudo_password import SudoPassword
from etcdward.errors import EtcdwardError, FailedError, PassingError, RefusedError
from etcdward.spec.model import Member, Ssh

_MARK = b"@etcdward "
# Before its reply, an agent may send frames: this mark and a length on one line, then that many raw bytes.
_BYTES = b"@etcdward-bytes "
_HEARTBEAT_SECONDS = 5.0
# How long an agent may go on with an operation that we have given up on. One that is only slow should be let finish.
_OVERTIME_SECONDS = 600.0
# Standard output can close a moment before the reason reaches standard error.
_LAST_WORDS_SECONDS = 2.0
_SUDO_SECONDS = 15.0
_ERRORS: dict[str, type[EtcdwardError]] = {"failed": FailedError, "refused": RefusedError, "retry": PassingError}


# The host, the operation, its seconds, and whether it succeeded. Never its arguments, which may be secret.
Trace = Callable[[str, str, float, bool], None]


class Upload(msgspec.Struct, frozen=True):
    path: str
    progress: Callable[[int, int], None]

    def __iter__(self) -> Iterator[bytes]:
        size = os.path.getsize(self.path)
        with open(self.path, "rb") as file:
            while chunk := file.read(1 << 18):
                yield chunk
                self.progress(file.tell(), size)


class _Refusal(msgspec.Struct):
    message: str
    remedy: str
    evidence: list[str]
    kind: Literal["failed", "refused", "retry"]


class _Reply(msgspec.Struct):
    result: object = None
    error: _Refusal | None = None
    # The operation needs more of the agent than has been sent.
    incomplete: bool = False


class Connection:
    trace: Trace | None = None

    def __init__(self, member: Member, ssh: Ssh, password: SudoPassword | None = None) -> None:
        self._member, self._ssh = member, ssh
        self._password = password if password and member.folder is None and password.is_at_hand(ssh) else None
        command, pipe = reach.agent_command(member, ssh, bool(self._password)), subprocess.PIPE
        try:
            self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0)
        except OSError as error:
            remedy = f"Install {command[0]} on this machine."
            raise RefusedError(f"cannot run {command[0]}: {error.strerror}", remedy, host=member.name) from None
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._in, self._out, self._err = self._process.stdin, self._process.stdout, self._process.stderr
        os.set_blocking(self._in.fileno(), False)
        self._opened = self._whole = False
        self._partial = {self._out: b"", self._err: b""}
        self._noise: deque[str] = deque(maxlen=40)
        self._answered = False
        self._owed = self._downloaded = 0
        self._calling, self._sending = threading.Lock(), threading.Lock()
        self._closed = threading.Event()

    def call(self, op: str, args: dict[str, Any], patience: Callable[[], float]) -> object:
        """`patience` gives the seconds to wait without a sign of life; it is asked again as time passes."""
        args = dict(args)
        upload, download = args.pop("upload", None), args.pop("download", None)
        announcement = args.pop("announce", None)
        request = {"op": op, "args": args, "seconds": patience() + _OVERTIME_SECONDS}
        request |= {"upload": os.path.getsize(upload.path)} if upload else {}
        request |= {"download": True} if download else {}
        request |= {"announce": announcement} if announcement else {}
        began, reply = time.monotonic(), None
        try:
            # Steps of other hosts may ask this one too, and replies come in order without saying whose they are.
            with self._calling:
                if self._password and not self._opened:
                    self._log_in(self._password, patience)
                reply = self._exchange(self._chunks(request, upload, False), patience, download)
                if reply.incomplete:
                    reply = self._exchange(self._chunks(request, upload, True), patience, download)
        finally:
            if self.trace:
                self.trace(self._member.name, op, time.monotonic() - began, reply is not None and not reply.error)
        if reply.error:
            error = reply.error
            raise _ERRORS[error.kind](error.message, error.remedy, host=self._member.name, evidence=error.evidence)
        return reply.result

    def _prelude(self) -> bytes:
        return login.prelude(self._ssh.python, self._member.folder is None, bool(self._password))

    def _log_in(self, password: SudoPassword, patience: Callable[[], float]) -> None:
        def answer_to(line: bytes) -> bytes:
            # sudo takes seconds to turn a password down, and `status` must not give up before it has.
            return self._ask(iter([line]), lambda: max(patience(), _SUDO_SECONDS), None)

        if self._ask(iter([self._prelude()]), patience, None) == login.ASKS:
            password.offer(self._member.name, self._ssh, lambda text: answer_to(f"{text}\n".encode()) == login.IS_ROOT)

    def _ask(
        self, chunks: Iterator[bytes], patience: Callable[[], float], download: Callable[[bytes], None] | None
    ) -> bytes:
        with self._sending:
            self._send(chunks, patience)
        began, downloaded = time.monotonic(), self._downloaded
        while (line := self._receive(download)) is None:
            if self._downloaded > downloaded:
                began, downloaded = time.monotonic(), self._downloaded
            self._wait(began, patience)
        return line

    def _exchange(
        self, chunks: Iterator[bytes], patience: Callable[[], float], download: Callable[[bytes], None] | None
    ) -> _Reply:
        line = self._ask(chunks, patience, download)
        if not self._answered:
            self._answered = True
            self._noise.clear()
            threading.Thread(target=self._beat, daemon=True).start()
        try:
            return msgspec.json.decode(line, type=_Reply)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            # Not quoted, since it may hold a secret. What follows it may be out of step.
            self._keep_noise(b"the agent's reply was garbled")
            raise self._lost(None) from None

    def _chunks(self, request: dict[str, object], upload: Upload | None, whole: bool) -> Iterator[bytes]:
        # Imported here, while SSH is already logging in.
        from etcdward.core.hosts import agent_source
        from etcdward.core.service.site import site_of
        from etcdward.protocol.operations import Observing

        whole = whole or not hasattr(Observing, str(request["op"]))
        opening = b"" if self._opened else agent_source.opening(site_of(self._member))
        code = agent_source.remainder() if whole and not self._whole else b""
        opening = opening if self._opened or self._password else self._prelude() + opening
        self._opened, self._whole = True, self._whole or whole
        yield opening + msgspec.json.encode(request | ({"code": len(code)} if code else {})) + b"\n" + code
        yield from upload or ()

    def _send(self, chunks: Iterator[bytes], patience: Callable[[], float]) -> None:
        for chunk in chunks:
            rest, began = memoryview(chunk), time.monotonic()
            while rest:
                try:
                    rest = rest[os.write(self._in.fileno(), rest) :]
                except BlockingIOError:
                    self._wait(began, patience, writing=True)
                except BrokenPipeError:
                    return  # Its last words, read next, say why.

    def _wait(self, began: float, patience: Callable[[], float], writing: bool = False) -> None:
        readable = select.select(list(self._partial), [self._in] if writing else [], [], 0.1)[0]
        for stream in readable:
            chunk = os.read(stream.fileno(), 1 << 20)
            self._partial[stream] += chunk
            if not chunk and stream is self._err:
                self._keep_noise(self._partial.pop(stream))
            elif not chunk:
                raise self._lost(None)
        if time.monotonic() - began > patience():
            raise self._lost(patience())

    def _receive(self, download: Callable[[bytes], None] | None) -> bytes | None:
        while pending := self._partial[self._out]:
            if self._owed and download:
                chunk, self._partial[self._out] = pending[: self._owed], pending[self._owed :]
                self._owed -= len(chunk)
                self._downloaded += len(chunk)
                download(chunk)
                continue
            if b"\n" not in pending:
                break
            line, _, self._partial[self._out] = pending.partition(b"\n")
            if line.startswith(_MARK):
                return line.removeprefix(_MARK)
            if download and line.startswith(_BYTES) and (size := line.removeprefix(_BYTES)[:12]).isdigit():
                self._owed = int(size)
            else:
                self._keep_noise(line)
        return None

    def _keep_noise(self, text: bytes) -> None:
        self._noise.extend(text.decode(errors="replace").splitlines())

    def _lost(self, waited: float | None) -> EtcdwardError:
        if self._err in self._partial:
            deadline = time.monotonic() + (_LAST_WORDS_SECONDS if waited is None else 0)
            while time.monotonic() < deadline and select.select([self._err], [], [], 0.2)[0]:
                if not (chunk := self._err.read(1 << 16)):
                    break
                self._partial[self._err] += chunk
            self._keep_noise(self._partial[self._err])
        with contextlib.suppress(PermissionError):
            self._process.kill()
        return reach.diagnose(self._member, self._ssh, list(self._noise), self._answered, waited)

    def _beat(self) -> None:
        while not self._closed.wait(_HEARTBEAT_SECONDS):
            with self._sending, contextlib.suppress(OSError, ValueError):
                os.write(self._in.fileno(), b"\n")

    def close(self) -> None:
        """The agent exits, and frees its lock, at the end of its input. Waiting for that would cost a round trip."""
        self._closed.set()
        self._in.close()
        threading.Thread(target=self._reap, daemon=True).start()

    def _reap(self) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(60)
        self._out.close()
        self._err.close()
