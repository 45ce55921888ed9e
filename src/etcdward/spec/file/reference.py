"""The JSON Schema and the manual's tables of keys. Run this module in a checkout to rewrite both."""

import json
import re
from pathlib import Path
from typing import Any

import msgspec

from etcdward.spec.file.form import SpecFile
from etcdward.spec.file.form_basics import SecretTable, Table
from etcdward.spec.file.form_security import MemberTlsTable
from etcdward.spec.file.shapes import note, tables

_KEY_TABLES = re.compile(r"(?<=<!-- keys -->\n).*(?=<!-- end of keys -->)", re.DOTALL)


def schema() -> dict[str, Any]:
    _, definitions = msgspec.json.schema_components([SpecFile])
    root = definitions.pop(SpecFile.__name__) | {"title": "etcdward.toml", "$defs": definitions}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **_without_null(root)}


def _without_null(node: Any) -> Any:
    """TOML has no null: in the form, None only means that a key was left out."""
    if isinstance(node, list):
        return [_without_null(item) for item in node if item != {"type": "null"}]
    if not isinstance(node, dict):
        return node
    node = {key: _without_null(value) for key, value in node.items() if value is not None}
    only = node.pop("anyOf")[0] if len(node.get("anyOf", ())) == 1 else {}
    return only | node


def _key_table(key: str, table: type[Table]) -> str:
    rows = [f"### `[{key}]`" if key else "### Top level", "", "| Key | Meaning |", "|---|---|"]
    for field in msgspec.structs.fields(table):
        meaning = note(field.type, "description")
        if field.required:
            meaning = f"Required. {meaning}"
        elif isinstance(field.default, str | int):
            meaning += f" Default: `{json.dumps(field.default)}`."
        rows.append(f"| `{field.name}` | {meaning} |")
    return "\n".join(rows) + "\n\n"


def with_key_tables(manual: str) -> str:
    shown = [
        (key, table)
        for key, table in tables(SpecFile)
        if table not in (SecretTable, MemberTlsTable) and not key.startswith("defaults")
    ]
    return _KEY_TABLES.sub(lambda _: "\n" + "".join(_key_table(key, table) for key, table in shown), manual)


if __name__ == "__main__":
    Path("docs/etcdward.schema.json").write_text(json.dumps(schema(), indent=2) + "\n")
    Path("docs/spec.md").write_text(with_key_tables(Path("docs/spec.md").read_text()))
