"""The service files of a member, whichever supervisor runs it."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Protocol

from etcdward.core.record import RunConfig
from etcdward.core.service import host, process, static_pod, systemd, sysv
from etcdward.protocol.site import Entry, Service
from etcdward.spec.model import Member


class Renderer(Protocol):
    # Whether the supervisor restarts the member by itself when one of its own files changes.
    WATCHES_FILES: bool

    def warnings(self, config: RunConfig) -> tuple[str, ...]:
        """What the host lacks for this supervisor to do its whole job."""

    def paths(self, member: Member) -> tuple[str, ...]:
        """The files that belong to this supervisor alone."""

    def files(self, config: RunConfig) -> tuple[Entry, ...]:
        """Every file that makes the supervisor run `config`, in the order to write them."""


_SYSTEM: dict[str, Renderer] = {"systemd": systemd, "sysv": sysv, "static-pod": static_pod}
_UNPRIVILEGED: dict[str, Renderer] = {"process": process}


def _renderers(member: Member) -> dict[str, Renderer]:
    return _UNPRIVILEGED if member.folder else _SYSTEM


@lru_cache(maxsize=256)
def service_files(config: RunConfig) -> tuple[Entry, ...]:
    return _renderers(config.member)[config.member.supervisor].files(config)


@lru_cache(maxsize=64)
def supervisor_paths(member: Member) -> Mapping[str, tuple[str, ...]]:
    """Each supervisor that could hold this member, with its own files."""
    return {name: renderer.paths(member) for name, renderer in _renderers(member).items()}


@lru_cache(maxsize=256)
def hot_files(config: RunConfig) -> tuple[Entry, ...]:
    """The files that cannot be rewritten without a restart."""
    renderer = _renderers(config.member)[config.member.supervisor]
    own = renderer.paths(config.member) if renderer.WATCHES_FILES else ()
    return tuple(entry for entry in service_files(config) if entry.path in own) if own else ()


def service_warnings(config: RunConfig) -> tuple[str, ...]:
    renderer = _renderers(config.member).get(config.member.supervisor)
    return renderer.warnings(config) if renderer else ()


def service_of(config: RunConfig) -> Service:
    member = config.member
    data, wal = host.data_folder(member), host.wal_folder(member)
    return Service(member.supervisor, service_files(config), data, member.require_mount, wal, member.require_wal_mount)


def plain_files(config: RunConfig) -> tuple[Entry, ...]:
    """Files that run the member with nothing of etcdward's. Empty where its own files, less their header, do that."""
    return systemd.plain_files(config) if _renderers(config.member)[config.member.supervisor] is systemd else ()
