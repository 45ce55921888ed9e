"""The certificates that clients were given, and shutting one of them out."""

import re
from collections.abc import Iterator

from etcdward.core.cluster.observed import Observed
from etcdward.core.cluster.records import wanted_cluster_record, wanted_record
from etcdward.core.cluster.situation import Situation
from etcdward.core.outcomes import Blocked, Do, Outcome
from etcdward.core.service.flags import CRL_FLAGS
from etcdward.core.service.host import revocation_name
from etcdward.core.steps import WriteFiles
from etcdward.core.times import span, timestamp
from etcdward.features.tls.steps import RevokeCertificates
from etcdward.protocol.certificates import Issued, still_listed
from etcdward.protocol.site import CA_FILE, DER, Entry
from etcdward.spec.layout import layout_of

_NOTICE_SECONDS = 21 * 86400


def issued(s: Observed) -> tuple[Issued, ...]:
    return still_listed(
        (each for key, facts in s.facts.items() if s.is_ours(key) for each in facts.issued), s.hosts_time
    )


def revoked(s: Situation) -> tuple[str, ...]:
    return s.trust.authority.revoked if s.trust.authority else ()


def expiry_warnings(s: Situation) -> Iterator[str]:
    """Of each client's newest certificate."""
    for each in {each.name: each for each in issued(s) if each.role == "issued"}.values():
        left = each.not_after - s.hosts_time
        if left < _NOTICE_SECONDS and each.serial not in revoked(s):
            when = f"expires in {span(left)}" if left > 0 else f"expired at {timestamp(each.not_after)}"
            yield f"The certificate of the client {each.name} {when}. Give it a new one with `etcdward cert issue`."


def revoke(s: Situation) -> Outcome | None:
    asked, authority = s.request.revoke or "", s.trust.authority
    if authority is None:
        return Blocked("the cluster has no CA yet", "Run `etcdward apply` first.")
    if not all(config.flag("trusted-ca-file") for key in s.facts if (config := s.current(key))):
        reason = 'with tls.client_auth = "none", clients show no certificate, so none can be shut out'
        return Blocked(reason, "Change the client's password, or require certificates and apply.")
    named = [each.serial for each in issued(s) if each.name == asked]
    number = _as_serial(asked)
    if not named and not re.fullmatch("[0-9a-f]{16,40}", number):
        remedy = (
            "Give a name from `etcdward cert list`, or the number that `openssl x509 -noout -serial -in FILE` prints."
        )
        return Blocked(f"no certificate is known to have been issued to {asked}", remedy)
    new = tuple(serial for serial in named or [number] if serial not in authority.revoked)
    key = s.present[0][0].name
    step = RevokeCertificates(key, wanted_record(s, key, wanted_cluster_record(s)), authority, new, asked)
    return Do((step,)) if new else None


def warnings(s: Situation) -> Iterator[str]:
    asked, backup = s.request.revoke, s.spec.backup
    if asked and not any(each.name == asked or each.serial == _as_serial(asked) for each in issued(s)):
        yield f"No listed certificate has the serial number {asked}. If it is mistyped, nobody is shut out."
    if asked and any(config.member.plaintext_port for key in s.facts if (config := s.current(key))):
        yield "The plaintext_port checks no certificate, so the client can still connect there."
    if asked and backup.passphrase and not backup.enabled:
        yield "Run `etcdward backup now` afterwards, so that the copy of the CA at the destination lists it as revoked."
    authority = s.trust.authority
    if (
        authority
        and authority.revoked
        and s.spec.tls.mode == "external"
        and authority.signer in s.trust.wanted["client"]
    ):
        yield "The certificates that were revoked work again, for as long as tls.ca lists etcdward's CA."


def _as_serial(text: str) -> str:
    return text.strip().lower().removeprefix("serial=").replace(":", "").lstrip("0")


def flags_are_free(s: Situation) -> Blocked | None:
    for member in s.spec.members if revoked(s) or s.request.revoke else ():
        for flag in (flag for flag in CRL_FLAGS if flag in dict(member.flags)):
            reason = f"the spec sets the flag {flag}, which etcdward needs for the certificates that it revokes"
            return Blocked(
                reason,
                "Remove it from the spec and apply. That lets in those on its list, so revoke each by serial number.",
                member.name,
            )
    return None


def unmet_lists(s: Situation, key: str) -> tuple[Entry, ...]:
    """Earlier lists get the same content, so that new connections are refused before any member has restarted."""
    authority, layout = s.trust.authority, layout_of(s.hosts[key].member)
    if not (authority and authority.revoked):
        return ()
    earlier = (
        path for path in s.facts[key].files if path.endswith(DER) and re.fullmatch(CA_FILE, path.rpartition("/")[2])
    )
    paths = dict.fromkeys([f"{layout.pki_dir}/{revocation_name(authority)}", *earlier])
    return s.unmet(
        key, tuple(Entry(path, "file", 0o644, layout.root, layout.root, authority.revocation_list) for path in paths)
    )


def keep_lists(s: Situation) -> Outcome | None:
    hosts = (member.name for member, _ in s.present if s.record(member.name))
    steps = tuple(WriteFiles(key, unmet) for key in hosts if (unmet := unmet_lists(s, key)))
    return Do(steps) if steps else None


def lets_revoked_in(s: Situation, key: str) -> bool:
    running = s.running(key)
    return bool(revoked(s) and running and (running != s.trust.enforcing(running) or unmet_lists(s, key)))
