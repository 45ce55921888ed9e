"""The command that starts a host's agent, and what it means when that fails."""

import os
import re
import shlex
import sys
from collections.abc import Sequence

from etcdward.core.hosts import login
from etcdward.errors import HostLostError
from etcdward.spec.model import LOCAL, Member, Ssh

TOO_OLD = "etcdward: Python is too old"
_SSH_OPTIONS = (
    # Prompts from several hosts at once cannot be answered, and an unknown host key must never be accepted unseen.
    "BatchMode=yes",
    "RemoteCommand=none",
    "ClearAllForwardings=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=3",
)

_DIAGNOSES = (
    (login.NO_PYTHON, "the host has no {python}", "Install Python 3.9 or later there, or name it in ssh.python."),
    (
        TOO_OLD,
        "the host's Python is older than 3.9",
        "Install a newer one there, such as python3.11, or name one in ssh.python.",
    ),
    (
        r"^sudo(-rs)?: (a password is required|interactive authentication is required)",
        "sudo asks for a password",
        "Add -K to type it, or name a secret that holds it in ssh.sudo_password.",
    ),
    (
        # A host that cannot resolve its own name makes sudo complain, and work all the same.
        r"^sudo(-rs)?: (?!unable to resolve host)|sudoers|is not allowed to execute"
        r"|sudo.?: ((command )?not found|No such file)",
        "sudo does not work",
        'Let the user run Python as root with sudo, or work as root. On this machine, supervisor = "process" needs '
        "neither.",
    ),
    (
        r"Host key verification failed|IDENTIFICATION HAS CHANGED",
        "its SSH host key is unknown or has changed",
        "Run `{ssh}` once and check the key's fingerprint.",
    ),
    (r"Permission denied \(", "SSH refused the login", "Load your key (ssh-add) or set ssh.user, until `{ssh}` works."),
    (r"Can't open user config|Bad configuration", "the SSH configuration cannot be used", "Correct ssh.config."),
    (
        r"^ssh: |^kex_|^Connection |^Timeout",
        "cannot be reached over SSH",
        "Check that it is up and that `{ssh}` works.",
    ),
)


def _ssh_argv(member: Member, ssh: Ssh) -> list[str]:
    user = ["-l", ssh.user] if ssh.user and "@" not in member.ssh else []
    return ["ssh", *(["-F", ssh.config] if ssh.config else []), *user]


def agent_command(member: Member, ssh: Ssh, with_password: bool = False) -> list[str]:
    needs_root = member.folder is None
    if member.ssh == LOCAL and not (needs_root and os.geteuid()):
        return [sys.executable, *login.FLAGS, login.BOOT]
    if member.ssh == LOCAL:
        # sudo may log its environment, which is where secrets of the spec can be.
        bare = ["/usr/bin/env", "-i", f"PATH={os.environ.get('PATH', '')}"]
        return [*bare, *login.shell_command(sys.executable, needs_root, with_password)]
    remote = shlex.join(["exec", *login.shell_command(ssh.python, needs_root, with_password)])
    return [*_ssh_argv(member, ssh), "-T", *(f"-o{option}" for option in _SSH_OPTIONS), "--", member.ssh, remote]


def diagnose(member: Member, ssh: Ssh, output: Sequence[str], answered: bool, waited: float | None) -> HostLostError:
    """`output` is all that came besides replies. `waited` is set if we gave up, rather than the other end."""
    command = shlex.join([*_ssh_argv(member, ssh), member.ssh])
    evidence = [line[:300] for line in output if line.strip()][-4:]
    if answered:
        message = "the connection was lost" if waited is None else f"the host gave no answer within {waited:.0f} s"
        remedy = "Check the host, then run the command again; it goes on from where it stopped."
        return HostLostError(message, remedy, host=member.name, evidence=evidence)
    for pattern, message, remedy in _DIAGNOSES:
        if any(re.search(pattern, line) for line in output):
            message, remedy = message.format(python=ssh.python), remedy.format(ssh=command)
            return HostLostError(message, remedy, host=member.name, evidence=evidence)
    message = "the session ended before the agent started" if waited is None else f"no answer within {waited:.0f} s"
    if member.ssh == LOCAL:
        return HostLostError(message, "Run the command again.", host=member.name, evidence=evidence)
    remedy = (
        f"Check that the host is up and that `echo ok | {command} cat` prints ok: a login script that exits, reads "
        "input or starts another shell gets in the way."
    )
    return HostLostError(message, remedy, host=member.name, evidence=evidence)
