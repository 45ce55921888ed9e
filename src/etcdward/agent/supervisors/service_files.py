"""Telling our service files from another tool's."""

from __future__ import annotations

import os
import re

from etcdward.agent.os import files
from etcdward.protocol.site import MANAGED


def as_rendered(text: str, stamp: str = "") -> str:
    """A service file may carry the time of its start, which is no part of the member's settings."""
    return re.sub(r'(?<="etcdward/started": ")[^"]*', stamp, text)


def is_ours(path: str) -> bool:
    return os.path.isfile(path) and MANAGED in (files.read_text(path) or "")
