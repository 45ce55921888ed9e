"""Names, addresses and paths: each is checked and brought to one spelling."""

import ipaddress
import os
import re

from etcdward.spec.file.findings import Findings, child, quoted
from etcdward.spec.model import LOCAL

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_LABEL = r"[a-z0-9_](?:[a-z0-9_-]{0,61}[a-z0-9_])?"


def safe_name(text: str, key: str, found: Findings, longest: int = 63) -> str:
    """A name that needs no quoting in --initial-cluster, a unit's name or a file's name."""
    if len(text) > longest or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", text):
        suggestion = f'Use 1 to {longest} ASCII letters, digits, "-", "_" and ".", starting with a letter or digit.'
        found.mistake(key, f"{quoted(text)} is not a usable name", suggestion)
    return text


def system_user(text: str, key: str, found: Findings) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9._-]{0,31}", text):
        suggestion = 'Use up to 32 ASCII letters, digits, "-", "_" and ".", starting with a letter.'
        found.mistake(key, f"{quoted(text)} is not a usable user name", suggestion)
    return text


def login(text: str, key: str, found: Findings) -> str:
    if not re.fullmatch(r"\w[\w.@\\-]*", text, re.ASCII):
        found.mistake(key, "does not give a usable login name", 'Give an ASCII name such as "admin", and no password.')
    return text


def _ip(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        ip = ipaddress.ip_address(text[1:-1] if text.startswith("[") and text.endswith("]") else text)
    except ValueError:
        return None
    return getattr(ip, "ipv4_mapped", None) or ip


def is_loopback(address: str) -> bool:
    ip = _ip(address)
    return ip.is_loopback if ip else address == "localhost" or address.endswith(".localhost")


def host_name(text: str, key: str, found: Findings) -> str:
    """An IP address in its short form, or a DNS name in lower case."""
    ip, name = _ip(text), text.lower().removesuffix(".")
    if ip and "%" not in text:
        return str(ip)
    # A last label that is a number makes a mistyped IP address, which resolvers read in surprising ways.
    if len(name) <= 253 and re.fullmatch(rf"(?:{_LABEL}\.)*(?!(?:[0-9]+|0x[0-9a-f]+)$){_LABEL}", name):
        return name
    if "://" in text:
        found.mistake(key, "is a URL", "Give the host alone; `client_port`, `peer_port` and [tls] make the URLs.")
    elif "@" in text:
        found.mistake(key, "holds a login", 'Give the host alone, and put "user@host" in `ssh`.')
    elif re.fullmatch(r"(\[.*\]|[^:]*):[0-9]+", text):
        found.mistake(key, f"{quoted(text)} has a port", "Give the host alone, and use `client_port` and `peer_port`.")
    elif re.search(r"/[0-9]+$", text):
        found.mistake(key, f"{quoted(text)} has a prefix length", 'Leave out the "/" and what follows it.')
    elif ip:
        found.mistake(key, f"{quoted(text)} has a zone", "Use an address that is the same from every host.")
    else:
        suggestion = 'Write it like "10.0.0.1" (no leading zeros), "fd00::1" or "etcd-a.example.com".'
        found.mistake(key, f"{quoted(text)} is not an IP address or a DNS name", suggestion)
    return text


def address(text: str, key: str, found: Findings) -> str:
    ip = _ip(text)
    if text == "*" or (ip and ip.is_unspecified):
        suggestion = 'Give the address at which others reach the member; `listen = "0.0.0.0"` binds every interface.'
        found.mistake(key, f"{quoted(text)} is a wildcard, which nobody can connect to", suggestion)
    elif ip and (ip.is_multicast or str(ip) == "255.255.255.255"):
        found.mistake(key, f"{quoted(text)} is not the address of one host", "Give the host's own address.")
    return host_name(text, key, found)


def listen_address(text: str, key: str, found: Findings) -> str:
    text = host_name(text, key, found)
    if _ip(text) is None:
        found.mistake(key, f"{quoted(text)} is not an IP address", 'etcd binds only IP addresses, such as "0.0.0.0".')
    return text


def certificate_name(text: str, key: str, found: Findings) -> str:
    return "*." + host_name(text[2:], key, found) if text.startswith("*.") else host_name(text, key, found)


def ssh_destination(text: str, key: str, found: Findings) -> str:
    if text.lower() == LOCAL:
        return LOCAL
    user, at, host = text.rpartition("@")
    ip = _ip(host)
    if text.startswith("-"):
        found.mistake(key, "starts with a dash", "Put options in an OpenSSH file, and name that in `ssh.config`.")
    elif not ip and not re.fullmatch(r"\w[\w.+-]*", host, re.ASCII):
        suggestion = "Ports and options go in an OpenSSH file: your own, or one named in `ssh.config`."
        found.mistake(key, 'is not "host", "user@host" or "local"', suggestion)
    elif at:
        login(user, key, found)
    return f"{user}{at}{ip or host}"


def path(text: str, key: str, found: Findings, base: str | None) -> str:
    """An absolute, normal path. `base` is the spec's folder, or None for a path on another host."""
    if not text:
        found.mistake(key, "is empty", "Give a path, or remove the key.")
    elif base is None and not text.startswith("/"):
        found.mistake(key, f"{quoted(text)} is on another host, so it must be absolute", 'Start it with "/".')
    elif base is not None:
        text = os.path.expanduser(text)
        if text.startswith("~"):
            found.mistake(key, f"{quoted(text)} starts at the home of an unknown user", "Give the full path.")
        text = os.path.join(base, text)
        if not text.isprintable():
            found.mistake(key, f"{quoted(text)} holds a control character", "Use a folder with a plain name.")
    # normpath keeps two leading slashes.
    return os.path.normpath("/" + text.lstrip("/"))


def seconds(text: str, key: str, found: Findings, *, or_zero: bool = False) -> int:
    plain, total = text.lower().replace(" ", ""), None
    if re.fullmatch(r"([0-9]{1,6}[smhd]){1,4}|0", plain):
        total = sum(int(count) * _SECONDS[unit] for count, unit in re.findall(r"([0-9]+)([smhd])", plain))
    if total is None or not (total or or_zero):
        message = f"{quoted(text)} is not a length of time{'' if or_zero else ' above zero'}"
        found.mistake(key, message, 'Write it like "30m", "1h", "1h30m" or "1d".')
    return total or 0


def holds(folder: str, inner: str) -> bool:
    return inner == folder or inner.startswith(folder.rstrip("/") + "/")


def environment(given: dict[str, str], key: str, found: Findings) -> tuple[tuple[str, str], ...]:
    for name in given:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            found.mistake(child(key, name), "is not the name of a variable", 'Use letters, digits and "_".')
    return tuple(sorted(given.items()))
