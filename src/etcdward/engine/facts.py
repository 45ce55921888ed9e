"""Turning an agent's report into facts."""

from functools import lru_cache
from typing import Any

import msgspec

from etcdward.model.certificate import Leaf
from etcdward.model.errors import FailedError, RefusedError
from etcdward.model.layout import layout_of
from etcdward.model.observation import INCUMBENT_BUNDLE, Facts
from etcdward.model.record import RECORD_FORMAT, Record
from etcdward.model.spec import Member


class _Format(msgspec.Struct):
    format: int


def read_facts(member: Member, report: dict[str, Any]) -> Facts:
    try:
        facts = msgspec.convert({**report, "record": None}, Facts)
    except msgspec.ValidationError as error:
        remedy = "Report this as a bug in etcdward."
        raise FailedError(
            "the agent's report makes no sense", remedy, host=member.name, evidence=[str(error)]
        ) from None
    record = None if report.get("record") is None else read_record(member, report["record"])
    return _with_certificates(member, msgspec.structs.replace(facts, record=record))


@lru_cache(maxsize=64)
def read_record(member: Member, text: str) -> Record:
    path = layout_of(member).record
    try:
        if msgspec.json.decode(text, type=_Format).format > RECORD_FORMAT:
            raise RefusedError(f"{path} was written by a newer etcdward", "Upgrade etcdward.", host=member.name)
        return msgspec.json.decode(text, type=Record)
    except (msgspec.DecodeError, RecursionError) as error:
        remedy = "If another member's host has its record, move this file away and apply: it is rebuilt from theirs."
        raise RefusedError(f"{path} is damaged", remedy, host=member.name, evidence=[str(error)]) from None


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
