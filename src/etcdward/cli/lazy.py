"""The modules that commands use, each imported when it is first touched, so that `--help` waits for none of them."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import shutil

    import msgspec

    from etcdward import api, errors
    from etcdward.cli import backup_text, checkup, progress, survey_text, text, watch
    from etcdward.core import command, request
    from etcdward.core.hosts import world
    from etcdward.features.adopt import spec_writing
    from etcdward.features.install import starter
    from etcdward.features.plans import saved
    from etcdward.spec import file

__all__ = [
    "api", "backup_text", "checkup", "command", "errors", "file", "msgspec", "progress", "request", "saved",
    "shutil", "spec_writing", "starter", "survey_text", "text", "watch", "world",
]  # fmt: skip
_PACKAGES = {
    "etcdward.": ("api", "errors"),
    "etcdward.cli.": ("backup_text", "checkup", "progress", "survey_text", "text", "watch"),
    "etcdward.core.": ("command", "request"),
    "etcdward.core.hosts.": ("world",),
    "etcdward.features.adopt.": ("spec_writing",),
    "etcdward.features.install.": ("starter",),
    "etcdward.features.plans.": ("saved",),
    "etcdward.spec.": ("file",),
    "": ("msgspec", "shutil"),
}


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for package in (package for package, names in _PACKAGES.items() if name in names):
            return importlib.import_module(package + name)
        raise AttributeError(name)
