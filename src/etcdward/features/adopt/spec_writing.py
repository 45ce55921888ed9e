"""Writing a spec for a running cluster. Nothing on its hosts is changed."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from etcdward.core.hosts.world import World
from etcdward.errors import RefusedError, SpecError, UsageError
from etcdward.features.adopt import describing as adoption
from etcdward.features.adopt.describing_tls import (
    AdoptedTls,
    describe_tls,
    extra_names,
    sole_authority,
    widened_trust,
    with_ca_key,
    with_copies,
    with_host_paths,
)
from etcdward.features.adopt.discovery import Discovery, refuse_unless_supported
from etcdward.features.adopt.reports import Adoption
from etcdward.features.install.starter import source_setting, write_new
from etcdward.features.tls.own_certificates import OwnCertificates
from etcdward.protocol.adopt import Survey
from etcdward.protocol.facts import LiveMember
from etcdward.spec.file import load_spec, values
from etcdward.spec.file.adopted import adopted_text, member_header
from etcdward.spec.file.findings import Findings
from etcdward.spec.model import Ssh
from etcdward.spec.secrets import write_private

ROOT_PASSWORD = "ETCD_ROOT_PASSWORD"


def adopt(
    hosts: Sequence[str],
    path: str | os.PathLike[str] = "etcdward.toml",
    name: str = "main",
    source: str = "upstream",
    ssh_user: str | None = None,
    ssh_config: str | None = None,
    port: int | None = None,
    files_on_hosts: bool = False,
    ca_key: str | None = None,
    world: World | None = None,
) -> Adoption:
    """`hosts` are SSH destinations; one is enough if the others can be reached at their peer addresses."""
    file, ssh = Path(path), Ssh(ssh_user, ssh_config and os.path.abspath(ssh_config))
    hosts = _checked(hosts, name, ssh_user)
    folder = f"{name}-tls"
    if os.path.lexists(file):
        raise RefusedError(f"{file} exists already", "Name another file with -f.")
    if files_on_hosts and ca_key:
        raise UsageError("--ca-key has no use with --files-on-hosts", "Choose who is to renew the certificates.")
    with Discovery(world or World(), ssh) as discovery:
        surveys = discovery.members(hosts, port)
        _refuse_what_is_not_for_us(surveys)
        version = max(survey.health.version for survey in surveys if survey.health)
        tls = describe_tls(surveys, files_on_hosts)
        tls = with_ca_key(tls, surveys, ca_key, folder) if ca_key else tls
        members = adoption.describe_members(surveys, version, tls.table["mode"] == "auto")
        if tls.table["mode"] == "external":
            by_name = {member.name: survey for member, survey in zip(members, surveys, strict=True)}
            if files_on_hosts:
                tls = with_host_paths(tls, by_name)
            else:
                tls = with_copies(tls, by_name, folder, lambda s: discovery.on(s.ssh).read_keys(pid=s.pid))
    if tls.files and os.path.lexists(file.parent / folder):
        raise RefusedError(f"{file.parent / folder} exists already", "Move it away, or choose another --name.")
    cluster_id = next(survey.health.cluster_id or "" for survey in surveys if survey.health)
    left_out = _per_member([(member.name, member.left_out) for member in members])
    obstacles = _obstacles(members, surveys, discovery.missing)
    warnings = adoption.warnings(surveys) + _credentials_warnings(surveys, tls, file.parent / folder)
    tables = {
        "adopt": {"cluster_id": cluster_id, **({"ca_key": tls.ca_key} if tls.ca_key else {})},
        "etcd": {"version": str(version), "source": source_setting(source)},
        "etcd.flags": adoption.shared([member.flags for member in members]),
        "ssh": {key: value for key, value in (("user", ssh.user), ("config", ssh.config)) if value},
        **_security_tables(surveys, tls),
        **_member_tables(members, surveys, tls),
    }
    write_new(file, adopted_text(name, tables, [*warnings, *obstacles, *(f"Not carried over: {n}" for n in left_out)]))
    copies = _write_copies(file.parent, tls)
    obstacles += _missing_authorities(file.parent, tls) or _mistakes(file)
    names = tuple(member.name for member in members)
    return Adoption(
        str(file.absolute()), cluster_id, str(version), names, copies, left_out, (*obstacles,), (*warnings,)
    )


def _obstacles(
    members: Sequence[adoption.Described], surveys: Sequence[Survey], missing: Sequence[tuple[LiveMember, str]]
) -> list[str]:
    own = [(m.name, [". ".join(fault) for fault in adoption.faults(s)]) for m, s in zip(members, surveys, strict=True)]
    found = [*_per_member(own)]
    if not any(survey.health and survey.health.quorate for survey in surveys):
        found.append("No member is in touch with a quorum. Repair the cluster with its present tool, then adopt again.")
    return found + [
        f"Member {live.name or live.id} at {live.peer_url} is not in the spec ({why}). Bring it back or name its host, "
        f"and adopt again; if it is gone for good, add `--remove {live.name or live.id}` to `plan` and `apply`."
        for live, why in missing
    ]


def _security_tables(surveys: Sequence[Survey], tls: AdoptedTls) -> dict[str, dict[str, Any]]:
    root = {"roles": ["root"], "password": {"env": ROOT_PASSWORD}} if _has_auth(surveys) else {}
    return {"tls": tls.table, "auth.users.root": root}


def _write_copies(folder: Path, tls: AdoptedTls) -> tuple[str, ...]:
    for relative, text in tls.files.items():
        write_private(folder / relative, text)
    return tuple(str((folder / relative).absolute()) for relative in tls.files)


def _missing_authorities(folder: Path, tls: AdoptedTls) -> list[str]:
    """A member that asks for no certificates needs no copy of the CA that signed its own."""
    empty = [str(folder / path) for key in ("ca", "peer_ca") if tls.files.get(path := tls.table.get(key, "")) == ""]
    message = "The CA that signed the members' certificates is not beside them. Put its certificate in {}."
    return [message.format(" and ".join(empty))] if empty else []


def _checked(hosts: Sequence[str], name: str, ssh_user: str | None) -> list[str]:
    found = Findings()
    values.safe_name(name, "--name", found, 40)
    if ssh_user is not None:
        values.login(ssh_user, "--ssh-user", found)
    cleaned = [values.ssh_destination(host.strip(), f"host {number}", found) for number, host in enumerate(hosts, 1)]
    if found.mistakes or not hosts:
        evidence = [*map(str, found.mistakes.values())]
        raise UsageError(
            "adopt cannot use these arguments", "For example: etcdward adopt admin@10.0.0.1", evidence=evidence
        )
    return cleaned


def _refuse_what_is_not_for_us(surveys: Sequence[Survey]) -> None:
    for survey in surveys:
        refuse_unless_supported(survey)
        if survey.managed:
            remedy = "Use the spec that it was applied from. Each host's record.json has the one last applied."
            raise RefusedError("etcdward manages this member already", remedy, host=survey.ssh)
        if not adoption.urls(adoption.peer_url_of(survey)) or not adoption.urls(survey.settings["listen-peer-urls"]):
            remedy = "Give it a peer URL such as http://10.0.0.1:2380 with its present tool, then adopt again."
            raise RefusedError("its peer URL is not a TCP address", remedy, host=survey.ssh)


def _has_auth(surveys: Sequence[Survey]) -> bool:
    return any(survey.auth for survey in surveys)


def _per_member(notes: Sequence[tuple[str, Sequence[str]]]) -> tuple[str, ...]:
    """Each note once, with the members that it is true of."""
    distinct = dict.fromkeys(note for _, own in notes for note in own)
    return tuple(f"{', '.join(name for name, own in notes if note in own)}: {note}" for note in distinct)


def _member_tables(
    members: Sequence[adoption.Described], surveys: Sequence[Survey], tls: AdoptedTls
) -> dict[str, dict[str, Any]]:
    common_flags = adoption.shared([member.flags for member in members])
    tables = []
    for member, survey in zip(members, surveys, strict=True):
        known = [member.table["address"], member.table.get("client_address")]
        names = extra_names(survey, known) if tls.table["mode"] == "auto" else []
        more = {"sans": names, "flags": _without(member.flags, common_flags), "tls": tls.by_member.get(member.name)}
        tables.append(member.table | {key: value for key, value in more.items() if value})
    defaults = adoption.shared(tables, but=("address", "ssh", "listen", "client_address"))
    own = {member_header(m.name): _without(table, defaults) for m, table in zip(members, tables, strict=True)}
    return {"defaults": defaults, **own}


def _without(table: dict[str, Any], shared: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key not in shared}


def _credentials_warnings(surveys: Sequence[Survey], tls: AdoptedTls, folder: Path) -> list[str]:
    found = widened_trust(surveys)
    copied = tls.files and tls.table["mode"] == "external"
    if tls.files:
        whose = "copies of the members' private keys" if copied else "a copy of the CA's private key"
        found.append(f"{folder} holds {whose}. Keep it out of version control.")
    if copied:
        found.append(
            "If a program such as certmonger renews the certificates on the hosts, delete that folder and the spec, "
            "and adopt again with --files-on-hosts."
            + (" If you have the CA's key, --ca-key FILE lets etcdward issue them." if sole_authority(surveys) else "")
        )
    if "files_on" in tls.table and any(survey.user == "root" for survey in surveys):
        found.append(
            "etcd will no longer run as root, so the user etcd must be able to read its certificates and keys."
        )
    if _has_auth(surveys):
        found.append(f"Auth is on: put the password of etcd's user root in the variable {ROOT_PASSWORD}.")
    return found


def _mistakes(file: Path) -> list[str]:
    """A cluster can be set up in ways that a spec refuses. The spec is kept, since an edit may be all it needs."""
    try:
        spec = load_spec(file)
        if spec.tls.external:
            OwnCertificates(spec, {"this machine": World().now()}).check()
    except SpecError as error:
        return [str(problem) for problem in error.problems]
    return []
