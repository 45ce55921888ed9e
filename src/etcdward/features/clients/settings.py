"""`cert issue --for`: a client's files, and the settings that go with them."""

import re
from pathlib import Path
from typing import get_args

from etcdward.core.cluster.situation import Situation
from etcdward.core.hosts.agents import Agents
from etcdward.core.reports import ClientFiles
from etcdward.errors import RefusedError, UsageError
from etcdward.features.clients import issuing as clients
from etcdward.features.clients.logins import has_common_name, login_obstacle
from etcdward.features.clients.reports import Client, ClientSettings
from etcdward.features.clients.templates import settings
from etcdward.protocol.auth import AuthQuestion


def issue(
    agents: Agents, s: Situation, name: str, folder: Path, client: Client, client_dir: str | None
) -> ClientSettings:
    """Every refusal comes before a file is written."""
    if client not in get_args(Client):
        raise UsageError(f"there are no settings for {client!r}", f"Name one of: {', '.join(get_args(Client))}.")
    clients.check_name(name)
    there = folder.absolute() if client_dir is None else Path(client_dir)
    if not (there.is_absolute() and str(there).isprintable()):
        raise UsageError(f"{str(there)!r} cannot stand in a client's settings", "Give a plain, absolute path.")
    urls, plain = clients.endpoints(s), s.spec.tls.mode == "off"
    if not all(url.startswith("http:" if plain else "https:") for url in urls):
        raise RefusedError("the members' TLS is not yet as the spec has it", "Run `etcdward apply` first.")
    auth = _auth_is_on(agents, s)
    if auth and (obstacle := login_obstacle(s.spec, client, name)):
        raise obstacle.error()
    here = ClientFiles(urls)
    ask_for: list[str] = []
    if s.spec.tls.external:
        here = ClientFiles(urls, str(clients.write_cas(s, folder.absolute())))
        named = f"the common name {name}" if has_common_name(client) else "no common name"
        ask_for = [f"Ask your CA for {name}.crt and {name}.key: for client authentication, with {named}."]
    elif not plain:
        here = clients.issue_for_client(agents, s, name, folder, has_common_name(client))
    seen = ClientFiles(urls) if plain else clients.files_in(s, there, name)
    text = settings(client, s.spec.name, seen, name if auth else None, _name_of_every_member(s), ask_for)
    return ClientSettings(urls, here.ca, here.cert, here.key, text)


def _auth_is_on(agents: Agents, s: Situation) -> bool:
    """The spec's word comes first, since clients need their logins before auth goes on."""
    if s.spec.auth:
        return s.spec.auth.enabled
    host = s.delegate()
    if host is None:
        raise RefusedError("no member serves, so whether auth is on is unknown", "See `etcdward status`.")
    return agents.on(host).read_auth(AuthQuestion()).enabled


def _name_of_every_member(s: Situation) -> str | None:
    leaves = [leaf.certificate.sans for key in s.facts if (leaf := s.trust.leaves(key).get("server"))]
    shared = {name for names in leaves for name in names if all(name in others for others in leaves)}
    names = (name for name in shared if re.fullmatch(r"[\w.-]*[a-z][\w.-]*", name))
    return min(names, key=lambda name: (name != "localhost", name), default=None)
