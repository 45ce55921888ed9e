"""The blocks of a PEM text, and the elements of the DER inside them."""

import base64
import re
from typing import NamedTuple

_BLOCK = re.compile(r"-----BEGIN ([A-Z0-9 ]+)-----((?:(?!-----).)*)(-----END \1-----)?", re.DOTALL)


class Block(NamedTuple):
    label: str
    # Empty if the block is cut short, or is not plain base64.
    der: bytes
    encrypted: bool


class Element(NamedTuple):
    tag: int
    content: bytes


def blocks(text: str) -> list[Block]:
    return [
        Block(label, _decoded(body) if end else b"", label.startswith("ENCRYPTED") or ",ENCRYPTED" in body)
        for label, body, end in _BLOCK.findall(text)
    ]


def _decoded(body: str) -> bytes:
    try:
        return base64.b64decode("".join(body.split()), validate=True)
    except ValueError:
        return b""


def elements(der: bytes) -> list[Element]:
    """Those that follow one another at the top level. Raises ValueError if the last is cut short."""
    found, at = [], 0
    while at < len(der):
        tag, length = der[at : at + 2]
        at += 2
        if length & 0x80:
            width = length & 0x7F
            length, at = int.from_bytes(der[at : at + width]), at + width
        if at + length > len(der):
            raise ValueError("a DER element is cut short")
        found.append(Element(tag, der[at : at + length]))
        at += length
    return found


def inside(der: bytes) -> list[Element]:
    """The elements of a single SEQUENCE."""
    (sequence,) = elements(der)
    return elements(sequence.content)
