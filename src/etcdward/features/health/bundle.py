"""All that a bug report needs, in one archive. Only what is known to be public goes in, and that is searched too."""

import contextlib
import io
import os
import platform
import re
import tarfile
import tomllib
from collections.abc import Iterator
from pathlib import Path

import msgspec

import etcdward
from etcdward.core.cluster.situation import Situation
from etcdward.core.hosts.agents import CALL_SECONDS, Agents
from etcdward.errors import EtcdwardError
from etcdward.features.health.reports import Checkup
from etcdward.features.health.status import status_of
from etcdward.features.history import keeping
from etcdward.spec.layout import layout_of
from etcdward.spec.secrets import read_secret, write_private

_LOG_LINES = 1000
# A shorter one would blot out ordinary words and numbers.
_SHORTEST_SECRET = 5
_HIDDEN = "(hidden)"
_LOOKS_SECRET = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY.*?(?:PRIVATE KEY-----|\Z)|AGE-SECRET-KEY-\w+|(?<=://)[^/\s\"]+(?=@)"
    # etcd logs a login token that it turns down, whether simple or a JWT.
    r"|\b[A-Za-z]{16}\.\d+\b|\beyJ[\w-]+\.[\w-]+\.[\w-]+",
    re.DOTALL,
)


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        yield from (text for item in value.values() for text in _texts_in(item))
    elif isinstance(value, str):
        yield value


def _secrets(agents: Agents, s: Situation, specs: list[tuple[str, ...]]) -> set[str]:
    """A member's environment is in its records and in earlier specs, and may hold anything."""
    spec = s.spec
    found = set(_texts_in(tomllib.loads("\n".join(spec.private_lines))))
    for line in (line for lines in specs for line in lines if re.match(r"[^=]*\benvironment\.", line)):
        with contextlib.suppress(tomllib.TOMLDecodeError):
            found.update(_texts_in(tomllib.loads(line)))
    records = [facts.record for facts in s.facts.values() if facts.record]
    configs = [config for record in records for config in (record.good, record.previous) if config]
    members = [
        *(config.member for config in configs),
        *(peer.member for record in records for peer in record.cluster.peers),
    ]
    found |= {value for member in members if member for _, value in member.environment}
    for key in s.facts:
        with contextlib.suppress(EtcdwardError):
            found.add((agents.on(key).read_secret(layout_of(s.hosts[key].member).admin_password) or "").strip())
    for user in spec.auth.users if spec.auth else ():
        with contextlib.suppress(EtcdwardError):
            found.update([read_secret(user.password, "", os.path.dirname(spec.path))] if user.password else [])
    return {each for each in found if len(each) >= _SHORTEST_SECRET}


def without_secrets(text: str, secrets: set[str]) -> str:
    """Each is also looked for as JSON spells it, within a string and within a string in a string."""

    def escaped(secret: str) -> str:
        return msgspec.json.encode(secret).decode()[1:-1]

    spellings = {form for secret in secrets for form in (secret, escaped(secret), escaped(escaped(secret)))}
    for form in sorted(spellings, key=len, reverse=True):
        text = text.replace(form, _HIDDEN)
    return _LOOKS_SECRET.sub(_HIDDEN, text)


def write_bundle(agents: Agents, s: Situation, checkup: Checkup, path: str | os.PathLike[str]) -> None:
    def as_json(value: object) -> str:
        return msgspec.json.format(msgspec.json.encode(value), indent=1).decode() + "\n"

    history, status = keeping.read(agents), status_of(s)
    versions = {"etcdward": etcdward.__version__, "python": platform.python_version(), "system": platform.platform()}
    files = {
        "versions.json": as_json({**versions, "etcd": {each.name: each.version for each in status.members}}),
        "spec.toml": "".join(f"{line}\n" for line in s.spec.public_lines),
        "status.json": as_json(status),
        "doctor.json": as_json(checkup),
        "history.json": as_json(history),
    }
    logs = agents.ask_each(list(s.facts), CALL_SECONDS, lambda agent: agent.read_log(None, None, _LOG_LINES)[0])
    for key, facts in s.facts.items():
        files[f"{key}/record.json"] = as_json(facts.record)
        files[f"{key}/host.json"] = as_json({"machine": facts.machine, "data": facts.data, "damaged": facts.damaged})
        files[f"{key}/etcd.log"] = "".join(f"{line}\n" for line in logs.get(key, ()))
    secrets, packed = _secrets(agents, s, [s.spec.public_lines, *history.specs.values()]), io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            content, entry = (
                without_secrets(text, secrets).encode(errors="replace"),
                tarfile.TarInfo(f"etcdward-{s.spec.name}/{name}"),
            )
            entry.size, entry.mtime = len(content), int(s.observation.now)
            archive.addfile(entry, io.BytesIO(content))
    write_private(Path(path), packed.getvalue())
