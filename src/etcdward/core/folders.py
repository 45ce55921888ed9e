"""Where etcdward keeps files on the operator's machine."""

import os
from pathlib import Path


def _base(variable: str, default: str) -> Path:
    given = Path(os.environ.get(variable, ""))
    return (given if given.is_absolute() else Path.home() / default) / "etcdward"


def cache_folder() -> Path:
    return _base("XDG_CACHE_HOME", ".cache")


def state_folder() -> Path:
    return _base("XDG_STATE_HOME", ".local/state")
