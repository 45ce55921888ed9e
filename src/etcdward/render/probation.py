"""The file from which a host's watchdog can put a member back on its earlier settings."""

from typing import Any

import msgspec

from etcdward.model.layout import Entry, layout_of
from etcdward.model.probation import PROBATION_FORMAT, Probation
from etcdward.model.record import Launch
from etcdward.render import host
from etcdward.render.service import service_files


def start_arguments(launch: Launch) -> dict[str, Any]:
    """What the agent needs to run the member this way."""
    return {
        "supervisor": launch.member.supervisor,
        "entries": msgspec.to_builtins(service_files(launch)),
        "data_folder": msgspec.to_builtins(host.data_folder(launch.member)),
        "require_mount": launch.member.require_mount,
    }


def probation_file(probation: Probation) -> Entry:
    fallback = probation.fallback
    stored = {
        "format": PROBATION_FORMAT,
        **msgspec.to_builtins(probation),
        "tried": {entry.path: entry.text for entry in service_files(probation.launch)},
        "needs": [fallback.program, *fallback.trust_files],
        "start": start_arguments(fallback),
    }
    text = msgspec.json.encode(stored).decode() + "\n"
    return host.private_file(fallback.member, layout_of(fallback.member).probation, text)
