"""Scenarios for what surrounds the members: auth, backups, the watchdog, keys and certificates, and leaving."""

import os
import tempfile
from pathlib import Path

from msgspec.structs import replace

from etcdward.core.record import Authority
from etcdward.core.x509 import pki
from etcdward.errors import RefusedError
from etcdward.spec.model import Auth, Backup, ExternalFiles, Permission, Role, Secret, Tls, User, Watchdog
from tests.simulation.host import FIRST_START
from tests.simulation.promises import require
from tests.simulation.scenarios import SECURE, THREE, Scenario, with_flags
from tests.simulation.world import EPOCH

TRUE = "success is true"
_FILES = tempfile.TemporaryDirectory(prefix="etcdward-simulation-")
_SERIAL = "5eed" * 8


def _file(name, text):
    Path(_FILES.name, name).write_text(text)
    return f"{_FILES.name}/{name}"


def _with_auth(password, role, prefix, enabled=True):
    user = User("app", (role,), Secret("file", _file(password, password)))
    root = User("root", ("root",), Secret("file", _file("of-root", "of-root")))
    roles = tuple(Role(name, (Permission(prefix, "read"),)) for name in ("reader", "auditor"))
    signed = with_flags(THREE, ("auth-token", "jwt,priv-key=/etc/etcd/pki/jwt.key,sign-method=ES256,ttl=1h"))
    return replace(signed, auth=Auth(enabled, (user, root), roles, jwt=True))


def _with_own_certificates(spec):
    key = pki.new_key()
    authority = Authority(pki.create_ca("company", key, EPOCH))
    ca = _file("ca.crt", authority.signer.pem)

    def leaf(name, *sans):
        texts = pki.issue(name, sans, authority, key, EPOCH)
        return [_file(f"{name}.{kind}", text) for kind, text in zip(("crt", "key"), texts, strict=True)]

    admin, files = leaf("admin"), []
    for member in spec.members:
        own = leaf(member.name, member.address, "127.0.0.1")
        files.append((member.name, ExternalFiles(ca, *own, ca, *own, *admin)))
    return replace(spec, tls=Tls("external", external=files[0][1], files=tuple(files)))


def _tended(**keys):
    members = tuple(replace(member, watchdog=True, **keys) for member in THREE.members)
    return replace(THREE, members=members, backup=Backup(), watchdog=Watchdog())


def fragmented(sim):
    for host in sim.etcd.hosts.values():
        host.data.size = 500 << 20


def left_from_a_first_start(sim):
    sim.host("b").write(FIRST_START, "")


def key_at_hand(sim):
    os.environ["SIMULATED_CA_KEY"] = next(text for path, text in sim.host("a").files.items() if path.endswith(".key"))


def _members(sim, spec):
    return [host for host in sim.etcd.hosts.values() if any(m.address in host.addresses for m in spec.members)]


def is_kept_up(sim, spec):
    """What `apply` promises beyond the members themselves."""
    logins, hosts = sim.etcd.logins, _members(sim, spec)
    if spec.auth:
        require(logins.enabled == spec.auth.enabled, TRUE, "auth is not as the spec says")
        for user in spec.auth.users:
            found = logins.users.get(user.name), logins.passwords.get(user.name)
            require(found[0] == set(user.roles), TRUE, f"{user.name} has the roles {found[0]}")
            is_right = not logins.enabled or found[1] == Path(user.password.value).read_text()
            require(is_right, TRUE, f"{user.name} has another password")
        for role in spec.auth.roles:
            keys = [grant.key for grant in logins.roles[role.name]]
            require(len(keys) == len(role.permissions), TRUE, f"{role.name} may read {keys}")
        own = {host.files.get("/etc/etcd/admin-password", "").strip() for host in hosts}
        require(all(logins.admits(f"etcdward:{each}") for each in own), TRUE, "a host cannot log in")
        require(len({host.files.get("/etc/etcd/pki/jwt.key") for host in hosts}) == 1, TRUE, "the token keys differ")
    for host, member in ((h, m) for h in hosts for m in spec.members if m.address in h.addresses):
        require(
            bool(host.watchdog_files) == spec.backup.enabled, TRUE, f"the watchdog of {host.name} is not as declared"
        )
        link = host.files.get("/var/backups/etcd", "")
        require(link.startswith(member.backup_dir or ""), TRUE, f"{host.name} keeps its backups in {link}")
        has_key = any(path.endswith(".key") and "/ca-" in path for path in host.files)
        require(not (spec.tls.ca_key and has_key), TRUE, f"{host.name} still has the CA's key")


def _is_defragmented(sim, spec):
    require(all(host.data.size <= 1 << 20 for host in _members(sim, spec) if host.data), TRUE, "a file is still large")


def _is_revoked(sim, spec):
    for host in (host for host in _members(sim, spec) if host.server):
        require(host.files.get(host.server.command.flags.get("client-crl-file")), TRUE, f"{host.name} has no list")


def _has_left(sim, spec):
    sim.calm()
    hosts = _members(sim, spec)
    require(not any("/etc/etcd/record.json" in host.files for host in hosts), TRUE, "a host still has its record")
    sim.watch.actor = None
    for host in hosts:
        host.power_off(sim.etcd.now + 1)
    sim.etcd.settle()
    sim.pass_time(30)
    require(all(map(sim.etcd.leader_of, hosts)), "etcd does not need etcdward", "a member did not come back")


AUTH = _with_auth("first", "reader", "/app/")
OWN_CERTIFICATES = _with_own_certificates(SECURE)
_KEY_ELSEWHERE = replace(SECURE, tls=Tls("auto", ca_key=Secret("env", "SIMULATED_CA_KEY")))
# After these, the hosts are no longer the ones that the command was asked about.
_OTHER_HOSTS = ("edit", "rival", "split-rival", "wipe", "reinstall")

SCENARIOS = {
    "auth-on": Scenario(THREE, AUTH, weight=1),
    "auth-change": Scenario(AUTH, _with_auth("second", "auditor", "/other/")),
    "auth-off": Scenario(AUTH, _with_auth("first", "reader", "/app/", enabled=False)),
    "replace-with-auth": Scenario(AUTH, AUTH, (("apply", {"replace": ["b"]}),), weight=1),
    "watchdog-and-backups-on": Scenario(THREE, _tended()),
    "watchdog-and-backups-off": Scenario(_tended(), THREE),
    "move-backups": Scenario(_tended(), _tended(backup_dir="/srv/backups")),
    "defrag": Scenario(THREE, THREE, (("defrag", {"compact": True}),), fragmented, check=_is_defragmented),
    "repair-service": Scenario(THREE, THREE, prepare=left_from_a_first_start),
    "revoke": Scenario(SECURE, SECURE, (("revoke_certificate", {"name": _SERIAL}),), check=_is_revoked, weight=1),
    "withdraw-ca-key": Scenario(SECURE, _KEY_ELSEWHERE, prepare=key_at_hand, weight=1),
    "own-certificates": Scenario(THREE, OWN_CERTIFICATES, weight=1),
    "unlisted-source": Scenario(
        THREE,
        OWN_CERTIFICATES,
        prepare=lambda sim: setattr(sim.host("b"), "floating", "10.0.0.99"),
        error=RefusedError,
        then=THREE,
        weight=1,
    ),
    "leave": Scenario(AUTH, AUTH, (("leave", {"confirm_name": "main"}),), check=_has_left, spared=_OTHER_HOSTS),
}
