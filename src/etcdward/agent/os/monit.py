"""Giving monit a check, and taking one away. Its own settings are never touched."""

from __future__ import annotations

import os
import re

from etcdward.agent.failure import Failure
from etcdward.agent.os import files, machine
from etcdward.agent.os.commands import attempt

# monit resolves the host's name as it reads its settings, which can take two DNS timeouts.
_SECONDS = 30


def load(path: str) -> None:
    """Have monit take up the check just written at `path`. One that it rejects is removed again."""
    name = re.search(r'^check \w+ "?([^"\s]+)', files.read_text(path) or "", re.MULTILINE)
    if name is None or not machine.has_program("monit"):
        return
    tested = attempt(["monit", "-v", "-t"], _SECONDS)
    if tested.returncode:
        files.unlink(path)
        remedy = (
            "Correct what `monit -t` reports on the host, or remove the other check of this name; then apply again."
        )
        raise Failure(f"monit rejects its settings, so {path} was taken out again", remedy, _complaints(tested.stderr))
    if not re.search(rf"Name\s+= {re.escape(name[1])}$", tested.stdout, re.MULTILINE):
        files.unlink(path)
        remedy = f"Add `include {os.path.dirname(path)}/*` to monit's control file, then apply again."
        raise Failure(f"monit does not read {path}", remedy)
    _reload()


def remove(path: str) -> None:
    if os.path.lexists(path):
        files.unlink(path)
        if machine.has_program("monit") and attempt(["monit", "-t"], _SECONDS).returncode == 0:
            _reload()


def _reload() -> None:
    """Only after a test: monit exits if it reloads bad settings. This fails, harmlessly, where it is not running."""
    attempt(["monit", "reload"], _SECONDS)


def _complaints(output: str) -> list[str]:
    # monit ends a complaint with the word at fault, which in someone else's file may be a password.
    return [re.sub(r" '.*'$", "", line) for line in output.splitlines()[-5:]]
