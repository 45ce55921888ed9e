"""Another tool's service, come back to a host whose member is ours: seeing it, and putting it away again."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable

from etcdward.agent import supervisors
from etcdward.agent.failure import Failure
from etcdward.agent.member.takeover_note import archive_path, finished_note
from etcdward.agent.os import files, monit
from etcdward.agent.os.processes import Process
from etcdward.agent.supervisors import service_files
from etcdward.protocol.facts import ForeignService
from etcdward.protocol.site import Site
from etcdward.protocol.values import replace


def _is_our_host(site: Site) -> bool:
    return not site.folder and os.path.exists(site.ledger) and not os.path.exists(site.takeover_note)


def _own_paths(site: Site) -> list[str]:
    running = [name for name, supervisor in supervisors.candidates(site).items() if supervisor.available(site)]
    paths = [site.defaults_file, *(path for name in running for path in site.supervisors[name])]
    # A pod that tries an image out is ours too, and has no header.
    return [path for path in paths if not os.path.basename(path).startswith("trial-")]


def paths(site: Site) -> list[str]:
    """Files in the place of ours, and files that the takeover removed and that are there again."""
    if not _is_our_host(site):
        return []
    note = finished_note(site)
    known = dict.fromkeys([*_own_paths(site), *(note.paths if note else ())])
    # An empty one runs nothing, and nor does a unit that is masked.
    found = (path for path in known if os.path.isfile(path) and os.path.getsize(path))
    return [path for path in found if not service_files.is_ours(path) and not _enables_ours(site, path)]


def _enables_ours(site: Site, path: str) -> bool:
    return os.path.islink(path) and os.path.basename(path) == f"{site.service}.service"


def report(site: Site, process: Process | None) -> ForeignService | None:
    """It has a `label` if such a service runs the member now, and we know how to stop it."""
    found = tuple(paths(site))
    if process is None or process.settings is None or not _is_our_host(site):
        return ForeignService(found) if found else None
    from etcdward.agent.supervisors import foreign

    try:
        return ForeignService(found, foreign.identify(process).label)
    except Failure:
        return ForeignService(found)


def evict(site: Site, first: Callable[[], object] = lambda: None) -> str | None:
    """Stop and disable it, and keep a copy of its files. Those in the place of ours are left to be overwritten.

    `first` is called once the service is known, which only a live process can tell.
    """
    process, held_by = supervisors.find_member(site)
    stranger, found = process if process and not held_by and _is_our_host(site) else None, paths(site)
    if not (stranger or found):
        first()
        return None

    from etcdward.agent.supervisors import foreign

    note = finished_note(site)
    definition = foreign.identify(stranger) if stranger else note.definition if note else None
    first()
    if definition:
        definition = replace(
            definition, files=tuple(path for path in definition.files if path in found or _starts_etcd(path))
        )
    folder = f"{archive_path(site)}/returned-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}"
    os.makedirs(archive_path(site), 0o700, exist_ok=True)
    for path in dict.fromkeys([*found, *(definition.files + definition.checks if definition else ())]):
        if os.path.lexists(path):
            files.copy_file(path, f"{folder}{path}")
    # Under our own name, what it would stop is our process.
    if definition and (stranger or definition.name.removesuffix(".service") != site.service):
        foreign.dismiss(definition, stranger, f"{site.service}.service")
    for path in set(found) - set(_own_paths(site)):
        monit.remove(path) if "/monit" in path else files.unlink(path)
    return folder


def _starts_etcd(path: str) -> bool:
    """An administrator's drop-in that only tunes the service is meant for ours too."""
    text = files.read_text(path) or "" if os.path.isfile(path) else ""
    return bool(text) and (not path.endswith(".conf") or bool(re.search(r"(?m)^\s*ExecStart\s*=", text)))
