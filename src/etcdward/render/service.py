"""The service files of a member, whichever supervisor runs it."""

from functools import lru_cache
from typing import Protocol

from etcdward.model.layout import Entry
from etcdward.model.record import Launch
from etcdward.model.spec import Member
from etcdward.render import process, systemd


class Renderer(Protocol):
    def paths(self, member: Member) -> tuple[str, ...]:
        """The files that belong to this supervisor alone."""

    def files(self, launch: Launch) -> tuple[Entry, ...]:
        """Every file that makes the supervisor run `launch`, in the order to write them."""


_SYSTEM: dict[str, Renderer] = {"systemd": systemd}
_UNPRIVILEGED: dict[str, Renderer] = {"process": process}


def _renderers(member: Member) -> dict[str, Renderer]:
    return _UNPRIVILEGED if member.folder else _SYSTEM


@lru_cache(maxsize=256)
def service_files(launch: Launch) -> tuple[Entry, ...]:
    return _renderers(launch.member)[launch.member.supervisor].files(launch)


def supervisor_paths(member: Member) -> dict[str, tuple[str, ...]]:
    """Each supervisor that could hold this member, with its own files."""
    return {name: renderer.paths(member) for name, renderer in _renderers(member).items()}
