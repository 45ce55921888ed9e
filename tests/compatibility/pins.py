"""A pin is a name with a value, on one line of a text file. A name alone means true."""

import json
import operator

# A range may widen, and an argument may become optional.
_HOLDS = {"requires": lambda today, then: {*today} <= {*then}, "minimum": operator.le, "maximum": operator.ge}


def write(path, facts):
    lines = (name if value is True else f"{name} = {json.dumps(value)}" for name, value in sorted(facts.items()))
    path.write_text("".join(f"{line}\n" for line in lines))


def read(path):
    parts = (line.partition(" = ") for line in path.read_text().splitlines())
    return {name: json.loads(value or "true") for name, _, value in parts}


def broken(pinned, today):
    """Each pin that no longer holds, with what became of it."""
    found = []
    for name, value in pinned.items():
        if name not in today:
            found.append(f"{name}: gone")
        elif not _HOLDS.get(name.split()[-1], operator.eq)(today[name], value):
            found.append(f"{name}: was {value!r}, is {today[name]!r}")
    return found


def leaves(value, path=""):
    """JSON as pins, so that a field that was lost is named and one that was added does not count."""
    if isinstance(value, (dict, list)) and value:
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {name: leaf for key, item in items for name, leaf in leaves(item, f"{path}/{key}").items()}
    return {path: value}
