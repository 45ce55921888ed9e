"""Work on the host while its member is stopped: the user's own command, and a reboot."""

from __future__ import annotations

import os
import subprocess
import tempfile

from etcdward.agent.failure import Failure
from etcdward.agent.os import commands, files, machine
from etcdward.protocol.maintenance import Progress
from etcdward.protocol.site import Site

_LINES_SHOWN = 10


def progress(site: Site) -> Progress | None:
    """A reboot that was ordered and has not happened is still to do."""
    found = files.load(site.maintenance, Progress)
    return Progress(found.job, "ran", found.time) if found and os.path.exists(site.run_file("rebooting")) else found


def run_command(site: Site, command: str, limit: float) -> list[str]:
    """Returns the end of its output. That goes to a file, since a daemon that it starts would hold a pipe open."""
    with tempfile.NamedTemporaryFile() as output:
        argv = ["/bin/sh", "-c", 'exec /bin/sh -c "$0" >"$1" 2>&1', command, output.name]
        status = commands.attempt(
            argv, limit, {"ETCDWARD_MEMBER": site.name, "HOME": os.path.expanduser("~")}
        ).returncode
        output.seek(max(os.path.getsize(output.name) - 4096, 0))
        lines = output.read().decode(errors="replace").splitlines()[-_LINES_SHOWN:]
    if status:
        how = f"failed with status {status}" + f", as it does after {limit:g} s" * (status == commands.TIMED_OUT)
        raise Failure(f"the command {how}", "Correct that, and run `etcdward maintain` again as before.", lines)
    return lines


def reboot(site: Site, note: Progress) -> None:
    """It returns first. The mark is in memory, so it is gone after the boot."""
    if not machine.has_program("reboot"):
        raise Failure("the host has no program `reboot`", "Install it, or reboot the host yourself.")
    files.replace(site.run_file("rebooting"), "")
    files.replace(site.maintenance, files.json_text(note))
    null = subprocess.DEVNULL
    subprocess.Popen(["/bin/sh", "-c", "sleep 1; reboot"], stdin=null, stdout=null, stderr=null, start_new_session=True)
