"""The part of msgspec that the protocol uses, for a host that has only the standard library.

Dataclasses would do, but defining the protocol's types with them takes longer than a whole look at a host.
"""

from __future__ import annotations

import binascii
import re
from typing import Annotated, Any, ClassVar, Literal, Union, get_args, get_origin


class ValidationError(ValueError):
    pass


class Meta:
    def __init__(self, ge: float | None = None, le: float | None = None, pattern: str | None = None) -> None:
        self._least, self._most, self._pattern = ge, le, pattern

    def allows(self, value: Any) -> bool:
        if self._pattern is not None:
            return re.search(self._pattern, value) is not None
        return (self._least is None or value >= self._least) and (self._most is None or value <= self._most)


class Struct:
    _types: ClassVar[dict[str, Any]] = {}
    _keys: ClassVar[dict[str, str]] = {}
    _omit_defaults = False

    def __init_subclass__(cls, omit_defaults: bool = False, rename: dict[str, str] | None = None, **_: bool) -> None:
        cls._types = {**cls._types, **cls.__annotations__} if cls.__annotations__ is not _OWN else cls._types
        cls._keys, cls._omit_defaults = {name: (rename or {}).get(name, name) for name in cls._types}, omit_defaults

    def __init__(self, *values: object, **named: object) -> None:
        named.update(zip(self._types, values))
        # Defaults stay on the class.
        vars(self).update(named)
        if len(values) > len(self._types) or named.keys() - self._types or not all(map(self._has, self._types)):
            raise TypeError(f"{type(self).__name__} needs other fields than {', '.join(named)}")

    def _has(self, name: str) -> bool:
        return hasattr(self, name)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(getattr(self, name) == getattr(other, name) for name in self._types)


_OWN = Struct.__annotations__


def replace(value: Struct, **changes: object) -> Struct:
    return type(value)(**{**vars(value), **changes})


def to_builtins(value: Any) -> Any:
    if isinstance(value, Struct):
        fields = ((name, getattr(value, name)) for name in value._types)
        kept = ((name, item) for name, item in fields if not (value._omit_defaults and _is_default(value, name)))
        return {value._keys[name]: to_builtins(item) for name, item in kept}
    if isinstance(value, dict):
        return {key: to_builtins(item) for key, item in value.items()}
    if isinstance(value, (list, tuple, frozenset)):
        return [*map(to_builtins, value)]
    return binascii.b2a_base64(value, newline=False).decode() if isinstance(value, bytes) else value


def _is_default(value: Struct, name: str) -> bool:
    return bool(getattr(type(value), name, ...) == getattr(value, name))


def convert(value: Any, kind: Any) -> Any:
    """Its error never quotes the value, which may be secret."""
    origin, parts = get_origin(kind), get_args(kind)
    if kind is object:
        return value
    if origin is Union:
        # The protocol's only unions are Optional.
        return None if value is None else convert(value, parts[0])
    if origin is Annotated:
        if parts[1].allows(found := convert(value, parts[0])):
            return found
    elif origin is Literal:
        if value in parts and type(value) is type(parts[0]):
            return value
    elif origin is dict:
        if isinstance(value, dict):
            return {key: convert(item, parts[1]) for key, item in value.items()}
    elif origin is not None:
        kinds = parts if origin is tuple and ... not in parts else None
        if isinstance(value, list) and (kinds is None or len(kinds) == len(value)):
            items = map(convert, value, kinds or parts[:1] * len(value))
            return tuple(items) if origin is tuple else list(items)
    elif issubclass(kind, Struct):
        given = {name: key for name, key in kind._keys.items() if key in value} if isinstance(value, dict) else None
        if given is not None and all(name in given or hasattr(kind, name) for name in kind._types):
            return kind(**{name: convert(value[key], kind._types[name]) for name, key in given.items()})
    elif kind is bytes and isinstance(value, str):
        return binascii.a2b_base64(value)
    elif type(value) is kind or (kind is float and type(value) is int):
        return value
    raise ValidationError(f"expected {kind}, and found {type(value).__name__}")
