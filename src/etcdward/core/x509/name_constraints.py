"""The names that a CA may vouch for. Go checks every alternative name below it, not only the one dialled."""

from collections.abc import Sequence
from ipaddress import ip_address
from urllib.parse import urlsplit

from etcdward.core.x509.link import DNS, EMAIL, IP, URI, Link, name_text
from etcdward.core.x509.pem import Element


def forbidden_name(ca: Link, below: Sequence[Link]) -> str | None:
    if not ca.permitted and not ca.excluded:
        return None
    return next((name_text(name) for link in below for name in link.names if not _allows(ca, name)), None)


def _allows(ca: Link, name: Element) -> bool:
    """A kind of name for which nothing is listed as permitted is not limited."""
    if name.tag != IP and not _is_comparable(name):
        return False
    permitted, excluded = ([base for base in bases if base.tag == name.tag] for bases in (ca.permitted, ca.excluded))
    if any(_within(name, base) or _wildcard_reaches(name, base) for base in excluded):
        return False
    return not permitted or any(_within(name, base) for base in permitted)


def _within(name: Element, base: Element) -> bool:
    if name.tag == IP:
        size = len(name.content)
        network, mask = int.from_bytes(base.content[:size]), int.from_bytes(base.content[size:])
        return len(base.content) == 2 * size and int.from_bytes(name.content) & mask == network & mask
    domain, limit = _domain(name), name_text(base).lower()
    if name.tag == EMAIL and "@" in limit:
        return name_text(name).rpartition("@")[0] == name_text(base).rpartition("@")[0] and domain == _domain(base)
    return not limit or domain == limit or domain.endswith(limit if limit.startswith(".") else f".{limit}")


def _wildcard_reaches(name: Element, base: Element) -> bool:
    return name.tag == DNS and _domain(name) == f"*.{_domain(base).partition('.')[2]}"


def _domain(name: Element) -> str:
    text = name_text(name).lower()
    try:
        return (urlsplit(text).hostname or "") if name.tag == URI else text.rpartition("@")[2]
    except ValueError:
        return ""


def _is_comparable(name: Element) -> bool:
    """Under any constraint at all, Go refuses a name in which it finds no well-formed domain."""
    domain = _domain(name)
    if name.tag == URI and _is_address(domain):
        return False
    return all(domain.split(".")) and (name.tag != EMAIL or b"@" in name.content)


def _is_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True
