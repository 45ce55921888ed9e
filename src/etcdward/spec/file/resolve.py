"""Turn the file's form into a `Spec`. The result means something only when no mistake was found."""

import os
import re

from msgspec.structs import replace

from etcdward.spec.file import values
from etcdward.spec.file.backup import resolve_backup, resolve_defrag
from etcdward.spec.file.findings import Findings, child, quoted
from etcdward.spec.file.form import AdoptTable, RolloutTable, SpecFile, SshTable, WatchdogTable
from etcdward.spec.file.members import MemberEntry, resolve_members
from etcdward.spec.file.placement import check_placement
from etcdward.spec.file.security import resolve_auth, resolve_secret, with_token_key
from etcdward.spec.file.source import resolve_source, resolve_version
from etcdward.spec.file.tls import resolve_tls, with_certificate_files
from etcdward.spec.model import LOCAL, Adopt, Member, Rollout, Spec, Ssh, Watchdog
from etcdward.spec.version_flags import flag_problems

MAX_MEMBERS = 9
MOST_ADVISED_MEMBERS = 7
# Leaves room for more words in a certificate's common name, which holds 64 characters.
MAX_CLUSTER_NAME = 40


def resolve(form: SpecFile, path: str, found: Findings) -> Spec:
    base = os.path.dirname(path)
    name = values.safe_name(form.name, "name", found, MAX_CLUSTER_NAME)
    version = resolve_version(form.etcd.version, found)
    source = resolve_source(form.etcd, base, found)
    entries = resolve_members(form, base, found) if len(form.members) <= MAX_MEMBERS else []
    tls = resolve_tls(form, [entry.member for entry in entries], version, base, found)
    auth = resolve_auth(form.auth, tls, base, found)
    if tls.mode == "off":
        entries = [_without_plaintext_port(entry, found) for entry in entries]
    members = tuple(replace(entry.member, watchdog=form.watchdog.enabled) for entry in entries)
    members = tuple(with_token_key(with_certificate_files(member, tls), auth, found) for member in members)
    spec = Spec(
        name=name,
        version=version,
        members=members,
        source=source,
        ssh=_ssh(form.ssh, base, found),
        tls=tls,
        auth=auth,
        backup=resolve_backup(form.backup, members, tls, base, found),
        watchdog=_watchdog(form.watchdog, members, base, found),
        path=path,
        defrag=resolve_defrag(form.defrag, len(form.members), found),
        adopt=_adopt(form.adopt, found) if form.adopt else None,
        rollout=_rollout(form.rollout, found),
    )
    check_placement(spec, entries, found)
    _check_flags_exist(spec, form, found)
    _check_count(len(form.members), found)
    _warn_of_plaintext(spec, entries, found)
    return replace(spec, warnings=tuple(found.warnings.values()))


def _check_flags_exist(spec: Spec, form: SpecFile, found: Findings) -> None:
    for member in () if found.failed("etcd.version") else spec.members:
        tables = {
            child("members", member.name): form.members[member.name].flags if member.name in form.members else None,
            "defaults": form.defaults.flags,
        }
        for problem in flag_problems(spec.version, member.flags):
            name = problem.key.removeprefix("etcd.flags.")
            table = next((key for key, flags in tables.items() if name in (flags or {})), "etcd")
            found.mistake(f"{table}.flags.{name}", problem.message, problem.suggestion)


def _ssh(table: SshTable, base: str, found: Findings) -> Ssh:
    if not re.fullmatch(r"/.+|\w[\w.+-]*", table.python):
        message = f"{quoted(table.python)} is not a command's name or an absolute path"
        found.mistake("ssh.python", message, 'Write it like "python3.11" or "/usr/bin/python3".')
    return Ssh(
        user=None if table.user is None else values.login(table.user, "ssh.user", found),
        config=None if table.config is None else values.path(table.config, "ssh.config", found, base),
        python=table.python,
        sudo_password=resolve_secret(table.sudo_password, "ssh.sudo_password", base, found),
        folder=base if table.sudo_password else ".",
    )


def _adopt(table: AdoptTable, found: Findings) -> Adopt:
    if not re.fullmatch(r"[0-9a-fA-F]{1,16}", table.cluster_id):
        message = f"{quoted(table.cluster_id)} is not a cluster's ID"
        found.mistake("adopt.cluster_id", message, "Give it in hexadecimal, as `etcdward adopt` writes it.")
    ca_key = None if table.ca_key is None else values.path(table.ca_key, "adopt.ca_key", found, None)
    return Adopt(table.cluster_id.lower().lstrip("0"), ca_key)


def _rollout(table: RolloutTable, found: Findings) -> Rollout:
    soak = None if table.soak is None else values.seconds(table.soak, "rollout.soak", found, or_zero=True)
    return Rollout(soak, values.seconds(table.probation, "rollout.probation", found, or_zero=True))


def _watchdog(table: WatchdogTable, members: tuple[Member, ...], base: str, found: Findings) -> Watchdog:
    host_base = base if all(member.ssh == LOCAL for member in members) else None
    folder = table.metrics_dir
    metrics_dir = None if folder is None else values.path(folder, "watchdog.metrics_dir", found, host_base)
    return Watchdog(table.enabled, table.on_event, table.hang_seconds, metrics_dir)


def _check_count(count: int, found: Findings) -> None:
    if count == 0:
        if not any(key.startswith("members.") for key in found.mistakes):
            found.mistake("members", "is empty", 'Add a table such as [members.a], with address = "10.0.0.1" in it.')
    elif count > MAX_MEMBERS:
        found.mistake("members", f"{count} members are more than the limit of {MAX_MEMBERS}", "Use 3 or 5.")
    elif count > MOST_ADVISED_MEMBERS:
        even = f", and stand no more failures than {count - 1}" if count % 2 == 0 else ""
        found.warn("members", f"{count} members make every write slower{even}", "Use 3, 5 or 7.")
    elif count % 2 == 0:
        message = f"an even number of members ({count}) can stand no more failures than {count - 1}"
        found.warn("members", message, f"Use {count - 1} or {count + 1}.")


def _without_plaintext_port(entry: MemberEntry, found: Findings) -> MemberEntry:
    if entry.member.plaintext_port:
        found.warn(entry.keys["plaintext_port"], "has no effect while TLS is off", "It opens once TLS is on.")
    return MemberEntry(replace(entry.member, plaintext_port=None), entry.keys)


def _is_exposed(member: Member) -> bool:
    return not all(map(values.is_loopback, (member.listen or member.address, *member.client_listen)))


def _warn_of_plaintext(spec: Spec, entries: list[MemberEntry], found: Findings) -> None:
    if spec.tls.mode == "off" and any(map(_is_exposed, spec.members)):
        message = "with TLS off, anyone on the network can read the traffic and pose as a member"
        found.warn("tls.mode", message, 'Use mode = "auto" unless you trust the whole network.')
    for member, keys in entries:
        if member.plaintext_port and _is_exposed(member):
            message = "lets clients in from the network with no certificate and no encryption"
            found.warn(keys["plaintext_port"], message, "Remove it once they have moved to TLS.")
