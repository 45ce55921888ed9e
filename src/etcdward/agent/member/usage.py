"""What fills the database. It is added up here, so that no value leaves the host."""

from __future__ import annotations

from etcdward.agent.member import transfer
from etcdward.protocol.protobuf import each_field, protobuf_fields
from etcdward.protocol.replay import KEY, VALUE
from etcdward.protocol.site import Site
from etcdward.protocol.usage import Branch, tree_of


def measure(site: Site, prefix: bytes, depth: int) -> list[Branch]:
    """One page of about 1 MiB is asked for at a time."""
    pairs = (
        protobuf_fields(pair)
        for page in transfer.pages(site, prefix)
        for number, pair in each_field(page)
        if number == 2
    )
    return tree_of(((pair[KEY], len(pair[KEY]) + len(pair.get(VALUE, b""))) for pair in pairs), prefix, depth)
