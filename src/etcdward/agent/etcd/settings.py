"""What a running etcd was told, from its command line, environment and config file, by etcd's own precedence."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from etcdward.agent.etcd.flag_table import BOOLEANS, DURATIONS, FLAG_OF_FILE_KEY, FLAGS, NUMBERS, RETIRED
from etcdward.agent.os import yaml_subset
from etcdward.agent.os.yaml_subset import Node

_GO_BOOLEANS = {
    **dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), "true"),
    **dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), "false"),
}
# etcd reads YAML 1.1, where these are booleans too.
_YAML_BOOLEANS = {
    spelling: meaning
    for meaning, words in (("true", "y yes on true"), ("false", "n no off false"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
_NANOSECONDS = (("h", 3600 * 10**9), ("m", 60 * 10**9), ("s", 10**9), ("ms", 10**6), ("us", 10**3), ("ns", 1))
_FLAG_OF_VARIABLE = {"ETCD_" + name.upper().replace("-", "_"): name for name in FLAGS - {"version"}}
_SECTIONS = {key[:end] for key in FLAG_OF_FILE_KEY for end, letter in enumerate(key) if letter == "."}


class Settings(NamedTuple):
    """`flags` has only what was set, with booleans as "true" or "false". `ignored` gives names, never values."""

    flags: dict[str, str]
    config_file: str | None
    ignored: list[str]


def effective(argv: list[str], environ: dict[str, str], read: Callable[[str], str | None]) -> Settings:
    """`argv` starts with the program. `read` gives the text at a path as etcd was given it, or None.

    Raises ValueError, naming the line, for a config file beyond `yaml_subset`.
    """
    ignored: list[str] = []
    arguments = _from_arguments(argv[1:], ignored)
    variables = {name: value for name, value in sorted(environ.items()) if name.startswith("ETCD_")}
    config_file = arguments.pop("config-file", "") or variables.pop("ETCD_CONFIG_FILE", "")
    if not config_file:
        flags = _from_variables(variables, arguments, ignored) | arguments
        booleans = {name: _GO_BOOLEANS.get(value, value) for name, value in flags.items() if name in BOOLEANS}
        return Settings(flags | booleans, None, ignored)
    if overruled := [f"--{name}" for name in arguments] + list(variables):
        ignored.append(f"With a config file, etcd ignores {', '.join(overruled)}.")
    if (text := read(config_file)) is None:
        return Settings({}, config_file, [*ignored, "The config file could not be read, so its settings are unknown."])
    return Settings(dict(_from_section(yaml_subset.parse(text), "", ignored)), config_file, ignored)


def _from_arguments(arguments: list[str], ignored: list[str]) -> dict[str, str]:
    """The syntax of Go's flag package."""
    flags, waiting = {}, arguments[::-1]
    while waiting and (flag := re.fullmatch(r"--?([^-=][^=]*)(?:=(.*))?", waiting[-1], re.DOTALL)):
        waiting.pop()
        name, value = flag.groups()
        if name in RETIRED:
            ignored.append(f"--{name} is a retired flag, which etcd ignores.")
            continue
        if value is None:
            # A flag of a later release: etcd accepts no bare words, so one that follows must be its value.
            alone = name in BOOLEANS or not waiting or (name not in FLAGS and waiting[-1].startswith("-"))
            value = "true" if alone else waiting.pop()
        flags[name] = value
    if waiting and waiting != ["--"]:
        ignored.append(f"The command line holds no flags from argument {len(arguments) - len(waiting) + 1} on.")
    return flags


def _from_variables(variables: dict[str, str], arguments: dict[str, str], ignored: list[str]) -> dict[str, str]:
    flags = {}
    for variable, value in variables.items():
        if (name := _FLAG_OF_VARIABLE.get(variable)) is None:
            ignored.append(f"{variable} is not a setting of etcd.")
        elif not value:
            ignored.append(f"{variable} is empty, so etcd ignores it.")
        elif name in arguments:
            ignored.append(f"{variable} is overruled by --{name}.")
        else:
            flags[name] = value
    return flags


def _from_section(section: dict[str, Node], prefix: str, ignored: list[str]) -> Iterator[tuple[str, str]]:
    # Go matches keys in any letter case, and is given them in sorted order.
    for key, node in sorted(section.items()):
        path = prefix + key.lower()
        if node in (None, "", [], {}):
            continue
        if "." not in key and path in _SECTIONS and isinstance(node, dict):
            yield from _from_section(node, f"{path}.", ignored)
        elif "." in key or path not in FLAG_OF_FILE_KEY:
            ignored.append(f"The config file's {prefix}{key} is not a key that etcd reads there.")
        elif (value := _flag_value(FLAG_OF_FILE_KEY[path], node)) is None:
            ignored.append(f"The config file's {prefix}{key} has a value of a kind that etcd does not accept.")
        else:
            yield FLAG_OF_FILE_KEY[path], value


def _flag_value(flag: str, node: Node) -> str | None:
    if isinstance(node, list):
        texts = [item for item in node if isinstance(item, str)]
        return ",".join(texts) if len(texts) == len(node) else None
    if not isinstance(node, str):
        return None
    if flag in BOOLEANS:
        return _YAML_BOOLEANS.get(node)
    number = _whole_number(node)
    if flag in DURATIONS:
        return None if number is None else _duration(number)
    if flag in NUMBERS:
        return None if number is None else str(number)
    return node


def _whole_number(text: str) -> int | None:
    # etcd's numbers have 64 bits, and Python refuses to print a very long one.
    if not re.match(r"[-+]?[0-9]", text) or len(text) > 100:
        return None
    digits = text.replace("_", "")
    try:
        return int(digits, 8 if re.fullmatch(r"[-+]?0[0-7]+", digits) else 0)
    except ValueError:
        pass
    try:
        return int(float(digits)) if float(digits).is_integer() else None
    except ValueError:
        return None


def _duration(nanoseconds: int) -> str:
    if not nanoseconds:
        return "0s"
    return next(f"{nanoseconds // size}{unit}" for unit, size in _NANOSECONDS if nanoseconds % size == 0)
