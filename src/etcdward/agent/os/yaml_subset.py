"""The part of YAML that etcd config files use, since hosts have no YAML library.

That is JSON, or nested mappings of scalars, lists and one-line or wrapped `[...]` and `{...}`. The rest (anchors, tags,
block text, wrapped scalars) is refused rather than guessed at. Errors name the line and never quote it: it may
hold a secret.
"""

from __future__ import annotations

import json
import re
from typing import NamedTuple, Union

Node = Union[None, str, "list[Node]", "dict[str, Node]"]

_QUOTED = r"""'(?:[^']|'')*'|"(?:[^"\\]|\\.)*\""""
_NOT_FIRST = r"""(?![\s'"\[\]{},#&*!|>%@`]|[-?:](?:\s|$))"""
# The look behind keeps a long run of spaces from being scanned once for each of them.
_KEY = re.compile(rf"({_QUOTED}|{_NOT_FIRST}(?:(?!\s#).)+?)(?<!\s)\s*:(?:\s+|$)")
_BLOCK_SCALAR = re.compile(rf"{_QUOTED}|{_NOT_FIRST}(?:(?!\s#|:\s|:$).)+")
_FLOW_TOKEN = re.compile(rf"\s*(?:#.*|([\[\]{{}},]|{_QUOTED}|{_NOT_FIRST}(?:(?!\s#|:\s|:$)[^\[\]{{}},])+))")
_COLON = re.compile(r"\s*:")
_NOTHING = re.compile(r"\s*(?:#.*)?$")
_ITEM = re.compile(r"-(?:\s+|$)")
_NULLS = ("~", "null", "Null", "NULL")
# etcd's own keys nest four deep.
_DEEPEST = 16


class _Line(NamedTuple):
    number: int
    indent: int
    text: str

    def refuse(self, reason: str) -> ValueError:
        return ValueError(f"line {self.number}: {reason}")


def parse(text: str) -> dict[str, Node]:
    """The file's top mapping, with scalars as text. Of keys that repeat, the last counts, as in etcd."""
    lines = _meaningful_lines(text)
    if not lines:
        return {}
    first = lines[-1]
    document = _block(lines, 0)
    if lines:
        raise lines[-1].refuse("its indentation fits no line above it")
    if not isinstance(document, dict):
        raise first.refuse("expected `key: value`")
    return document


def _meaningful_lines(text: str) -> list[_Line]:
    """Last line first, so that the parser pops them."""
    lines: list[_Line] = []
    for number, raw in enumerate(re.split(r"\r\n|\r|\n", text.removeprefix("\ufeff")), 1):
        line = _Line(number, len(raw) - len(raw.lstrip(" ")), raw.strip(" \t"))
        if marker := re.match(r"(---|\.\.\.)(\s|$)", raw):
            if lines:
                break  # etcd reads only the first document
            line = _Line(number, 0, raw[marker.end() :].strip(" \t"))
        if not _NOTHING.match(line.text) and (lines or not raw.startswith("%YAML")):
            lines.append(line)
    return lines[::-1]


def _block(lines: list[_Line], depth: int) -> Node:
    first = lines[-1]
    if depth > _DEEPEST:
        raise first.refuse("it is nested too deeply")
    if _ITEM.match(first.text):
        return _list(lines, depth)
    if _KEY.match(first.text):
        return _mapping(lines, depth)
    return _inline(lines.pop(), first.text, lines)


def _mapping(lines: list[_Line], depth: int) -> Node:
    indent, mapping = lines[-1].indent, {}
    while lines and lines[-1].indent >= indent:
        line = lines.pop()
        if line.indent > indent:
            raise line.refuse("it continues the line above, or is indented too far")
        if not (key := _KEY.match(line.text)):
            raise line.refuse("expected `key: value`")
        rest, value = line.text[key.end() :], None
        if not _NOTHING.match(rest):
            value = _inline(line, rest, lines)
        # A list may stand at its key's own indentation.
        elif lines and lines[-1].indent + bool(_ITEM.match(lines[-1].text)) > indent:
            value = _block(lines, depth + 1)
        mapping[str(_scalar(line, key[1]))] = value
    return mapping


def _list(lines: list[_Line], depth: int) -> Node:
    indent, items = lines[-1].indent, []
    while lines and lines[-1].indent == indent and (dash := _ITEM.match(lines[-1].text)):
        line = lines.pop()
        if not _NOTHING.match(rest := line.text[dash.end() :]):
            lines.append(_Line(line.number, indent + dash.end(), rest))
        items.append(_block(lines, depth + 1) if lines and lines[-1].indent > indent else None)
    return items


def _inline(line: _Line, text: str, lines: list[_Line]) -> Node:
    if text[0] in "[{":
        return _Flow(line, text, lines).whole()
    scalar = _BLOCK_SCALAR.match(text)
    if not scalar or not _NOTHING.match(text, scalar.end()):
        raise line.refuse("expected a plain or quoted value on one line, with no anchor, tag or block of text")
    return _scalar(line, scalar[0].rstrip(" \t"))


def _scalar(line: _Line, text: str) -> str | None:
    if text[0] == "'":
        return text[1:-1].replace("''", "'")
    if text[0] != '"':
        return None if text in _NULLS else text
    try:
        return str(json.loads(text, strict=False))
    except ValueError:
        raise line.refuse("it has a backslash escape that JSON lacks") from None


class _Flow:
    """Reads one `[...]` or `{...}`, taking further lines until it closes."""

    def __init__(self, line: _Line, text: str, lines: list[_Line]) -> None:
        self._line, self._text, self._at, self._lines = line, text, 0, lines

    def whole(self) -> Node:
        node = self._node(self._token(), 0)
        if not _NOTHING.match(self._text, self._at):
            raise self._line.refuse("something follows the closing bracket")
        return node

    def _token(self) -> str:
        while _NOTHING.match(self._text, self._at):
            if not self._lines:
                raise self._line.refuse("a bracket is never closed")
            self._line = self._lines.pop()
            self._text, self._at = self._line.text, 0
        if not (token := _FLOW_TOKEN.match(self._text, self._at)):
            raise self._line.refuse("expected a plain or quoted value, with no anchor or tag")
        self._at = token.end()
        return token[1].rstrip(" \t")

    def _node(self, token: str, depth: int) -> Node:
        if depth > _DEEPEST:
            raise self._line.refuse("it is nested too deeply")
        if token in ("]", "}", ","):
            raise self._line.refuse("a value is missing")
        if token not in ("[", "{"):
            return _scalar(self._line, token)
        closing = "]" if token == "[" else "}"
        items: list[Node] = []
        mapping: dict[str, Node] = {}
        while (token := self._token()) != closing:
            node = self._node(token, depth + 1)
            if closing == "]":
                items.append(node)
            elif isinstance(node, str) and (colon := _COLON.match(self._text, self._at)):
                self._at = colon.end()
                mapping[node] = self._node(self._token(), depth + 1)
            else:
                raise self._line.refuse("expected `key: value`")
            if (token := self._token()) == closing:
                break
            if token != ",":
                raise self._line.refuse("a comma is missing")
        return items if closing == "]" else mapping
