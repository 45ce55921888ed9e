"""Turning an agent's report into facts."""

from functools import lru_cache
from ipaddress import ip_address
from typing import Any

import msgspec

from etcdward.model.certificate import Leaf
from etcdward.model.errors import FailedError, RefusedError
from etcdward.model.layout import layout_of
from etcdward.model.observation import INCUMBENT_BUNDLE, Facts
from etcdward.model.probation import Probation
from etcdward.model.record import RECORD_FORMAT, Record
from etcdward.model.spec import Member
from etcdward.render.service import supervisor_paths


class _Format(msgspec.Struct):
    format: int


def senseless(member: Member, evidence: str) -> FailedError:
    remedy = "Report this as a bug in etcdward."
    return FailedError("the agent's report makes no sense", remedy, host=member.name, evidence=[evidence])


def read_facts(member: Member, report: dict[str, Any]) -> Facts:
    try:
        text = msgspec.convert(report.get("record"), str | None)
        facts = msgspec.convert({**report, "record": None, "probation": None}, Facts)
        _check_facts(member, facts)
    except (msgspec.ValidationError, ValueError) as error:
        raise senseless(member, str(error)) from None
    record = None if text is None else read_record(member, text)
    if isinstance(record, str):
        facts, record = (
            msgspec.structs.replace(facts, damaged={**facts.damaged, layout_of(member).record: record}),
            None,
        )
    return _with_certificates(
        member, msgspec.structs.replace(facts, record=record, probation=_probation(member, report))
    )


def _probation(member: Member, report: dict[str, Any]) -> Probation | None:
    """One that is damaged counts as absent."""
    try:
        found: Probation | None = msgspec.convert(report.get("probation"), Probation | None)
    except msgspec.ValidationError:
        return None
    launches = (found.launch, found.fallback) if found else ()
    return found if all(launch.member.supervisor in supervisor_paths(member) for launch in launches) else None


def _check_facts(member: Member, facts: Facts) -> None:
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
        if msgspec.json.decode(text, type=_Format).format > RECORD_FORMAT:
            raise RefusedError(f"{path} was written by a newer etcdward", "Upgrade etcdward.", host=member.name)
        record = msgspec.json.decode(text, type=Record)
        _check_record(record)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        return f"it cannot be read: {error}" if text.strip() else "it is empty"
    return record


def _check_record(record: Record) -> None:
    for launch in filter(None, (record.good, record.previous)):
        if launch.member.supervisor not in supervisor_paths(launch.member):
            raise ValueError(f"{launch.member.supervisor} cannot have run the member")
    if authority := record.charter.authority:
        from etcdward.adapters import pki

        if not all(pki.load(ca.pem) for ca in (authority.signer, *authority.retiring)):
            raise ValueError("the certificate of its CA cannot be read")


def record_text(record: Record) -> str:
    return msgspec.json.format(msgspec.json.encode(record), indent=1).decode() + "\n"


def _with_certificates(member: Member, facts: Facts) -> Facts:
    layout = layout_of(member)
    texts = {path: fact.text for path, fact in facts.files.items() if path.startswith(layout.pki_dir) and fact.text}
    if facts.incumbent and facts.incumbent.trust:
        texts[INCUMBENT_BUNDLE] = facts.incumbent.trust
    if not texts:
        return facts
    from etcdward.adapters import pki

    bundles = {path: pki.read_certificates(text) for path, text in texts.items() if path.endswith(".crt")}
    cas = frozenset(ca for bundle in bundles.values() for ca in bundle)
    authority = facts.record.charter.authority if facts.record else None
    cas |= {authority.signer} if authority else set()
    leaves: dict[str, Leaf] = {}
    for role in ("server", "peer", "admin"):
        if leaf := pki.read_leaf(texts.get(layout.leaf(role), ""), cas):
            leaves[role] = leaf
    return msgspec.structs.replace(facts, leaves=leaves, bundles=bundles)
