"""Turning an agent's report into facts."""

from functools import lru_cache
from ipaddress import ip_address

import msgspec
from msgspec import structs
from msgspec.structs import replace

from etcdward.core.hosts.remote import SenselessError
from etcdward.core.observation import OLD_SERVICE_BUNDLE, Facts
from etcdward.core.record import RECORD_FORMAT, Probation, Record
from etcdward.core.service.service import supervisor_paths
from etcdward.errors import RefusedError
from etcdward.protocol.certificates import Leaf
from etcdward.protocol.facts import Report
from etcdward.protocol.stored import Versioned
from etcdward.spec.layout import layout_of
from etcdward.spec.model import Member


def read_facts(member: Member, report: Report) -> Facts:
    try:
        _check_report(member, report)
    except ValueError as error:
        raise SenselessError(member.name, str(error)) from None
    facts = Facts(**structs.asdict(report), probation=_probation(member, report.probation_text))
    record = None if report.record_text is None else read_record(member, report.record_text)
    if isinstance(record, str):
        return _with_certificates(member, replace(facts, damaged={**facts.damaged, layout_of(member).record: record}))
    return _with_certificates(member, replace(facts, record=record))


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
        ip_address(ip)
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
    if authority := record.cluster.authority:
        from etcdward.core.x509 import pki

        if not all(pki.load(ca.pem) for ca in (authority.signer, *authority.retiring)):
            raise ValueError("the certificate of its CA cannot be read")


def _with_certificates(member: Member, facts: Facts) -> Facts:
    layout = layout_of(member)
    texts = {path: fact.text for path, fact in facts.files.items() if path.startswith(layout.pki_dir) and fact.text}
    if facts.old_service and facts.old_service.trust:
        texts[OLD_SERVICE_BUNDLE] = facts.old_service.trust
    if not texts:
        return facts
    from etcdward.core.x509 import pki

    bundles = {path: pki.read_certificates(text) for path, text in texts.items() if path.endswith(".crt")}
    cas = frozenset(ca for bundle in bundles.values() for ca in bundle)
    authority = facts.record.cluster.authority if facts.record else None
    cas |= {authority.signer} if authority else set()
    leaves: dict[str, Leaf] = {}
    for role in ("server", "peer", "admin"):
        if leaf := pki.read_leaf(texts.get(layout.leaf(role), ""), cas):
            leaves[role] = leaf
    return replace(facts, leaves=leaves, bundles=bundles)
