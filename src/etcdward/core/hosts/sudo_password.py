"""The password for sudo. A wrong one is tried on one host, once: hosts often share an account, and its lockout."""

import threading
from collections.abc import Callable

from etcdward.errors import EtcdwardError, HostLostError
from etcdward.spec.model import Ssh
from etcdward.spec.secrets import read_secret


class SudoPassword:
    def __init__(self, typed: str | None = None) -> None:
        self._typed = self._text = typed
        self._trying = threading.Lock()
        self._accepted = False
        # Why no more hosts are given it: the message and the remedy.
        self._useless: tuple[str, str] | None = None

    def is_at_hand(self, ssh: Ssh) -> bool:
        return self._typed is not None or ssh.sudo_password is not None

    def offer(self, host: str, ssh: Ssh, accepts: Callable[[str], bool]) -> None:
        """Until one host has accepted it, the hosts that ask for it wait for each other."""
        with self._trying:
            if not (self._accepted or self._useless):
                self._read(ssh)
                self._accepted = self._try(host, accepts)
                if self._accepted:
                    return
        if not (self._accepted and self._try(host, accepts)):
            raise HostLostError(*(self._useless or self._refusal(host)), host=host)

    def _read(self, ssh: Ssh) -> None:
        """Only when a host asks, and only once, since a secret's command may prompt."""
        try:
            if self._text is None and ssh.sudo_password:
                self._text = read_secret(ssh.sudo_password, "ssh.sudo_password", ssh.folder)
        except EtcdwardError as error:
            self._useless = error.message, error.remedy
        if self._text and not self._text.isprintable():
            self._useless = "the sudo password holds a line break or a control character", "Correct the password."

    def _try(self, host: str, accepts: Callable[[str], bool]) -> bool:
        right = not self._useless and accepts(self._text or "")
        if not (right or self._accepted or self._useless):
            self._useless = self._refusal(host)
        return right

    def _refusal(self, host: str) -> tuple[str, str]:
        again = "Correct ssh.sudo_password" if self._typed is None else "Check the password that you typed"
        return (
            f"sudo on {host} did not accept the password, which was tried once",
            f"{again}, and run the command again.",
        )
