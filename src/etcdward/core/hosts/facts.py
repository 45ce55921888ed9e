"""Turning an agent's report into facts."""

from functools import cache, lru_cache, partial
from ipaddress import ip_address
from pathlib import Path
from typing import get_args

import msgspec
from msgspec import structs
from msgspec.structs import replace

from etcdward.core.hosts.memory import remembered
from etcdward.core.hosts.remote import SenselessError
from etcdward.core.observation import OLD_SERVICE_BUNDLE, Facts
from etcdward.core.record import RECORD_FORMAT, Authority, Probation, Record
from etcdward.core.service.service import supervisor_paths
from etcdward.errors import RefusedError
from etcdward.protocol.certificates import Certificate, Leaf, LeafRole
from etcdward.protocol.facts import Report
from etcdward.protocol.site import Layout
from etcdward.protocol.stored import Versioned
from etcdward.spec.layout import layout_of
from etcdward.spec.model import Member

_ip_address = lru_cache(maxsize=64)(ip_address)


class _Certificates(msgspec.Struct):
    leaves: dict[str, Leaf]
    bundles: dict[str, tuple[Certificate, ...]]
    ca_is_sound: bool
    host_leaves: dict[str, Leaf]


def read_facts(member: Member, report: Report, remembers: bool = False) -> Facts:
    try:
        _check_report(member, report)
    except ValueError as error:
        raise SenselessError(member.name, str(error)) from None
    facts = Facts(**structs.asdict(report), probation=_probation(member, report.probation_text))
    record = None if report.record_text is None else read_record(member, report.record_text)
    layout, authority = layout_of(member), record.cluster.authority if isinstance(record, Record) else None
    texts = {path: fact.text for path, fact in facts.files.items() if path.startswith(layout.pki_dir) and fact.text}
    if facts.old_service and facts.old_service.trust:
        texts[OLD_SERVICE_BUNDLE] = facts.old_service.trust
    theirs = {path: file.text for path, file in facts.host_files.items() if not file.key_problem}
    if texts or authority or theirs:
        work = partial(_read_certificates, layout, texts, authority, theirs, member.ca_files)
        inputs = (texts, authority, theirs, member.ca_files, _x509_source())
        name = f"certificates in {layout.pki_dir} on {member.address}"
        found = remembered(name, inputs, _Certificates, work) if remembers else work()
        facts = replace(facts, leaves=found.leaves, host_leaves=found.host_leaves, bundles=found.bundles)
        record = record if found.ca_is_sound else "it cannot be read: the certificate of its CA cannot be read"
    if isinstance(record, str):
        return replace(facts, damaged={**facts.damaged, layout.record: record})
    return replace(facts, record=record)


@lru_cache(maxsize=64)
def _probation(member: Member, text: str | None) -> Probation | None:
    """One that is damaged counts as absent."""
    try:
        found = msgspec.json.decode(text or "", type=Probation)
    except (msgspec.DecodeError, RecursionError):
        return None
    configs = (found.config, found.fallback)
    return found if all(config.member.supervisor in supervisor_paths(member) for config in configs) else None


def _check_report(member: Member, facts: Report) -> None:
    """What the planners take for granted, and the types do not say."""
    for ip in {*facts.machine.resolved, *facts.machine.owned}:
        _ip_address(ip)
    if facts.process and not (facts.process.argv and facts.process.supervisor in (None, *supervisor_paths(member))):
        raise ValueError("its process has no command line, or an unknown supervisor")


@lru_cache(maxsize=64)
def read_record(member: Member, text: str) -> Record | str:
    """Or else, what is wrong with it."""
    path = layout_of(member).record
    try:
        if msgspec.json.decode(text, type=Versioned).format > RECORD_FORMAT:
            raise RefusedError(f"{path} was written by a newer etcdward", "Upgrade etcdward.", host=member.name)
        record = msgspec.json.decode(text, type=Record)
        _check_record(record)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        return f"it cannot be read: {error}" if text.strip() else "it is empty"
    return record


def _check_record(record: Record) -> None:
    for config in filter(None, (record.good, record.previous)):
        if config.member.supervisor not in supervisor_paths(config.member):
            raise ValueError(f"{config.member.supervisor} cannot have run the member")


@cache
def _x509_source() -> list[bytes]:
    """Another version of etcdward may judge the same certificates otherwise."""
    return [path.read_bytes() for path in (Path(__file__), *sorted(Path(__file__).parents[1].glob("x509/*.py")))]


def _read_certificates(
    layout: Layout,
    texts: dict[str, str],
    authority: Authority | None,
    theirs: dict[str, str],
    ca_files: tuple[str, ...],
) -> _Certificates:
    from etcdward.core.x509 import pki

    sound = authority is None or all(pki.load(ca.pem) for ca in (authority.signer, *authority.retiring))
    bundles = {path: pki.read_certificates(text) for path, text in texts.items() if path.endswith(".crt")}
    cas = frozenset(ca for bundle in bundles.values() for ca in bundle)
    cas |= {authority.signer} if authority and sound else set()
    cas |= {ca for path in ca_files for ca in pki.read_certificates(theirs.get(path, ""))}
    host_leaves = {path: leaf for path, text in theirs.items() if (leaf := pki.read_leaf(text, cas))}
    leaves = {role: pki.read_leaf(texts.get(layout.leaf(role), ""), cas) for role in get_args(LeafRole)}
    return _Certificates({role: leaf for role, leaf in leaves.items() if leaf}, bundles, sound, host_leaves)
