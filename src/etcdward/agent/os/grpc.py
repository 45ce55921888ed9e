"""A gRPC connection to the member, for what etcdctl cannot ask, or where starting it each time would cost too much.

It reads no headers, so of an error it knows only that no message came.
"""

from __future__ import annotations

import contextlib
import select
import socket
import struct
import time
from collections.abc import Callable

from etcdward.agent.os import http
from etcdward.agent.os.http import Identity
from etcdward.protocol.protobuf import varint

_DATA, _HEADERS, _RESET, _SETTINGS, _PING, _GO_AWAY, _WINDOW = 0, 1, 3, 4, 6, 7, 8
_END_STREAM, _ACK, _END_HEADERS = 1, 1, 4
_INITIAL_WINDOW, _CANCEL = 4, 8
_FRAME, _MESSAGE = struct.Struct(">IBI"), struct.Struct(">BI")
_DEFAULT_WINDOW, _OUR_WINDOW, _FRAME_BYTES = 65535, 1 << 22, 1 << 14
# etcd gives up on a request after 7 s.
_SECONDS = 8


def _literal(text: bytes) -> bytes:
    return (bytes([len(text)]) if len(text) < 127 else b"\x7f" + varint(len(text) - 127)) + text


def _frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return _FRAME.pack(len(payload) << 8 | kind, flags, stream) + payload


class Channel:
    def __init__(self, url: str, identity: Identity) -> None:
        (self._scheme, host, port), self._authority = http.split(url), url.partition("://")[2]
        self._socket = socket.create_connection((host, int(port)), _SECONDS)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._scheme == "https":
            self._socket = http.tls_context(identity, "h2").wrap_socket(self._socket)
        self.token: bytes | None = None
        self._last, self._pending, self._stream_window = -1, b"", _DEFAULT_WINDOW
        # By stream: who gets its messages, and the part of one that has come so far.
        self._open: dict[int, tuple[Callable[[bytes], object], bytearray]] = {}
        # By stream, with 0 for the connection: how much we have sent beyond what etcd has given back, and the reverse.
        self._sent, self._taken = {0: 0}, {0: 0}
        settings = _frame(_SETTINGS, 0, 0, struct.pack(">HI", _INITIAL_WINDOW, _OUR_WINDOW))
        room = _frame(_WINDOW, 0, 0, struct.pack(">I", _OUR_WINDOW))
        self._socket.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + settings + room)

    def close(self) -> None:
        self._socket.close()

    def open(self, method: str, message: bytes, deliver: Callable[[bytes], object], more: bool = False) -> int:
        """Send a request, and return its stream. `method` is like "KV/Range". With `more`, our side stays open."""
        fields = {":method": "POST", ":scheme": self._scheme, ":path": f"/etcdserverpb.{method}"}
        fields |= {":authority": self._authority, "content-type": "application/grpc", "te": "trailers"}
        fields |= {"token": self.token.decode()} if self.token else {}
        headers = b"".join(b"\0" + _literal(name.encode()) + _literal(value.encode()) for name, value in fields.items())
        stream = self._last = self._last + 2
        self._open[stream], self._sent[stream], self._taken[stream] = (deliver, bytearray()), 0, 0
        frames, body = (
            [_frame(_HEADERS, _END_HEADERS, stream, headers)],
            memoryview(_MESSAGE.pack(0, len(message)) + message),
        )
        while body and self.is_open(stream):
            room = min(
                _DEFAULT_WINDOW - self._sent[0], self._stream_window - self._sent[stream], _FRAME_BYTES, len(body)
            )
            if room > 0:
                frames.append(_frame(_DATA, _END_STREAM * (room == len(body) and not more), stream, bytes(body[:room])))
                body, self._sent[0], self._sent[stream] = body[room:], self._sent[0] + room, self._sent[stream] + room
                continue
            self._socket.sendall(b"".join(frames))
            frames = []
            self._await(_SECONDS)
        self._socket.sendall(b"".join(frames))
        return stream

    def is_open(self, stream: int) -> bool:
        return stream in self._open

    def cancel(self, stream: int) -> None:
        if self.is_open(stream):
            self._forget(stream)
            self._socket.sendall(_frame(_RESET, 0, stream, struct.pack(">I", _CANCEL)))

    def call(self, method: str, message: bytes, seconds: float = _SECONDS) -> bytes | None:
        """The reply's message, or None if etcd answered with an error."""
        replies: list[bytes] = []
        self.finish(self.open(method, message, replies.append), seconds)
        return replies[0] if replies else None

    def finish(self, stream: int, seconds: float = _SECONDS) -> None:
        deadline = time.monotonic() + seconds
        while self.is_open(stream):
            self._await(deadline - time.monotonic())

    def _await(self, seconds: float) -> None:
        if seconds <= 0 or not self.receive(seconds):
            raise TimeoutError("etcd did not answer in time")

    def receive(self, seconds: float, *others: int) -> bool:
        """Deliver what has come. False if nothing did within `seconds`, or if one of `others` became readable first."""
        if self._socket.fileno() not in select.select([self._socket.fileno(), *others], [], [], max(seconds, 0))[0]:
            return False
        if not (chunk := self._socket.recv(1 << 18)):
            raise ConnectionError("the connection closed without an answer")
        data, at = self._pending + chunk, 0
        while len(data) - at >= _FRAME.size:
            head, flags, stream = _FRAME.unpack_from(data, at)
            if (end := at + _FRAME.size + (head >> 8)) > len(data):
                break
            self._take(head & 255, flags, stream, data[at + _FRAME.size : end])
            at = end
        self._pending = data[at:]
        return True

    def _take(self, kind: int, flags: int, stream: int, payload: bytes) -> None:
        if kind == _DATA:
            self._give_room((0, stream), len(payload))
            if self.is_open(stream):
                _deliver(*self._open[stream], payload)
        elif kind == _GO_AWAY:
            # An open stream would hold up its shutdown for 7 s.
            raise ConnectionError("etcd is shutting down")
        elif kind == _WINDOW and stream in self._sent:
            self._sent[stream] -= int.from_bytes(payload, "big")
        elif kind in (_SETTINGS, _PING) and not flags & _ACK:
            given = dict(struct.iter_unpack(">HI", payload)) if kind == _SETTINGS else {}
            self._stream_window = given.get(_INITIAL_WINDOW, self._stream_window)
            self._socket.sendall(_frame(kind, _ACK, 0, payload if kind == _PING else b""))
        if self.is_open(stream) and (kind == _RESET or (kind in (_DATA, _HEADERS) and flags & _END_STREAM)):
            self._forget(stream)

    def _give_room(self, streams: tuple[int, int], size: int) -> None:
        for stream in (stream for stream in streams if stream in self._taken):
            self._taken[stream] += size
            if self._taken[stream] > _OUR_WINDOW // 4:
                self._socket.sendall(_frame(_WINDOW, 0, stream, struct.pack(">I", self._taken[stream])))
                self._taken[stream] = 0

    def _forget(self, stream: int) -> None:
        del self._open[stream], self._sent[stream], self._taken[stream]


def _deliver(deliver: Callable[[bytes], object], held: bytearray, payload: bytes) -> None:
    held += payload
    while len(held) >= _MESSAGE.size and len(held) >= (end := _MESSAGE.size + _MESSAGE.unpack_from(held)[1]):
        message = bytes(memoryview(held)[_MESSAGE.size : end])
        del held[:end]
        deliver(message)


def call(url: str, identity: Identity, method: str, message: bytes) -> bytes | None:
    with contextlib.closing(Channel(url, identity)) as channel:
        return channel.call(method, message)
