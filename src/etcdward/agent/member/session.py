"""A lasting gRPC connection to the member, logged in as an administrator."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from etcdward.agent.etcd import credentials, endpoints, etcdctl
from etcdward.agent.member import requests
from etcdward.agent.os import grpc
from etcdward.protocol.auth import NO_END, prefix_end
from etcdward.protocol.protobuf import field, protobuf_fields
from etcdward.protocol.site import Site


@contextlib.contextmanager
def opened(site: Site) -> Iterator[grpc.Channel]:
    process = requests.running_member(site)
    url, login = endpoints.local_url(process, "client"), etcdctl.environment(site, process).get("ETCDCTL_USER")
    with contextlib.closing(grpc.Channel(url, credentials.client_identity(site, process))) as channel:
        if login:
            name, _, password = login.encode().partition(b":")
            # There is no reply while auth is off.
            channel.token = protobuf_fields(
                channel.call("Auth/Authenticate", field(1, name) + field(2, password)) or b""
            ).get(2)
        yield channel


def ask(channel: grpc.Channel, method: str, message: bytes = b"") -> dict[int, Any]:
    if (reply := channel.call(method, message)) is None:
        raise ConnectionError(f"etcd turned down {method}")
    return protobuf_fields(reply)


def head(channel: grpc.Channel) -> tuple[str, int]:
    """The cluster's ID and revision, by a linearizable read: only a member that is in touch with a quorum answers."""
    header = protobuf_fields(ask(channel, "KV/Range", field(1, NO_END))[1])
    return f"{header[1]:x}", header[3]


def keys_under(prefix: bytes) -> bytes:
    """The first two fields of a request for a range, or for a watch."""
    return field(1, prefix or NO_END) + field(2, prefix_end(prefix))


def watch_request(prefix: bytes, revision: int) -> bytes:
    """In fragments, so that a reply is never much larger than the largest request."""
    return field(1, keys_under(prefix) + field(3, revision) + field(8, 1))
