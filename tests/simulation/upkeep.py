"""The agent's operations on the watchdog, the backup schedule and etcd's users, on a simulated host."""

from hashlib import sha256

from msgspec import Struct
from msgspec.structs import replace

from etcdward.core.service.site import site_of
from etcdward.errors import FailedError
from etcdward.protocol.auth import AuthAnswer
from etcdward.protocol.backup import BackupState
from tests.simulation.host import PROBATION, RECORD, SETTINGS, read_settings
from tests.simulation.requests import Requests

USUAL_BACKUP_DIR = "/var/backups/etcd"


class Logins(Struct, frozen=True):
    """The simulated etcd asks for a login only when its users are read or changed."""

    enabled: bool = False
    passwords: dict = {}
    users: dict = {}
    roles: dict = {}

    def admits(self, login):
        name, _, password = login.partition(":")
        return not self.enabled or (self.passwords.get(name) == password and "root" in self.users.get(name, ()))

    def after(self, change):
        name, *rest = change.names or [None]
        users, roles, keys = self.users, self.roles, change.keys
        others = tuple(old for old in roles.get(name, ()) if keys and (old.key, old.end) != (keys.key, keys.end))
        passwords = {**self.passwords, name: change.password}
        changes = {
            "auth enable": {"enabled": True},
            "auth disable": {"enabled": False},
            "user add": {"users": {**users, name: frozenset()}, "passwords": passwords},
            "user passwd": {"passwords": passwords},
            "user delete": {"users": {user: held for user, held in users.items() if user != name}},
            "user grant-role": {"users": {**users, name: users.get(name, frozenset()) | {*rest}}},
            "user revoke-role": {"users": {**users, name: users.get(name, frozenset()) - {*rest}}},
            "role add": {"roles": {**roles, name: ()}},
            "role grant-permission": {"roles": {**roles, name: (*others, keys)}},
            "role revoke-permission": {"roles": {**roles, name: others}},
        }
        return replace(self, **changes[change.action])


class Upkeep:
    def _logins(self):
        return self.etcd.logins or Logins()

    def read_auth(self, question):
        known, ours = self._logins(), [f"etcdward:{password}" for password in question.own_passwords]
        right = next((at for at, login in enumerate(ours) if known.enabled and known.admits(login)), None)
        logins = ["", *ours, *(f"{name}:{question.passwords[name]}" for name in question.administrators)]
        login = next((login.partition(":")[0] for login in logins if known.admits(login)), None)
        wrong = {
            name for name, password in question.passwords.items() if known.passwords.get(name, password) != password
        }
        return AuthAnswer(
            known.enabled, right, login, known.users, known.roles, frozenset(wrong if known.enabled else ())
        )

    def change_auth(self, login, change):
        Requests(self.etcd, self.host).prove_write()
        if not self._logins().admits(login):
            raise FailedError("etcd turned down the login", "Run the command again.")
        self.etcd.logins = self._logins().after(change)

    def configure_backups(self, settings, ca_copy, sealed):
        self.host.backups = replace(self.host.backups, settings=settings, ca_copy=ca_copy, since=self.etcd.now)

    def move_backups(self):
        """The simulated hosts keep no backup files, so only the link is left of it."""
        self.host.remove(USUAL_BACKUP_DIR)
        yield 0.1
        self.host.write(USUAL_BACKUP_DIR, site_of(self.member).other_backup_dir, "link", 0o777)

    def install_watchdog(self, init, entries, sources):
        self.host.watchdog_files = ()
        yield 0.1
        self.host.watchdog_files = tuple(entry for entry in entries if entry.kind == "file")

    def remove_watchdog(self):
        self.host.watchdog_files = None

    def watchdog(self):
        """Its files are None without one, and empty while it is half installed."""
        if (entries := self.host.watchdog_files) is None:
            return None
        files = {
            entry.path: {"digest": sha256(entry.text.encode()).hexdigest(), "mode": entry.mode, "owner": entry.owner}
            for entry in entries
        }
        works = dict.fromkeys(("running", "code_current", "runs_as_installed"), bool(entries))
        return {**works, "files": files, "enabled": ["systemd"]}

    def leave(self, entries, stale):
        host = self.host
        host.watchdog_files, host.backups = None, BackupState()
        yield 0.1
        # The plain unit holds the whole command line.
        host.plain = read_settings(host.files[SETTINGS]) if SETTINGS in host.files else host.plain
        yield from self.write_files(entries)
        yield 0
        host.remove(*stale, "/etc/etcd/admin-password", PROBATION)
        yield 0
        host.remove(RECORD)
        host.ledger = None
