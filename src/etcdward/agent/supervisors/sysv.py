"""A member under a SysV init script, watched by monit where the host has it. Observing it starts no program."""

from __future__ import annotations

import os
import re
import signal

from etcdward.agent.failure import Failure
from etcdward.agent.os import files, logfile, machine, monit, processes
from etcdward.agent.os.commands import attempt, run
from etcdward.agent.os.processes import Process
from etcdward.agent.supervisors.service_files import is_ours
from etcdward.protocol.facts import Trouble
from etcdward.protocol.limits import Pid
from etcdward.protocol.site import Site

IS_INIT = True
LAUNCH_SECONDS = 45
PROGRAMS: tuple[str, ...] = ("monit", "logrotate")
# An open watch holds etcd's shutdown for about 8 s.
STOP_SECONDS = 30


def _pid(site: Site) -> int | None:
    """The process that the script started, known by its start time too, since IDs are used again."""
    noted = (files.read_text(site.run_file("process")) or "").split()
    if len(noted) != 2 or not files.understood(noted[0], Pid):
        return None
    try:
        born = (files.read_text(f"/proc/{noted[0]}/stat") or "").rpartition(") ")[2].split()[19:20]
    except ProcessLookupError:
        return None
    return int(noted[0]) if born == noted[1:] and not processes.ended(int(noted[0])) else None


def _script(site: Site, action: str) -> bool:
    # Longer than the script waits for its turn.
    return attempt(["/bin/sh", site.supervisors["sysv"][0], action], 100).returncode == 0


def available(site: Site) -> bool:
    """systemd has the control pipe too, and a container's first process may be called init."""
    return (
        files.read_text("/proc/1/comm") == "init\n"
        and not os.path.isdir("/run/systemd/system")
        and any(map(os.path.exists, ("/run/initctl", "/dev/initctl")))
        and any(map(machine.has_program, ("update-rc.d", "chkconfig")))
    )


def holds(site: Site, process: Process) -> Process | None:
    return process if process.pid == _pid(site) else None


def obstacles(site: Site) -> list[Trouble]:
    """Under another init, a file at one of our paths would be taken for a leftover of ours, and removed."""
    if available(site) or not os.path.exists(site.record):
        return []
    remedy = "It could start a second etcd. Remove it, or give it another name."
    foreign = (path for path in site.supervisors["sysv"] if os.path.exists(path) and not is_ours(path))
    return [Trouble(f"{path} was not written by etcdward", remedy, path=path) for path in foreign]


def wanted(site: Site) -> bool:
    return os.path.exists(site.run_file("wanted"))


def revive(site: Site) -> None:
    _script(site, "resume")


def starts_at_boot(script_name: str) -> bool:
    levels = (files.names_in(f"/etc/rc{level}.d") for level in "2345")
    return all(any(name[0] == "S" and name[3:] == script_name for name in names) for names in levels)


def enable_at_boot(script_name: str) -> None:
    if not starts_at_boot(script_name):
        # Both tools leave existing links as they are, even those that disable the script.
        disable_at_boot(script_name)
        _change_links(["update-rc.d", script_name, "defaults"], ["chkconfig", "--add", script_name])


def disable_at_boot(script_name: str) -> None:
    """Call this while the script is still there."""
    if any(name[3:] == script_name for level in "0123456" for name in files.names_in(f"/etc/rc{level}.d")):
        _change_links(["update-rc.d", "-f", script_name, "remove"], ["chkconfig", "--del", script_name])


def _change_links(debian: list[str], red_hat: list[str]) -> None:
    run(debian if machine.has_program(debian[0]) else red_hat, "Correct that on the host, then run the command again.")


def enabled(site: Site) -> bool:
    return starts_at_boot(site.service)


def load(site: Site) -> None:
    enable_at_boot(site.service)
    try:
        monit.load(site.supervisors["sysv"][1])
    except Failure:
        # Trouble with monit must not keep etcd down. The check is now missing, and its repair reports the cause.
        if _pid(site):
            raise


def unload(site: Site) -> None:
    script, check, rotation = site.supervisors["sysv"]
    if not available(site) and not any(map(is_ours, (script, check, rotation))):
        return
    monit.remove(check)
    disable_at_boot(site.service)
    folder, log_name = os.path.split(site.log)
    # Until a takeover is done, the log may be the old service's, which may be unable to make it anew.
    names = [] if os.path.exists(site.takeover_note) else files.names_in(folder)
    logs = [name for name in names if re.fullmatch(rf"{re.escape(log_name)}(\.\d+(\.gz)?)?", name)]
    _forget(site)
    files.remove(site, [*(f"{folder}/{name}" for name in logs), site.run_file("turn"), rotation, script])


def start(site: Site) -> bool:
    return _script(site, "launch")


def launching(site: Site) -> bool:
    return _pid(site) is not None


def stop(site: Site, patience: float = STOP_SECONDS) -> None:
    """Not through the script, which may have been edited or deleted."""
    files.unlink(site.run_file("wanted"))
    pid = _pid(site)
    if pid is None and not os.path.exists(site.run_file("process")):
        return
    for signals in ((signal.SIGTERM, signal.SIGCONT), (signal.SIGKILL,)):
        if pid and _pid(site) == pid:
            for number in signals:
                processes.send_signal(pid, number)
            processes.wait_until(lambda: _pid(site) != pid, patience)
    if _pid(site) is None:
        _forget(site)


def _forget(site: Site) -> None:
    files.remove(site, [site.pid_file, *(site.run_file(kind) for kind in ("wanted", "restarts", "process"))])


def log(site: Site, after: str | None, lines: int) -> tuple[list[str], str]:
    return logfile.tail(site.log, after, lines)
