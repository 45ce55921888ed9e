"""Writes a dict as TOML, which the standard library can only read."""

import json
import os
import re


def to_toml(table, path=()):
    lines = [f"[{'.'.join(map(_key, path))}]"] if path else []
    lines += [f"{_key(key)} = {_value(value)}" for key, value in table.items() if not isinstance(value, dict)]
    tables = [to_toml(value, (*path, key)) for key, value in table.items() if isinstance(value, dict)]
    return "\n".join(["\n".join(lines) + "\n", *tables])


def _key(key):
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _value(key)


def _value(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_key(key)} = {_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ", ".join(map(_value, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=os.fspath)
