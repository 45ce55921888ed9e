"""Fit parsed TOML to the form. Unlike msgspec.convert, this goes on after a mistake, so as to find them all.

A message never quotes a value of the wrong type: it may be a password in the wrong place.
"""

from typing import Any, Literal, get_args, get_origin

import msgspec

from etcdward.spec.file.findings import Findings, child, closest, quoted, suggest
from etcdward.spec.file.form import EtcdTable, SpecFile
from etcdward.spec.file.form_basics import SecretTable, Table
from etcdward.spec.file.form_member import MemberTable
from etcdward.spec.file.shapes import is_table, note, options, required_keys, tables

SECRET_FORMS = 'Write { file = "PATH" }, { env = "VARIABLE" } or { command = "COMMAND" }.'
_KINDS: dict[type, str] = {
    str: "text in quotes",
    int: "a whole number",
    float: "a decimal number",
    bool: "true or false",
    list: "a list",
    dict: "a table",
}


def read_form(document: dict[str, Any], found: Findings) -> SpecFile:
    """A value that is missing or wrong is reported, and replaced by its default or an empty stand-in."""
    form: SpecFile = _read_table(document, SpecFile, "", found)
    return form


def _toml_type(shape: Any) -> type:
    if get_origin(shape) is Literal:
        return type(get_args(shape)[0])
    return dict if is_table(shape) else get_origin(shape) or shape


def _read(value: Any, annotation: Any, key: str, found: Findings) -> Any:
    shape = next((shape for shape in options(annotation) if _toml_type(shape) is type(value)), None)
    if shape is None:
        return _report_wrong_type(value, annotation, key, found)
    if is_table(shape):
        return _read_table(value, shape, key, found)
    if isinstance(value, dict):
        entries = {name: _read(item, get_args(shape)[1], child(key, name), found) for name, item in value.items()}
        return {name: item for name, item in entries.items() if item is not None}
    if isinstance(value, list):
        items = [_read(item, get_args(shape)[0], f"{key}[{index}]", found) for index, item in enumerate(value)]
        return [item for item in items if item is not None]
    if isinstance(value, str):
        value = _read_text(value, key, found, verbatim=bool(note(annotation, "extra")))
    if value is not None and get_origin(shape) is Literal:
        return _read_choice(value, get_args(shape), key, found)
    least, most = note(annotation, "ge"), note(annotation, "le")
    if type(value) is int and not (least or -(2**63)) <= value <= (most or 2**64):
        found.mistake(key, "is out of range", f"Use a number from {least} to {most}." if most else "Use a smaller one.")
        return None
    return value


def _read_text(text: str, key: str, found: Findings, *, verbatim: bool) -> str | None:
    text = text if verbatim else text.strip(" \xa0")
    if text.isprintable():
        return text
    char = next(char for char in text if not char.isprintable())
    name = {"\n": "a newline", "\r": "a carriage return", "\t": "a tab"}.get(char, "a control or invisible character")
    found.mistake(key, f"holds {name} (U+{ord(char):04X})", "Remove it; text in a spec is one line that can be seen.")
    return None


def _read_choice(value: Any, choices: tuple[Any, ...], key: str, found: Findings) -> Any:
    if isinstance(value, str):
        if (word := value.lower().replace("_", "-")) in choices:
            return word
        found.mistake(key, f"{quoted(value)} is not a known value", suggest(value, choices))
    elif value in choices:
        return value
    else:
        found.mistake(key, "is not a known value", f"Use {' or '.join(map(str, choices))}.")
    return None


def _example(annotation: Any, key: str) -> str | None:
    if key == "members":
        return 'Give each member a table such as [members.a], with address = "10.0.0.1" in it.'
    examples = note(annotation, "examples")
    return (
        f"Write it like {key.rpartition('.')[2]} = {msgspec.json.encode(examples[0]).decode()}." if examples else None
    )


def _report_wrong_type(value: Any, annotation: Any, key: str, found: Findings) -> None:
    shapes = options(annotation)
    if shapes == [SecretTable]:
        found.mistake(key, "must say where the secret is kept, because specs get shared and committed", SECRET_FORMS)
        return
    wanted = list(dict.fromkeys(_KINDS[_toml_type(shape)] for shape in shapes))
    suggestion = _example(annotation, key) or f"Write {wanted[0]}."
    if get_origin(shapes[0]) is Literal:
        suggestion = f"Use one of: {', '.join(msgspec.json.encode(word).decode() for word in get_args(shapes[0]))}."
    elif is_table(shapes[0]):
        suggestion = f"Write [{key}] on a line of its own, with its keys below it."
        if key == "ssh" or shapes[0] is MemberTable:
            suggestion += ' A member is a table such as [members.a], with address = "10.0.0.1" in it.'
    elif isinstance(value, str) and _toml_type(shapes[0]) is int and value.strip().isdigit():
        suggestion = "Remove the quotes."
    found.mistake(key, f"must be {' or '.join(wanted)}, not {_KINDS.get(type(value), 'a date or time')}", suggestion)


def _read_table(entries: dict[str, Any], table: type[Table], key: str, found: Findings) -> Any:
    known, values = table.__annotations__, {}
    for name, value in entries.items():
        if name in known:
            values[name] = _read(value, known[name], child(key, name), found)
        else:
            meant = _report_unknown(name, value, table, key, found)
            if meant and meant not in entries:
                # Reading it as the key that was meant spares the user the mistakes that its absence would cause.
                values[meant] = _read(value, known[meant], child(key, meant), found)
    for name in required_keys(table):
        if values.get(name) is not None:
            continue
        shape = options(known[name])[0]
        if is_table(shape):
            values[name] = _read_table({}, shape, child(key, name), found)
        else:
            found.mistake(child(key, name), "is missing", _example(known[name], child(key, name)) or "Add it.")
            values[name] = _toml_type(shape)()
    return table(**{name: value for name, value in values.items() if value is not None})


def _report_unknown(name: str, value: Any, table: type[Table], key: str, found: Findings) -> str | None:
    """Report a key that the table does not have, and return the key that was probably meant."""
    word = name.strip().lower().replace("-", "_")
    homes = [
        f"in [{home}]" if home else "at the top of the file, before the first [table]"
        for home, other in tables(SpecFile)
        if word in other.__annotations__ and other is not SecretTable
    ]
    meant = word if word in table.__annotations__ else None if homes else closest(word, table.__annotations__)
    if meant:
        suggestion = f"Did you mean {quoted(meant)}?"
    elif table is SecretTable:
        suggestion = SECRET_FORMS
    elif homes:
        suggestion = f"It belongs {' or '.join(homes)}."
    elif table is MemberTable and isinstance(value, dict):
        suggestion = 'If this is part of a name with dots, put the name in quotes: [members."a.example.com"].'
    else:
        suggestion = f"The keys here are: {', '.join(table.__annotations__)}."
        if table in (EtcdTable, MemberTable):
            suggestion += " etcd's own flags go in `flags`."
    found.mistake(child(key, name), "is not a known key" + (" here" if homes and not meant else ""), suggestion)
    return meant
