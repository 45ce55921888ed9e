"""The commented spec that `adopt` writes."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from etcdward.spec.file.form import FORMAT
from etcdward.spec.file.template import key_text, setting

_COMMENTS = {
    "adopt": "Lets `etcdward apply` take over the cluster with this ID, and no other. It can go afterwards.",
    "etcd": "Take the cluster over on its present line; upgrade with a later `apply`.",
    "etcd.flags": "As found. etcdward adds corruption checks where these leave them out.",
    "auth.users.root": "Auth is on. etcdward needs root's present password to add a user of its own.",
    "defaults": "Any member key, for all members.",
    "source": '"upstream", "apt", a mirror (a folder or URL that holds vX.Y.Z/), or one .tar.gz archive.',
    'auto-compaction-retention = "0"': 'Nothing compacts this cluster, unless a client does. Otherwise write "1h".',
    'mode = "auto"': "etcdward issues and renews certificates from the CA that your clients already trust.",
    'mode = "external"': 'The present certificates, which you renew. For a new CA, write "auto" after the takeover.',
    'mode = "off"': 'To turn TLS on after the takeover, write "auto" and apply.',
    "config_dir": "Apart from the present tool's folder, which is left as it is.",
    "sans": "The names in its present certificate.",
}


def adopted_text(name: str, tables: Mapping[str, Mapping[str, Any]], notes: Sequence[str]) -> str:
    """`tables` are keyed by their dotted headers, in order."""
    lines = [
        "# A running etcd cluster, as `etcdward adopt` found it. Nothing on its hosts has been changed.",
        "# `etcdward doctor` examines it, `etcdward plan` shows the takeover, and `etcdward apply` does it.",
        "# Relative paths start at this file's folder.",
    ]
    for note in notes:
        printable = "".join(char if char.isprintable() else " " for char in note)
        lines += textwrap.wrap(printable, 118, initial_indent="# - ", subsequent_indent="#   ")
    lines += [f"format = {FORMAT}", setting("name", name)]
    for header, table in tables.items():
        if not table:
            continue
        lines += ["", *_comment(header), f"[{header}]"]
        for key, value in table.items():
            line = setting(key, value)
            lines += [*(_comment(line) or _comment(key)), line]
    return "\n".join(lines) + "\n"


def member_header(name: str) -> str:
    return f"members.{key_text(name)}"


def _comment(subject: str) -> list[str]:
    return [f"# {_COMMENTS[subject]}"] if subject in _COMMENTS else []
