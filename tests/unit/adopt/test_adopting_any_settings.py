"""Whatever another tool's etcd was told, `adopt` writes a spec or refuses by name."""

import itertools
import tomllib

from etcdward.errors import EtcdwardError
from etcdward.features.adopt.spec_writing import adopt
from tests.support import damage
from tests.unit.adopt.test_adopted_specs import HTTP, A, Hosts, etcd

FLAGS = ["name", "data-dir", "cors", "snapshot-count", "election-timeout", "cert-file", "enable-v2", "of a later one"]
URLS = [f"{kind}-urls" for kind in ("listen-client", "advertise-client", "listen-peer", "listen-metrics")]
TEXTS = ["", " ", "-x", "/", "..", "é\n\x1b[2J", "{name} %s", "9" * 5000, """it's "a" $HOME \\""", "\x7f\U000e0001"]
TEXTS += [",", "http://[", "http://:1", "http://[::1]:0", "https://a b:99999", "unix://x:1", "http://é:²"]
TEXTS += [f"{HTTP},,{HTTP}", f"http://{A}:{'9' * 30}", "http://-oProxyCommand=x:1", "https://localhost:2379"]


def test_any_setting_gives_a_readable_spec_or_a_named_error(tmp_path):
    numbers = itertools.count()

    def adopted(flags):
        path = tmp_path / f"{next(numbers)}.toml"
        found = adopt([A], path, world=Hosts([etcd(flags=flags, keys={})]))
        assert list(tomllib.loads(path.read_text())["members"]) == list(found.members)
        return bool(found.obstacles)

    cases = ((f"{flag} = {text!a:.40}", {flag: text}) for flag in FLAGS + URLS for text in TEXTS)
    found = damage.outcomes(cases, adopted, EtcdwardError)
    assert {True, False} <= set(found.values())
