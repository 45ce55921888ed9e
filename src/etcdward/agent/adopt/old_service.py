"""The old service of a member that has yet to be taken over. Every observation imports this, so it imports little."""

from __future__ import annotations

import os

from etcdward.agent.etcd import credentials
from etcdward.agent.member.takeover_note import read_note
from etcdward.agent.os.processes import Process
from etcdward.protocol.facts import OldService
from etcdward.protocol.site import Site
from etcdward.protocol.values import replace


def describe(site: Site, process: Process | None, serves: bool) -> OldService | None:
    note = read_note(site)
    noted = OldService(note.definition.label, noted=True, trust=note.trust, paths=note.paths) if note else None
    if process is None or process.settings is None or (not note and os.path.exists(site.ledger)):
        return noted
    from etcdward.agent.adopt import handover

    auth = credentials.auth_is_on(process) if serves else None
    if note and noted:
        # The other tool may have restarted it with other settings since.
        return replace(noted, auth=auth, obstacles=handover.obstacles_to(site, process, note.definition))
    return replace(handover.first_sight(site, process), auth=auth)
