"""Backups and recorded changes, as the operator reads them."""

import math
import time

import click

from etcdward.cli.text import count, size, table, warnings
from etcdward.core.times import span, timestamp
from etcdward.features.backup.reports import Catalog, Changes, Listed
from etcdward.protocol.backup import Manifest


def backup_facts(manifest: Manifest) -> str:
    return f"{count(manifest.keys, 'key')} at revision {manifest.revision}, {size(manifest.size)}"


def backup_places(listed: Listed) -> str:
    return ", ".join([*listed.places, *(click.style(f"{place}: DAMAGED", fg="red") for place in listed.damaged_places)])


def catalog(found: Catalog, cluster: str) -> str:
    rows = [["ID", "AGE", "REVISION", "KEYS", "SIZE", "ETCD", "CLUSTER ID", "TRIAL RESTORE", "HELD BY", "NOTE"]]
    for listed in found.backups:
        m = listed.manifest
        notes = [f"cluster {m.cluster}"] * (m.cluster != cluster) + [m.reason] * (m.reason != "scheduled")
        notes += ["taken after its cluster was replaced"] * listed.from_replaced_cluster
        notes += ["encrypted"] * m.encrypted
        notes += [m.damaged] if m.damaged else []
        numbers = [span(time.time() - m.time), str(m.revision), str(m.keys), size(m.size), m.etcd_version]
        rows.append(
            [m.id, *numbers, m.cluster_id, "passed" if m.verified else "-", backup_places(listed), ", ".join(notes)]
        )
    for unread in found.unreadable:
        rows.append([unread.id, *["-"] * 7, ", ".join(unread.places), click.style(unread.problem, fg="red")])
    rows[1:] = sorted(rows[1:], reverse=True)
    body = table(rows) if rows[1:] else "No backups were found. To take one: etcdward backup now"
    spans = [["CAN BE RESTORED FROM", "TO", "REVISIONS", "CLUSTER ID"]]
    spans += [
        [timestamp(math.ceil(e.since)), timestamp(e.until), f"{e.first} to {e.last}", e.cluster_id] for e in found.spans
    ]
    return "\n".join([body, *(["", table(spans)] if found.spans else []), *warnings(found.warnings)])


def changes(found: Changes) -> str:
    rows = [["TIME (UTC)", "REVISION", "CHANGE", "KEY"]]
    for each in found.changes:
        key = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in each.key)
        more = f" and {each.count - 1} more" if each.count > 1 else ""
        action = click.style(each.action, fg="red" if each.action == "delete" else None)
        rows.append([timestamp(each.time) if each.time else "-", str(each.revision), action, key + more])
    lines = [f"{found.omitted} earlier changes are left out; see --limit and --until."] if found.omitted else []
    lines.append(table(rows) if found.changes else "No change matches. To look further back, add --since.")
    if found.changes:
        revision = next((each for each in found.changes[::-1] if each.action == "delete"), found.changes[-1]).revision
        lines.append(
            f"To go back to just before revision {revision}, give `etcdward restore` --at-revision {revision - 1}."
        )
    return "\n".join([*lines, *warnings(found.warnings)])
