"""The command line of a member."""

import re
from functools import lru_cache
from ipaddress import ip_address

from msgspec import Struct
from msgspec.structs import replace

from etcdward.core.certificate import PEER_NAME
from etcdward.core.record import RunConfig
from etcdward.protocol.certificates import LeafRole
from etcdward.protocol.facts import Platform, Process
from etcdward.protocol.limits import Flags
from etcdward.protocol.site import CA_FILE
from etcdward.protocol.version import Version
from etcdward.spec.layout import layout_of, leaf_files
from etcdward.spec.model import ClientAuth, Member
from etcdward.spec.owned_flags import owned_flag_advice
from etcdward.spec.version_flags import merge_flags

LOOPBACK = "127.0.0.1"
_DEFAULT_QUOTA = 2 << 30
_FLAG_PREFIX: dict[LeafRole, str] = {"server": "", "client": "client-", "peer": "peer-", "peer-client": "peer-client-"}
CRL_FLAGS = ("client-crl-file", "peer-crl-file")
_OUR_PEERS = f"--peer-cert-allowed-cn={PEER_NAME}"


class Bootstrap(Struct, frozen=True):
    """What a member without data needs to found a cluster or, with no token, to join one."""

    peers: tuple[tuple[str, str], ...]
    token: str | None = None


class TlsStage(Struct, frozen=True):
    """How far the cluster has come toward the spec's TLS settings. The bundles are file names."""

    client_bundle: str | None = None
    peer_bundle: str | None = None
    peer_scheme: str = "http"
    restrict_peers: bool = False
    client_auth: ClientAuth = "login"
    revocations: str | None = None


@lru_cache(maxsize=256)
def config_of(
    member: Member, version: Version, arch: str, platform: Platform, own_ip: str, stage: TlsStage
) -> RunConfig:
    """`own_ip` is the member's address as an IP: etcd does not listen on names."""
    listen = member.listen or own_ip
    bound = member.client_listen or (listen,)
    client_ips = [ip for ip in bound if ip_address(ip).is_unspecified][:1] or list(dict.fromkeys([*bound, LOOPBACK]))
    client_ports = [("https" if stage.client_bundle else "http", member.client_port)]
    if stage.client_bundle and member.plaintext_port:
        client_ports.append(("http", member.plaintext_port))
    flags = {
        "name": member.name,
        "data-dir": member.data_dir,
        "listen-client-urls": ",".join(member.url(*port, ip) for port in client_ports for ip in client_ips),
        "advertise-client-urls": ",".join(member.url(*port, member.client_address) for port in client_ports),
        "listen-peer-urls": member.url(stage.peer_scheme, member.peer_port, listen),
        "listen-metrics-urls": member.url("http", member.metrics_port, LOOPBACK),
        "initial-advertise-peer-urls": member.url(stage.peer_scheme, member.peer_port),
        # With no --initial-cluster beside it, etcd itself refuses to start without data.
        "initial-cluster-state": "existing",
        "enable-grpc-gateway": "true",
        **_tls_flags(member, stage),
        **merge_flags(version, member.flags),
    }
    return RunConfig(member, version, arch, tuple(f"--{name}={value}" for name, value in flags.items()), platform)


def _leaf_flags(member: Member, *roles: LeafRole) -> dict[str, str]:
    files = [each for role in roles if (each := leaf_files(member).get(role))]
    return {f"{_FLAG_PREFIX[each.role]}{part}-file": getattr(each, part) for each in files for part in ("cert", "key")}


def reads_files_of(process: Process, member: Member) -> bool:
    wanted = _leaf_flags(member, *_FLAG_PREFIX)
    names = (f"{prefix}{part}-file" for prefix in _FLAG_PREFIX.values() for part in ("cert", "key"))
    return all(process.flag(name) == wanted.get(name) for name in names)


def _tls_flags(member: Member, stage: TlsStage) -> dict[str, str]:
    if not stage.client_bundle:
        return {}
    layout = layout_of(member)
    flags = {
        **_leaf_flags(member, "server", "client"),
        "trusted-ca-file": f"{layout.pki_dir}/{stage.client_bundle}",
        "client-cert-auth": "true",
        **_leaf_flags(member, "peer", "peer-client"),
        "peer-trusted-ca-file": f"{layout.pki_dir}/{stage.peer_bundle}",
        "peer-client-cert-auth": "true",
    }
    # A trusted CA alone makes etcd demand a certificate; the other flag makes its name the client's user.
    if stage.client_auth != "login":
        del flags["client-cert-auth"]
    if stage.client_auth == "none":
        del flags["trusted-ca-file"]
    flags |= {"peer-cert-allowed-cn": PEER_NAME} if stage.restrict_peers else {}
    return flags | (dict.fromkeys(CRL_FLAGS, f"{layout.pki_dir}/{stage.revocations}") if stage.revocations else {})


def _name_of(arg: str) -> str:
    return arg.lstrip("-").partition("=")[0]


@lru_cache(maxsize=1024)
def _is_tuning(arg: str) -> bool:
    """It says nothing of the member's place, addresses or certificates."""
    return owned_flag_advice(_name_of(arg), auto_tls=True) is None and not _names_revocations(arg)


def _names_revocations(arg: str) -> bool:
    return _name_of(arg) in CRL_FLAGS and re.fullmatch(CA_FILE, arg.rpartition("/")[2]) is not None


@lru_cache(maxsize=256)
def _settings(config: RunConfig) -> object:
    member = config.member
    return (
        config.version,
        member.image,
        member.supervisor,
        member.environment,
        frozenset(filter(_is_tuning, config.args)),
    )


def same_settings(one: RunConfig, other: RunConfig) -> bool:
    """A member's settings are its program, its supervisor, its environment and its tuning flags."""
    return one is other or _settings(one) == _settings(other)


def with_settings(config: RunConfig, source: RunConfig) -> RunConfig:
    """As `config` in all else. The flags come in the order that `config_of` gives them."""
    taken = source.member
    member = replace(
        config.member, flags=taken.flags, image=taken.image, supervisor=taken.supervisor, environment=taken.environment
    )
    kept = [arg for arg in config.args if not _is_tuning(arg)]
    given = [arg for arg in kept if _name_of(arg) in dict(config.member.flags)]
    args = (
        *(arg for arg in kept if arg not in given),
        *sorted([*given, *filter(_is_tuning, source.args)], key=_name_of),
    )
    return replace(config, member=member, version=source.version, args=args)


def with_tuning(config: RunConfig, flags: Flags) -> RunConfig:
    """With these in place of the member's own flags."""
    args = tuple(f"--{name}={value}" for name, value in merge_flags(config.version, flags).items())
    return with_settings(config, replace(config, member=replace(config.member, flags=flags), args=args))


def with_raft_snapshots(config: RunConfig) -> RunConfig:
    return with_tuning(config, tuple(sorted({**dict(config.member.flags), "snapshot-count": "1"}.items())))


def with_trust(config: RunConfig, stage: TlsStage) -> RunConfig:
    """As it is, but for the CAs that it trusts and the peers that it lets in."""
    pki_dir = layout_of(config.member).pki_dir
    bundles = {"trusted-ca-file": stage.client_bundle, "peer-trusted-ca-file": stage.peer_bundle}
    args = []
    for arg in (arg for arg in config.args if arg != _OUR_PEERS):
        name = _name_of(arg)
        args.append(f"--{name}={pki_dir}/{bundles[name]}" if bundles.get(name) else arg)
        args += [_OUR_PEERS] if name == "peer-client-cert-auth" and stage.restrict_peers else []
    return with_revocations(replace(config, args=tuple(args)), stage.revocations)


def with_revocations(config: RunConfig, name: str | None) -> RunConfig:
    """The flags go where `config_of` puts them."""
    if name is None or not config.flag("peer-client-cert-auth"):
        return config
    args = [arg for arg in config.args if _name_of(arg) not in CRL_FLAGS]
    at = 1 + max(at for at, arg in enumerate(args) if arg == _OUR_PEERS or _name_of(arg) == "peer-client-cert-auth")
    ours = (f"--{flag}={layout_of(config.member).pki_dir}/{name}" for flag in CRL_FLAGS)
    return replace(config, args=(*args[:at], *ours, *args[at:]))


def quota_of(config: RunConfig) -> float:
    text = config.flag("quota-backend-bytes") or "0"
    return (int(text) or _DEFAULT_QUOTA) if text.isdigit() else float("inf")


def bootstrap_args(bootstrap: Bootstrap) -> list[str]:
    args = ["--initial-cluster=" + ",".join(f"{name}={url}" for name, url in bootstrap.peers)]
    if bootstrap.token:
        args += ["--initial-cluster-state=new", f"--initial-cluster-token={bootstrap.token}"]
    return args
