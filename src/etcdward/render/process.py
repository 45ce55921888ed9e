"""A member that runs as a plain detached process needs the launcher and nothing more."""

from etcdward.model.record import RunConfig
from etcdward.model.spec import Member
from etcdward.protocol.site import Entry
from etcdward.render.launcher import launcher_files

WATCHES_FILES = False


def warnings(config: RunConfig) -> tuple[str, ...]:
    return ()


def paths(member: Member) -> tuple[str, ...]:
    return ()


def files(config: RunConfig) -> tuple[Entry, ...]:
    return launcher_files(config)
