"""Resolve a table of etcd flags. Whether a release has a flag is checked with the version rules."""

import math
import re
from typing import NamedTuple

from etcdward.spec.file.findings import Findings, child
from etcdward.spec.file.form_basics import FlagValue
from etcdward.spec.owned_flags import owned_flag_advice

# etcd's own defaults and bounds, in milliseconds; outside the bounds it refuses to start.
_TIMING_DEFAULTS = {"heartbeat-interval": 100, "election-timeout": 1000}
_LONGEST_ELECTION = 50_000
_FEWEST_HEARTBEATS = 5


class Flag(NamedTuple):
    value: str
    key: str


def resolve_flags(table: dict[str, FlagValue], key: str, found: Findings, *, auto_tls: bool) -> dict[str, Flag]:
    flags: dict[str, Flag] = {}
    for written, value in table.items():
        name, place = written.strip().lstrip("-").lower().replace("_", "-"), child(key, written)
        if not re.fullmatch(r"[a-z][a-z0-9-]*", name):
            found.mistake(place, "is not the name of a flag", "Write it like snapshot-count = 10000.")
        elif advice := owned_flag_advice(name.removeprefix("etcd-"), auto_tls=auto_tls):
            found.mistake(place, "is a flag that etcdward owns", advice)
        elif name.startswith("etcd-"):
            found.mistake(place, "is an environment variable's name", f'Did you mean "{name.removeprefix("etcd-")}"?')
        elif name in flags:
            found.mistake(place, f"is the same flag as {flags[name].key}", "Keep one.")
        else:
            flags[name] = Flag(_text(value, place, found), place)
    return flags


def _text(value: object, key: str, found: Findings) -> str:
    if isinstance(value, list):
        return ",".join(_text(item, key, found) for item in value)
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and not math.isfinite(value):
        found.mistake(key, "is not a finite number", "Give a number that etcd can use.")
    # 8e9 is a float in TOML, but etcd's sizes are whole numbers.
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def check_timing(flags: dict[str, Flag], found: Findings) -> None:
    timing = dict(_TIMING_DEFAULTS)
    given = [name for name in timing if name in flags]
    for name in given:
        # etcd reads a leading zero as octal.
        if re.fullmatch(r"[1-9][0-9]{0,17}", flags[name].value):
            timing[name] = int(flags[name].value)
        else:
            suggestion = f"Write it like {name} = {timing[name]}."
            found.mistake(flags[name].key, "must be a whole number of milliseconds above zero", suggestion)
    if not given or found.failed(*(flags[name].key for name in given)):
        return
    heartbeat, election, key = timing["heartbeat-interval"], timing["election-timeout"], flags[given[-1]].key
    if election > _LONGEST_ELECTION:
        found.mistake(key, f"etcd refuses an election timeout over {_LONGEST_ELECTION} ms", "Use a shorter one.")
    elif election < _FEWEST_HEARTBEATS * heartbeat:
        found.mistake(
            key,
            f"etcd refuses an election timeout ({election} ms) under {_FEWEST_HEARTBEATS} heartbeats of {heartbeat} ms",
            f"Raise election-timeout to at least {_FEWEST_HEARTBEATS * heartbeat}, or lower heartbeat-interval.",
        )
