"""Protobuf's integer and bytes fields, which are all that etcd's messages have. No library for it is on every host."""

from collections.abc import Iterator
from typing import Any, Union


def each_field(message: bytes) -> Iterator[tuple[int, Any]]:
    at, end = 0, len(message)
    while at < end:
        tag, value = message[at], message[at + 1]
        # Most are two bytes, and a replay reads millions.
        if tag < 0x80 and value < 0x80:
            at += 2
        else:
            tag, at = _read_varint(message, at)
            value, at = _read_varint(message, at)
        if tag & 7 == 2:
            yield tag >> 3, message[at : at + value]
            at += value
        else:
            yield tag >> 3, value


def protobuf_fields(message: bytes) -> dict[int, Any]:
    """By number. Of a field that repeats, the last."""
    return dict(each_field(message))


def _read_varint(message: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 64, 7):
        byte = message[at]
        value |= (byte & 0x7F) << shift
        at += 1
        if byte < 0x80:
            return value, at
    raise ValueError("a number in it has more than 64 bits")


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number: int, value: Union[bytes, int]) -> bytes:
    if isinstance(value, int):
        return bytes([number << 3]) + varint(value)
    return bytes([number << 3 | 2]) + varint(len(value)) + value
