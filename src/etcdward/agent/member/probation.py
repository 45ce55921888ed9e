"""The file that says which settings are on probation, and holds all that is needed to go back from them."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence

from etcdward.agent import supervisors
from etcdward.agent.etcd import data
from etcdward.agent.failure import Failure
from etcdward.agent.os import files, machine
from etcdward.agent.supervisors import service_files
from etcdward.protocol.site import Site
from etcdward.protocol.stored import ProbationFile, WentBack
from etcdward.protocol.values import replace


def read(site: Site) -> ProbationFile | None:
    """One that is damaged counts as absent: the member then stays as it is."""
    return files.load(site.probation, ProbationFile)


def report(site: Site) -> str | None:
    text = files.read_text(site.probation)
    return text if files.understood(text, ProbationFile) else None


def is_in_force(site: Site, found: ProbationFile) -> bool:
    """The service files are still those that it was written for."""
    tried = found.tried.items()
    return all(service_files.as_rendered(files.read_text(path) or "") == text for path, text in tried)


def note_going_back(site: Site, found: ProbationFile, last_words: Sequence[str]) -> None:
    went_back = WentBack(time.time(), tuple(last_words))
    files.replace(site.probation, files.json_text(replace(found, went_back=went_back)))


def require_fallback(site: Site, found: ProbationFile) -> None:
    missing = [path for path in found.needs if not os.path.exists(path)]
    if not supervisors.named(found.start.supervisor).available(site):
        missing.append(found.start.supervisor)
    if machine.unmounted(found.start) or not data.wal_files(data.location(site)):
        missing.append("its data")
    if missing:
        raise Failure(f"its earlier settings need {missing[0]}, which is gone", "See `etcdward status`.")
