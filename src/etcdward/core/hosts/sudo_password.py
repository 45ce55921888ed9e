"""The password for sudo. A wrong one is tried on one host, once: hosts often share an account, and its lockout."""

import threading
from collections.abc import Callable

from etcdward.errors import EtcdwardError, HostLostError
from etcdward.spec.model import Ssh
from etcdward.spec.secrets import read_secret


class SudoPassword:
    def __init__(self, typed: str | None = None) -> None:
        self._typed = self._text = typed
        self._unreadable: EtcdwardError | None = None
        self._trying = threading.Lock()
        self._accepted = False
        self._refused_by: list[str] = []

    def is_at_hand(self, ssh: Ssh) -> bool:
        return self._typed is not None or ssh.sudo_password is not None

    def offer(self, host: str, ssh: Ssh, accepts: Callable[[str], bool]) -> None:
        """Until one host has accepted it, the hosts that ask for it wait for each other."""
        with self._trying:
            text = self._read(host, ssh)
            if not self._accepted:
                self._try(host, next(iter(self._refused_by), None), lambda: accepts(text))
                return
        self._try(host, host if host in self._refused_by else None, lambda: accepts(text))

    def _try(self, host: str, refused_by: str | None, accepted: Callable[[], bool]) -> None:
        try:
            if not refused_by and accepted():
                self._accepted = True
                return
        except HostLostError as error:
            # sudo may end, or say nothing for long, in place of asking again. That counts as a try too.
            if not any("incorrect password" in line for line in error.evidence):
                self._refused_by.append(host)
                raise
        self._refused_by.append(host)
        message = f"sudo on {refused_by or host} did not accept the password, which was tried once"
        check = "Correct ssh.sudo_password" if self._typed is None else "Check the password that you typed"
        raise HostLostError(message, f"{check}, and run the command again.", host=host)

    def _read(self, host: str, ssh: Ssh) -> str:
        """Only when a host asks, and only once, since a secret's command may prompt."""
        try:
            if self._text is None and ssh.sudo_password and not self._unreadable:
                self._text = read_secret(ssh.sudo_password, "ssh.sudo_password", ssh.folder)
        except EtcdwardError as error:
            self._unreadable = error
        if self._unreadable:
            raise HostLostError(self._unreadable.message, self._unreadable.remedy, host=host)
        if not (self._text and self._text.isprintable()):
            message = "the sudo password is empty, or holds a line break or another control character"
            raise HostLostError(message, "Correct it, and run the command again.", host=host)
        return self._text
