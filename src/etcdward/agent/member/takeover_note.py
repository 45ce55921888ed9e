"""The note that a host keeps of its member's old service, and the copies of that service's files."""

from __future__ import annotations

from etcdward.agent.failure import Failure
from etcdward.agent.os import files
from etcdward.protocol.adopt import TakeoverNote
from etcdward.protocol.site import Site


def archive_path(site: Site) -> str:
    return f"{site.config_dir}/before-etcdward"


def finished_note(site: Site) -> TakeoverNote | None:
    return files.load(f"{archive_path(site)}/takeover.json", TakeoverNote)


def read_note(site: Site) -> TakeoverNote | None:
    """It exists from before the first change to the host until the member has served under our service."""
    text = files.read_text(site.takeover_note)
    note = files.understood(text, TakeoverNote)
    if text is None or note:
        return note
    remedy = "Upgrade etcdward. If the file is damaged, see that the old service runs, then delete it."
    raise Failure(f"{site.takeover_note} is damaged or from a newer etcdward", remedy, kind="refused")
