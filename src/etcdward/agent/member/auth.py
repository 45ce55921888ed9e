"""etcd's users, roles and auth switch. Passwords reach etcdctl by its environment and its input only."""

from __future__ import annotations

import json
import os
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from etcdward.agent.etcd import etcdctl
from etcdward.agent.failure import Failure
from etcdward.agent.member import requests
from etcdward.agent.os.processes import Process
from etcdward.protocol.auth import Access, AuthAnswer, AuthChange, AuthQuestion, Grant
from etcdward.protocol.site import ADMIN_USER, Site

_ACCESS: tuple[Access, ...] = ("read", "write", "readwrite")
# No spec can name this user. 3.4 has no `auth status`, but every version ignores a login while auth is off.
_NOBODY = "(etcdward asks if auth is on):none"
# Each login costs etcd a bcrypt hash, and must not crowd out its clients.
_AT_ONCE = 4
# etcdctl's JSON.
Answer = dict[str, Any]


def _ask(site: Site, process: Process, login: str, *arguments: str) -> Answer | None:
    """None if the login is turned away, or there is no such user or role."""
    result = etcdctl.attempt(site, process, ["-w", "json", *arguments], login=login)
    if result.returncode == 0:
        answer: Answer = json.loads(result.stdout)
        return answer
    failure = etcdctl.failure_of(site, arguments, result)
    if any(text in " ".join(failure.evidence) for text in (*etcdctl.TURNED_AWAY, "role name not found")):
        return None
    raise failure


def read(site: Site, question: AuthQuestion) -> AuthAnswer:
    passwords, own_passwords, roles = question.passwords, question.own_passwords, question.roles
    process = requests.running_member(site)

    def ask(login: str, *arguments: str) -> Answer | None:
        return _ask(site, process, login, *arguments)

    def as_itself(name: str, password: str) -> Answer | None:
        return ask(f"{name}:{password}", "user", "get", name)

    enabled = ask(_NOBODY, "user", "list") is None
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        tried = {name: pool.submit(as_itself, name, passwords[name]) for name in passwords if enabled}
        own = list(pool.map(lambda password: as_itself(ADMIN_USER, password), own_passwords if enabled else []))
        right = next((index for index, answer in enumerate(own) if answer is not None), None)
        # In order of cost: the certificate alone, our own password, then those of the spec's administrators.
        logins = ["", *([] if right is None else [f"{ADMIN_USER}:{own_passwords[right]}"])]
        logins += [f"{name}:{passwords[name]}" for name in question.administrators]
        login, listed = next(((each, got) for each in logins if (got := ask(each, "user", "list"))), (None, {}))
        if login is None:
            return AuthAnswer(enabled, right)
        seen = {name: answer for name, future in tried.items() if (answer := future.result())}
        if right is not None:
            seen[ADMIN_USER] = own[right] or {}
        existing = [name for name in listed.get("users", []) if question.everyone or name in question.users]
        roles = (ask(login, "role", "list") or {}).get("roles", []) if question.everyone else roles
        held = pool.map(lambda name: seen.get(name) or ask(login, "user", "get", "--", name) or {}, existing)
        granted = pool.map(lambda name: ask(login, "role", "get", "--", name), roles)
        return AuthAnswer(
            enabled,
            right,
            login.partition(":")[0],
            {name: frozenset(answer.get("roles", [])) for name, answer in zip(existing, held)},
            {name: _grants(answer) for name, answer in zip(roles, granted) if answer},
            frozenset(name for name in existing if name in tried and name not in seen),
        )


def _grants(role: Answer) -> tuple[Grant, ...]:
    return tuple(
        Grant(b64decode(each.get("key", "")), b64decode(each.get("range_end", "")), _ACCESS[each.get("permType", 0)])
        for each in role.get("perm", [])
    )


def change(site: Site, login: str, change: AuthChange) -> None:
    options, bounds = _range(change.names[0], change.keys.key, change.keys.end) if change.keys else ([], [])
    arguments = [*change.action.split(), *options, "--", *change.names, *bounds]
    # Typed twice at its prompt. With --interactive=false, etcdctl keeps only the first word.
    result = etcdctl.attempt(
        site, requests.running_member(site), arguments, stdin=f"{change.password}\n" * 2, login=login
    )
    if result.returncode:
        raise etcdctl.failure_of(site, arguments, result)


def _range(role: str, key: bytes, end: bytes) -> tuple[list[str], list[str]]:
    """etcdctl's options and arguments for a range of keys."""
    if end == b"\0":
        options, bounds = ["--from-key"], [b"" if key == b"\0" else key]
    else:
        options, bounds = [], [key, end] if end else [key]
    if any(b"\0" in bound for bound in bounds):
        message = f"a permission of the role {role} has a zero byte in its keys, which etcdctl cannot name"
        remedy = f"If it is not in the spec, run `etcdward ctl -- role delete {role}`, then apply again."
        raise Failure(message, remedy, kind="refused")
    return options, [os.fsdecode(bound) for bound in bounds]
