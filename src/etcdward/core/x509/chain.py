"""Whether etcd accepts a chain of certificates, and if not, why.

The rules are those of Go's crypto/x509 and crypto/tls, as of Go 1.26. The library's verifier follows the web's rules
instead, and gives no cause that a user could act on. Policy constraints are not judged.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, pairwise
from typing import Literal, NamedTuple

from cryptography.x509 import Version

from etcdward.core.times import timestamp
from etcdward.core.x509.link import Link, signed
from etcdward.core.x509.name_constraints import forbidden_name

# From the leaf to a certificate of the CA file. Whoever signed that last one, and how, is never looked at.
Chain = tuple[Link, ...]
Use = Literal["serverAuth", "clientAuth"]

_USES: dict[Use, str] = {"serverAuth": "1.3.6.1.5.5.7.3.1", "clientAuth": "1.3.6.1.5.5.7.3.2"}
_ANY_USE = "2.5.29.37.0"
_WHY_NEEDED: dict[Use, str] = {
    "serverAuth": "a member accepts connections with it",
    "clientAuth": "members, their JSON gateways and the admin dial out",
}
# Go gives up after as many.
_MOST_SIGNATURE_CHECKS = 100
_OTHER_CA = "Have it issued by another CA, or have that one reissued."


class Fault(NamedTuple):
    cause: str
    remedy: str

    def of_file(self, path: str) -> "Fault":
        return Fault(f"{path} {self.cause}", self.remedy)


class Verdict(NamedTuple):
    faults: tuple[Fault, ...]
    # The fingerprints of the CAs of which each alone is enough, for every use and by every clock.
    accepted_by: frozenset[str]


def judge(links: Sequence[Link], roots: Sequence[Link], uses: Sequence[Use], clocks: Mapping[str, float]) -> Verdict:
    """Each handshake needs one sound chain. Where one has none, the faults are those of its best."""
    chains = find_chains(links, roots)
    if not chains:
        return Verdict((_why_no_chain(links, roots),), frozenset())
    faults: list[Fault] = []
    accepted_by = frozenset(chain[-1].summary.fingerprint for chain in chains)
    for use in uses:
        lasting = {chain: [*lasting_faults(chain), *_use_faults(chain, use)] for chain in chains}
        for own_clock in [{host: now} for host, now in clocks.items()] or [{}]:
            found = {chain: [*lasting[chain], *_time_faults(chain, own_clock)] for chain in chains}
            accepted_by &= {chain[-1].summary.fingerprint for chain in chains if not found[chain]}
            best = min(chains, key=lambda chain: len(found[chain]))
            # Told once for all hosts whose clocks agree.
            faults += [*lasting[best], *_time_faults(best, clocks)] if found[best] else []
    return Verdict(tuple(dict.fromkeys(faults)), accepted_by)


def find_chains(links: Sequence[Link], roots: Sequence[Link]) -> list[Chain]:
    """Every run of true signatures from the first of `links`, through any of the others, to one of `roots`."""
    trusted_itself = any(root.summary == links[0].summary for root in roots)
    found: list[Chain] = [(links[0],)] if trusted_itself else []
    return found + [chain for chain, ends in _walk(links, roots) if ends]


def _walk(links: Sequence[Link], roots: Sequence[Link]) -> Iterator[tuple[Chain, bool]]:
    """Each chain that grows from the leaf, and whether it has reached a root."""
    candidates = dict.fromkeys([*((root, True) for root in roots), *((link, False) for link in links[1:])])

    def attempts(chain: Chain) -> Iterator[tuple[Chain, bool] | None]:
        for issuer, is_root in candidates:
            if issuer.subject != chain[-1].issuer:
                continue
            follows = not any(_same_holder(issuer, link) for link in chain) and signed(chain[-1], issuer)
            yield ((*chain, issuer), is_root) if follows else None
            if follows and not is_root:
                yield from attempts((*chain, issuer))

    return filter(None, islice(attempts((links[0],)), _MOST_SIGNATURE_CHECKS))


def _same_holder(one: Link, other: Link) -> bool:
    return (one.subject, one.key_info, one.names) == (other.subject, other.key_info, other.names)


def _why_no_chain(links: Sequence[Link], roots: Sequence[Link]) -> Fault:
    last = max((chain for chain, _ in _walk(links, roots)), key=len, default=links[:1])[-1]
    who = "it" if last is links[0] else f"its issuer {last.title}"
    cause, remedy = "is not signed by the CA in the spec", "Add its CA to that file, or its intermediates to this one."
    if signed(last, last):
        return Fault(f"{cause}: {who} is self-signed, and is not in the CA file", remedy)
    if any(link.subject == last.issuer for link in (*roots, *links[1:])):
        return Fault(f"{cause}: {who} was issued by {last.issuer_title}, but not with the key of that name", remedy)
    return Fault(f"{cause}: {who} was issued by {last.issuer_title}, which is in neither file", remedy)


def handshake_faults(links: Sequence[Link]) -> Iterator[Fault]:
    """What no CA could make up for."""
    remedy = "Have it reissued for a P-256 key, or an RSA key of 2048 to 8192 bits."
    for link in links:
        if fault := link.sending_fault() or (link is links[0] and link.key_fault(in_handshake=True)):
            yield Fault(f"holds the certificate {link.title}, which {fault}, and etcd cannot use that", remedy)


def lasting_faults(chain: Chain) -> Iterator[Fault]:
    """Those that depend on neither the time nor the use."""
    for link in chain:
        for oid in link.unknown_critical_extensions():
            cause = f"has a critical extension, {oid}, that etcd does not understand"
            yield _fault(chain, link, cause, "Have that certificate reissued with the extension not marked critical.")
    for below, (link, issuer) in enumerate(pairwise(chain)):
        if fault := issuer.key_fault(in_handshake=False):
            yield _fault(chain, issuer, f"{fault}, and etcd cannot use that", _OTHER_CA)
        elif method := link.refused_signature():
            remedy = "Have that certificate signed again with SHA-256, or add it to the CA file to trust it directly."
            yield _fault(chain, link, f"is signed with {method}, and etcd refuses that", remedy)
        # Version 1 has no way to say that it is a CA, so being in the CA file stands for that.
        if not issuer.is_ca and not (issuer is chain[-1] and issuer.parsed.version == Version.v1):
            yield _fault(chain, issuer, "is not marked as a CA in its basic constraints", _OTHER_CA)
        if not issuer.may_sign:
            yield _fault(chain, issuer, "lacks the keyCertSign usage", _OTHER_CA)
        if issuer.path_length is not None and below > issuer.path_length:
            cause = f"has a path length of {issuer.path_length}, and the chain below it needs {below}"
            yield _fault(chain, issuer, cause, _OTHER_CA)
        if name := forbidden_name(issuer, chain[: below + 1]):
            remedy = "Reissue it without that name, or have it issued by another CA."
            yield _fault(chain, issuer, f"has name constraints that do not allow {name}", remedy)


def _use_faults(chain: Chain, use: Use) -> Iterator[Fault]:
    for link in chain:
        if not allows(link, use):
            step = "Reissue it with that usage" if link is chain[0] else "Have it issued by a CA that allows that usage"
            yield _fault(chain, link, f"lacks the {use} usage", f"{step}: {_WHY_NEEDED[use]}.")


def _time_faults(chain: Chain, clocks: Mapping[str, float]) -> Iterator[Fault]:
    for link in chain:
        start, end = link.summary.not_before, link.summary.not_after
        if late := [host for host, now in clocks.items() if now > end]:
            step = "Renew it" if link is chain[0] else "Renew that CA, or use a current one"
            cause = f"has expired by {_clocks_of(late)}: it ended at {timestamp(end)}"
            yield _fault(chain, link, cause, f"{step}; if that time is still to come, correct the clock.")
        if early := [host for host, now in clocks.items() if now < start]:
            cause = f"is not valid yet by {_clocks_of(early)}: it begins at {timestamp(start)}"
            yield _fault(chain, link, cause, "Wait until then; if that time has passed, correct the clock.")


def _clocks_of(hosts: list[str]) -> str:
    return f"the clocks of {', '.join(hosts[:-1])} and {hosts[-1]}" if hosts[1:] else f"the clock of {hosts[0]}"


def _fault(chain: Chain, link: Link, cause: str, remedy: str) -> Fault:
    kind = "CA" if link is chain[-1] else "intermediate"
    return Fault(cause if link is chain[0] else f"depends on the {kind} {link.title}, which {cause}", remedy)


def allows(link: Link, use: Use) -> bool:
    return not link.uses or not link.uses.isdisjoint((_USES[use], _ANY_USE))
