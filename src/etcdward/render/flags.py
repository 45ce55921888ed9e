"""The command line of a member."""

from functools import lru_cache
from ipaddress import ip_address

from msgspec import Struct
from msgspec.structs import replace

from etcdward.model.certificate import PEER_NAME
from etcdward.model.flags import owned_flag_advice
from etcdward.model.layout import layout_of
from etcdward.model.record import Launch
from etcdward.model.spec import ClientAuth, Member
from etcdward.model.steps import Bootstrap
from etcdward.model.version_flags import merge_flags
from etcdward.protocol.facts import Flags, Platform
from etcdward.protocol.version import Version

LOOPBACK = "127.0.0.1"
_DEFAULT_QUOTA = 2 << 30
_OUR_PEERS = f"--peer-cert-allowed-cn={PEER_NAME}"


class Posture(Struct, frozen=True):
    """How far the cluster has come toward the spec's TLS settings. The bundles are file names."""

    client_bundle: str | None = None
    peer_bundle: str | None = None
    peer_scheme: str = "http"
    restrict_peers: bool = False
    client_auth: ClientAuth = "login"


@lru_cache(maxsize=256)
def launch_of(member: Member, version: Version, arch: str, platform: Platform, own_ip: str, posture: Posture) -> Launch:
    """`own_ip` is the member's address as an IP: etcd does not listen on names."""
    listen = member.listen or own_ip
    bound = member.client_listen or (listen,)
    client_ips = [ip for ip in bound if ip_address(ip).is_unspecified][:1] or list(dict.fromkeys([*bound, LOOPBACK]))
    client_ports = [("https" if posture.client_bundle else "http", member.client_port)]
    if posture.client_bundle and member.plaintext_port:
        client_ports.append(("http", member.plaintext_port))
    flags = {
        "name": member.name,
        "data-dir": member.data_dir,
        "listen-client-urls": ",".join(member.url(*port, ip) for port in client_ports for ip in client_ips),
        "advertise-client-urls": ",".join(member.url(*port, member.client_address) for port in client_ports),
        "listen-peer-urls": member.url(posture.peer_scheme, member.peer_port, listen),
        "listen-metrics-urls": member.url("http", member.metrics_port, LOOPBACK),
        "initial-advertise-peer-urls": member.url(posture.peer_scheme, member.peer_port),
        # With no --initial-cluster beside it, etcd itself refuses to start without data.
        "initial-cluster-state": "existing",
        "enable-grpc-gateway": "true",
        **_tls_flags(member, posture),
        **merge_flags(version, member.flags),
    }
    return Launch(member, version, arch, tuple(f"--{name}={value}" for name, value in flags.items()), platform)


def _tls_flags(member: Member, posture: Posture) -> dict[str, str]:
    if not posture.client_bundle:
        return {}
    layout = layout_of(member)
    flags = {
        "cert-file": layout.leaf("server"),
        "key-file": layout.leaf("server"),
        "trusted-ca-file": f"{layout.pki_dir}/{posture.client_bundle}",
        "client-cert-auth": "true",
        "peer-cert-file": layout.leaf("peer"),
        "peer-key-file": layout.leaf("peer"),
        "peer-trusted-ca-file": f"{layout.pki_dir}/{posture.peer_bundle}",
        "peer-client-cert-auth": "true",
    }
    # A trusted CA alone makes etcd demand a certificate; the other flag makes its name the client's user.
    if posture.client_auth != "login":
        del flags["client-cert-auth"]
    if posture.client_auth == "none":
        del flags["trusted-ca-file"]
    return {**flags, "peer-cert-allowed-cn": PEER_NAME} if posture.restrict_peers else flags


def _name_of(arg: str) -> str:
    return arg.lstrip("-").partition("=")[0]


def _is_tuning(arg: str) -> bool:
    """It says nothing of the member's place, addresses or certificates."""
    return owned_flag_advice(_name_of(arg), auto_tls=True) is None


@lru_cache(maxsize=256)
def _settings(launch: Launch) -> object:
    return launch.version, launch.member.image, launch.member.supervisor, frozenset(filter(_is_tuning, launch.args))


def same_settings(one: Launch, other: Launch) -> bool:
    """A member's settings are its program, its supervisor and its tuning flags."""
    return one is other or _settings(one) == _settings(other)


def with_settings(launch: Launch, source: Launch) -> Launch:
    """As `launch` in all else. The flags come in the order that `launch_of` gives them."""
    taken = source.member
    member = replace(launch.member, flags=taken.flags, image=taken.image, supervisor=taken.supervisor)
    kept = [arg for arg in launch.args if not _is_tuning(arg)]
    given = [arg for arg in kept if _name_of(arg) in dict(launch.member.flags)]
    args = (
        *(arg for arg in kept if arg not in given),
        *sorted([*given, *filter(_is_tuning, source.args)], key=_name_of),
    )
    return replace(launch, member=member, version=source.version, args=args)


def with_tuning(launch: Launch, flags: Flags) -> Launch:
    """With these in place of the member's own flags."""
    args = tuple(f"--{name}={value}" for name, value in merge_flags(launch.version, flags).items())
    return with_settings(launch, replace(launch, member=replace(launch.member, flags=flags), args=args))


def with_trust(launch: Launch, posture: Posture) -> Launch:
    """As it is, but for the CAs that it trusts and the peers that it lets in."""
    pki_dir = layout_of(launch.member).pki_dir
    bundles = {"trusted-ca-file": posture.client_bundle, "peer-trusted-ca-file": posture.peer_bundle}
    args = []
    for arg in (arg for arg in launch.args if arg != _OUR_PEERS):
        name = _name_of(arg)
        args.append(f"--{name}={pki_dir}/{bundles[name]}" if bundles.get(name) else arg)
        args += [_OUR_PEERS] if name == "peer-client-cert-auth" and posture.restrict_peers else []
    return replace(launch, args=tuple(args))


def quota_of(launch: Launch) -> float:
    text = launch.flag("quota-backend-bytes") or "0"
    return (int(text) or _DEFAULT_QUOTA) if text.isdigit() else float("inf")


def bootstrap_args(bootstrap: Bootstrap) -> list[str]:
    args = ["--initial-cluster=" + ",".join(f"{name}={url}" for name, url in bootstrap.peers)]
    if bootstrap.token:
        args += ["--initial-cluster-state=new", f"--initial-cluster-token={bootstrap.token}"]
    return args
