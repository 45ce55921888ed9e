"""Describing a running member in the spec's terms, and saying what those cannot hold."""

import re
from collections.abc import Iterator, Mapping, Sequence
from ipaddress import ip_address
from itertools import count
from typing import Any, NamedTuple

from etcdward.protocol.adopt import Survey
from etcdward.protocol.version import Version
from etcdward.spec.owned_flags import owned_flag_advice
from etcdward.spec.version_flags import flag_problems

# Other keys of the spec stand for these, or they mean nothing once a member has data.
_CARRIED = re.compile(
    r"name|data-dir|wal-dir|config-file|(initial-|discovery).*|(listen|advertise)-\w+-urls|enable-grpc-gateway"
    r"|(peer-)?((client-)?(cert|key)-file|trusted-ca-file|client-cert-auth|auto-tls)|force-new-cluster"
)
_SPEC_DECIDES = "initial-election-tick-advance"
_HARMLESS = {"proxy": "off", "strict-reconfig-check": "true", "unsafe-no-fsync": "false"}
_SECRET = re.compile(r"password|secret")
_LOOPBACK = frozenset({"localhost", "127.0.0.1", "::1"})
_DEFAULTS = {"client_port": 2379, "peer_port": 2380, "metrics_port": 2381, "user": "etcd", "service": "etcd"}


class Url(NamedTuple):
    scheme: str
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.scheme}://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"


class Described(NamedTuple):
    name: str
    table: dict[str, Any]
    flags: dict[str, str]
    left_out: list[str]


def urls(text: str | None) -> list[Url]:
    found = (re.fullmatch(r"(https?)://\[?(.+?)\]?:(\d+)/?", url.strip().lower()) for url in (text or "").split(","))
    return [Url(match[1], match[2], int(match[3])) for match in found if match]


def peer_url_of(survey: Survey) -> str:
    """The cluster's word: the member's own flag counts only at its first start."""
    health = survey.health
    own = (live.peer_url for live in health.members or () if live.id == health.member_id) if health else ()
    return next(iter(own), survey.settings.get("initial-advertise-peer-urls", ""))


def uses_tls(survey: Survey) -> bool:
    return "https:" in survey.settings["listen-client-urls"] + survey.settings["listen-peer-urls"]


def describe_members(surveys: Sequence[Survey], version: Version, auto_tls: bool) -> list[Described]:
    members: list[Described] = []
    for survey in surveys:
        neighbours = [member for member, other in zip(members, surveys, strict=False) if other.ssh == survey.ssh]
        name = _unique(
            re.sub(r"[^A-Za-z0-9._-]+", "-", survey.settings["name"]).strip("-._")[:60] or "member",
            [m.name for m in members],
        )
        left_out = list(survey.ignored)
        table = _addresses(survey, neighbours, left_out) | _place(survey, name, neighbours, version, left_out)
        table = {key: value for key, value in table.items() if value is not None and value != _DEFAULTS.get(key)}
        members.append(Described(name, table, dict(_flags(survey, version, auto_tls, left_out)), left_out))
    return members


def _unique(name: str, taken: Sequence[str]) -> str:
    lowered = {other.lower() for other in taken} | {"throwaway"}
    return next(new for new in (f"{name}-{n}" if n > 1 else name for n in count(1)) if new.lower() not in lowered)


def _ips(listeners: Sequence[Url]) -> list[str]:
    return list(dict.fromkeys("127.0.0.1" if url.host == "localhost" else url.host for url in listeners))


def _is_ip(host: str) -> bool:
    try:
        return bool(ip_address(host))
    except ValueError:
        return False


def _client_address(told: Sequence[Url], peer: Url) -> str | None:
    """None where the peer address will do. Only one is advertised, so it must be one that other hosts can dial."""
    hosts = sorted((url.host for url in told if url.host not in ("0.0.0.0", "::")), key=_LOOPBACK.__contains__)
    return hosts[0] if hosts and hosts[0] != peer.host else None


def client_listeners(settings: Mapping[str, str]) -> list[Url]:
    """One URL for each client port that a spec can keep: the main one, then any plaintext one beside it."""
    clients = urls(settings.get("listen-client-urls"))
    told = [(url.scheme, url.port) for url in urls(settings.get("advertise-client-urls"))]
    # An advertised port may be a forwarder's, so it only says which of the member's own comes first.
    clients.sort(key=lambda url: [*told, (url.scheme, url.port)].index((url.scheme, url.port)))
    secure = [url for url in clients if url.scheme == "https"][:1]
    # A plaintext port that only its own host could use must not be opened to the network.
    plain = [url for url in clients if url.scheme == "http" and not (secure and url.host in _LOOPBACK)][:1]
    return secure + plain


def address_faults(settings: Mapping[str, str], peer_url: str) -> Iterator[tuple[str, str]]:
    """Ways of listening that a spec cannot hold, and that the others would not survive. Each has its remedy."""
    heard = [url.port for url in urls(settings.get("listen-peer-urls"))]
    for url in (url for url in urls(peer_url)[:1] if url.port not in heard):
        remedy = "With the present tool, have it listen on the port in its peer URL; then adopt again."
        yield f"its peers dial port {url.port}, which it does not listen on", remedy
    clients = urls(settings.get("listen-client-urls"))
    networks = {
        frozenset(url.host for url in clients if (url.scheme, url.port) == (kept.scheme, kept.port)) - _LOOPBACK
        for kept in client_listeners(settings)
    }
    if len(networks) > 1:
        remedy = "With the present tool, put both on the same addresses or close the plaintext one; then adopt again."
        yield "its TLS and plaintext client ports are on different addresses", remedy


def faults(survey: Survey) -> list[tuple[str, str]]:
    seen_on_host = ((obstacle.message, obstacle.remedy) for obstacle in survey.obstacles)
    return [*seen_on_host, *address_faults(survey.settings, peer_url_of(survey))]


def _addresses(survey: Survey, neighbours: Sequence[Described], left_out: list[str]) -> dict[str, Any]:
    settings = survey.settings
    peer, *other_peers = urls(peer_url_of(survey))
    clients, told = urls(settings["listen-client-urls"]), urls(settings["advertise-client-urls"])
    listeners = client_listeners(settings)
    main, kept = [*listeners, peer][0], {(url.scheme, url.port) for url in listeners}
    client_address = _client_address([url for url in told if (url.scheme, url.port) in kept], peer)
    taken = {
        *survey.listening,
        *(m.table.get(key, _DEFAULTS.get(key)) for m in neighbours for key in ("client_port", "metrics_port")),
    }
    free = (port for port in count(2381) if port not in taken)
    metrics = urls(settings.get("listen-metrics-urls"))
    peer_ips = _ips(urls(settings["listen-peer-urls"]))
    listen = peer.host if peer.host in peer_ips else next((ip for ip in peer_ips if ip != "127.0.0.1"), peer_ips[0])
    client_ips = [ip for ip in _ips([url for url in clients if url.port == main.port]) if _is_ip(ip)]
    plaintext_port = next((url.port for url in listeners if url.scheme == "http" and uses_tls(survey)), None)
    table = {
        "address": peer.host,
        "ssh": None if survey.ssh == peer.host else survey.ssh,
        "listen": listen if listen != peer.host and _is_ip(listen) else None,
        "client_address": client_address,
        "client_listen": client_ips if client_ips and {*client_ips, "127.0.0.1"} != {listen, "127.0.0.1"} else None,
        "client_port": next(free) if plaintext_port and main.scheme == "http" else main.port,
        "plaintext_port": plaintext_port,
        "peer_port": peer.port,
        "metrics_port": metrics[0].port if metrics else next(free),
    }
    lost = [url for url in clients if (url.scheme, url.port) not in kept] + other_peers
    left_out += [f"it also uses {url}, which will close" for url in lost]
    still_told = {Url(scheme, client_address or peer.host, port) for scheme, port in kept}
    untold = (url for url in told if url not in (*still_told, *lost) and url.host not in (*_LOOPBACK, "0.0.0.0", "::"))
    left_out += [f"it will no longer advertise {url} to clients that ask for the members" for url in untold]
    sockets = re.findall(r"unixs?:[^,]+", settings["listen-client-urls"])
    left_out += [f"it also uses {url}, which will close" for url in sockets]
    if any(url.host not in ("localhost", "127.0.0.1") or url.scheme != "http" for url in metrics):
        left_out.append("its metrics port will be plaintext on loopback only; scrape /metrics on the client port")
    return table


def _place(
    survey: Survey, name: str, neighbours: Sequence[Described], version: Version, left_out: list[str]
) -> dict[str, Any]:
    definition, data_dir = survey.definition, survey.settings["data-dir"]
    # Under the same name, what depends on the service goes on finding it.
    before = definition.name.removesuffix(".service") if definition else "etcd"
    service = before if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,50}", before) else "etcd"
    service = _unique(service, [*survey.services, *(m.table.get("service", "etcd") for m in neighbours)])
    if service != before:
        left_out.append(f"its service, {before}, will be called {service}; change what depends on it")
    if survey.health and survey.health.learner:
        left_out.append("it is a learner, and `apply` makes every member of a spec a voter")
    left_out += survey.extras.lost
    if name != survey.settings["name"]:
        left_out.append(f"its name, {survey.settings['name']!r}, is not allowed in a spec")
    volumes = ((survey.mount, data_dir), (survey.wal_mount, survey.wal_dir))
    mounts = list(dict.fromkeys(mount for mount, folder in volumes if f"{folder}/".startswith(f"{mount}/")))
    return {
        "supervisor": definition.kind if definition else None,
        "service": service,
        "user": None if survey.user == "root" or survey.user.isdigit() else survey.user,
        "data_dir": None if data_dir == f"/var/lib/{service}" else data_dir,
        "wal_dir": survey.wal_dir,
        "require_mount": mounts if len(mounts) > 1 else next(iter(mounts), None),
        # The other tool's folders are left as they are, with their owners and modes.
        "config_dir": f"/etc/etcdward/{_unique(service, survey.in_etc_etcdward)}" if service in survey.in_etc else None,
        "install_dir": "/opt/etcdward" if survey.install_dir_used else None,
        "environment": survey.extras.environment or None,
        "pod": _pod(survey) or None,
        "image": survey.image and survey.image.partition("@")[0].replace(survey.version or str(version), "{version}"),
    }


def _pod(survey: Survey) -> dict[str, Any]:
    extras, told = survey.extras, survey.settings["advertise-client-urls"]
    table = {
        "labels": {name: value for name, value in extras.labels.items() if (name, value) != ("component", "etcd")},
        "annotations": {name: "{client_url}" if value == told else value for name, value in extras.annotations.items()},
        "mounts": list(extras.mounts),
    }
    return {key: value for key, value in table.items() if value}


def _flags(survey: Survey, version: Version, auto_tls: bool, left_out: list[str]) -> Iterator[tuple[str, str]]:
    flags = {name: survey.settings.get(name, value) for name, value in survey.given.items()}
    # etcdward's default would discard history that this cluster has always kept.
    flags.setdefault("auto-compaction-retention", "0")
    unknown = {
        problem.key.rpartition(".")[2]: problem.message for problem in flag_problems(version, tuple(flags.items()))
    }
    for name, value in sorted(flags.items()):
        if (_CARRIED.fullmatch(name) and name != _SPEC_DECIDES) or _HARMLESS.get(name) == value or not value:
            continue
        reason = unknown.get(name) or owned_flag_advice(name, auto_tls=auto_tls)
        if reason or _SECRET.search(name):
            left_out.append(f"the flag {name}: {reason or 'it may hold a secret'}")
        else:
            yield name, value


def shared(tables: Sequence[dict[str, Any]], but: Sequence[str] = ()) -> dict[str, Any]:
    """What every table has alike, and so need be said only once."""
    return {
        key: value for key, value in tables[0].items() if key not in but and all(t.get(key) == value for t in tables)
    }


def warnings(surveys: Sequence[Survey]) -> list[str]:
    found = [
        "The tool that set these hosts up must stop managing etcd before you apply: its next run would put its own "
        "service back, and may restart every member at once."
    ]
    if len(surveys) < 3:
        found.append("With fewer than three members, clients get no answer for the seconds that each restart takes.")
    if len({survey.health.version.line for survey in surveys if survey.health}) > 1:
        found.append(
            "The members run different lines of etcd, and the takeover brings them all to the newest. If the last one "
            "fails after that, its old service cannot run it again. It is safer to finish the upgrade first."
        )
    if any("/usr/local/bin/etcd" in survey.others_run for survey in surveys):
        found.append(
            "Another etcd on these hosts runs /usr/local/bin/etcd. The service called etcd makes that a link to its "
            "own release, so the other would follow its upgrades. Adopt the other too, or give it a copy of its own."
        )
    definitions = [survey.definition for survey in surveys if survey.definition]
    if any(definition.source.startswith(("/lib/", "/usr/lib/")) for definition in definitions):
        found.append(
            "A package installed this etcd. Hold it (on Debian, apt-mark hold etcd-server): its upgrade restarts the "
            "service and its removal stops it. Never purge it: that deletes /var/lib/etcd with the data."
        )
    if any("/kubernetes/pki/etcd/" in survey.settings.get("cert-file", "") for survey in surveys):
        found.append(
            "From now on, pass --etcd-upgrade=false to every `kubeadm upgrade`, or it puts its own manifest back. "
            "`kubeadm reset` may delete the data."
        )
    return found
