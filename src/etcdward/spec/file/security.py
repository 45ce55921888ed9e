"""Resolve [auth], and any secret."""

import re
from collections.abc import Collection

from msgspec.structs import asdict, replace

from etcdward.protocol.auth import Access
from etcdward.protocol.site import ADMIN_USER
from etcdward.spec.file import values
from etcdward.spec.file.findings import Findings, child, quoted, suggest
from etcdward.spec.file.form_basics import SecretTable
from etcdward.spec.file.form_security import AuthTable, RoleTable, UserTable
from etcdward.spec.file.reader import SECRET_FORMS
from etcdward.spec.layout import layout_of
from etcdward.spec.model import Auth, Member, Permission, Role, Secret, Tls, User

_ROOT_ROLE = "root"


def resolve_secret(table: SecretTable | None, key: str, base: str, found: Findings) -> Secret | None:
    if table is None:
        return None
    if sum(value is not None for value in asdict(table).values()) != 1 or not any(asdict(table).values()):
        if not any(other.startswith(f"{key}.") for other in found.mistakes):
            found.mistake(key, "must name exactly one place to read the secret from", SECRET_FORMS)
    elif table.env and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", table.env):
        found.mistake(f"{key}.env", "is not a variable's name", 'Give the name alone, with no "$" and no value.')
    if table.file:
        return Secret("file", values.path(table.file, f"{key}.file", found, base))
    return Secret("env", table.env) if table.env else Secret("command", table.command or "")


def resolve_auth(table: AuthTable | None, tls: Tls, base: str, found: Findings) -> Auth | None:
    if table is None:
        return None
    roles = tuple(_role(name, role, found) for name, role in sorted(table.roles.items()))
    known = dict.fromkeys([_ROOT_ROLE, *table.roles]).keys()
    users = tuple(_user(name, user, known, tls, base, found) for name, user in sorted(table.users.items()))
    return Auth(table.enabled, users, roles, table.tokens == "jwt")


def with_token_key(member: Member, auth: Auth | None, found: Findings) -> Member:
    if not (auth and auth.jwt):
        return member
    path = layout_of(member).token_key
    if "auth-token" in dict(member.flags):
        found.mistake("auth.tokens", "sets the flag auth-token, which the spec sets too", "Remove one of them.")
    elif re.search("[,=]", path):
        found.mistake("auth.tokens", f"needs {quoted(path)}, whose , or = etcd cannot read", "Use another `folder`.")
    # Unlike a simple token, a JWT does not last longer for being used, and etcd's default is five minutes.
    flag = ("auth-token", f"jwt,priv-key={path},sign-method=ES256,ttl=1h")
    return replace(member, flags=tuple(sorted([*member.flags, flag])))


def _check_name(name: str, key: str, found: Findings) -> None:
    # A user's name may be a certificate's common name, of at most 64 characters. etcdctl splits a login at ":".
    if not re.fullmatch(r"\w[\w.@-]{0,63}", name):
        suggestion = 'Use 1 to 64 letters, digits, "-", "_", "." and "@", starting with a letter or digit.'
        found.mistake(key, f"{quoted(name)} is not a usable name", suggestion)


def _role(name: str, table: RoleTable, found: Findings) -> Role:
    key = child("auth.roles", name)
    _check_name(name, key, found)
    if name == _ROOT_ROLE:
        found.mistake(key, "is built into etcd, and may do everything", "Remove this table, or rename the role.")
    # etcd keeps one permission for each range, so a second grant would replace the first.
    access: dict[str, Access] = dict.fromkeys(table.read, "read")
    for prefix in set(table.write):
        access[prefix] = "readwrite" if prefix in access else "write"
    for prefix in table.readwrite:
        access[prefix] = "readwrite"
    for prefix in sorted(access):
        if prefix != prefix.strip() or prefix.endswith("*"):
            message = f'the prefix {quoted(prefix)} is taken as written, with its spaces or "*"'
            found.warn(key, message, "Remove them unless the keys have them too.")
    return Role(name, tuple(Permission(prefix, access[prefix]) for prefix in sorted(access)))


def _user(name: str, table: UserTable, known: Collection[str], tls: Tls, base: str, found: Findings) -> User:
    key = child("auth.users", name)
    _check_name(name, key, found)
    if name == ADMIN_USER:
        found.mistake(key, "is the user that etcdward itself logs in as", "Choose another name.")
    if name == "root" and _ROOT_ROLE not in table.roles:
        found.mistake(f"{key}.roles", 'lacks "root", which etcd requires of this user', 'Write roles = ["root"].')
    for index, role in enumerate(table.roles):
        if role not in known and not found.failed(child("auth.roles", role)):
            suggestion = f"{suggest(role, known)} A role is defined by an [auth.roles.NAME] table."
            found.mistake(f"{key}.roles[{index}]", f"{quoted(role)} is not a known role", suggestion)
    if table.password is None and (tls.mode == "off" or tls.client_auth != "login"):
        setting = "TLS off" if tls.mode == "off" else f'client_auth = "{tls.client_auth}"'
        message = f"is missing, and with {setting} the user cannot log in by certificate"
        found.mistake(f"{key}.password", message, SECRET_FORMS)
    return User(name, tuple(sorted(set(table.roles))), resolve_secret(table.password, f"{key}.password", base, found))
