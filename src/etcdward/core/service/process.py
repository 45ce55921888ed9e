"""A member that runs as a plain detached process needs the launcher and nothing more."""

from etcdward.core.record import RunConfig
from etcdward.core.service.launcher import launcher_files
from etcdward.protocol.site import Entry
from etcdward.spec.model import Member

WATCHES_FILES = False


def warnings(config: RunConfig) -> tuple[str, ...]:
    return ()


def paths(member: Member) -> tuple[str, ...]:
    return ()


def files(config: RunConfig) -> tuple[Entry, ...]:
    return launcher_files(config)
