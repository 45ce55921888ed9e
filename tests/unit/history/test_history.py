"""The history stays bounded, and a saved plan that is damaged is refused."""

import json
import tomllib
from random import Random

import msgspec
import pytest

from etcdward.errors import EtcdwardError
from etcdward.features.plans import saved
from etcdward.features.plans.options import Options
from etcdward.protocol.history import MOST_ENTRIES, History, HistoryEntry, merged
from etcdward.protocol.usage import MOST_CHILDREN, tree_of
from etcdward.spec.file.lines import lines_of
from tests.support import damage


def entry(number, outcome="succeeded", spec=None):
    return HistoryEntry(f"{outcome[0] == 'n'}{number}", number, "alice", "apply", outcome, "é" * 100, spec)


def test_an_outcome_wins_over_its_beginning_and_events_push_out_no_command():
    begun, ended = History((entry(1, "unfinished"),)), History((entry(1),))
    events = History(tuple(entry(number, "noted") for number in range(2, 1000)))
    for copies in ([begun, ended, events], [events, ended, begun]):
        assert merged(copies).entries == (entry(1), *events.entries[-MOST_ENTRIES:])


def test_large_specs_go_with_their_entries_before_a_host_could_not_read_the_file():
    specs = {str(number): (f'name = "{number}"',) * 2000 for number in range(100)}
    kept = merged([History(tuple(entry(number, spec=str(number)) for number in range(100)), specs)])
    assert kept.entries[-1].time == 99 and {*kept.specs} == {each.spec for each in kept.entries}
    assert len(json.dumps(msgspec.to_builtins(kept))) < 1 << 20


def test_the_lines_of_a_spec_are_that_spec_and_only_the_private_ones_hold_secrets():
    document = {
        "etcd": {"source": "https://me:SECRET@mirror"},
        "auth": {"users": {"a.b": {"password": {"command": "SECRET"}}, "c": {}}},
    }
    document |= {"watchdog": {"on_event": 'SECRET "\n'}, "members": {"a": {"sans": ["x"], "flags": {"command": 1.5}}}}
    public, private = lines_of(document)
    assert tomllib.loads("\n".join(public + private)) == document
    assert "SECRET" not in str(public) and len(private) == 3


def test_any_saved_plan_is_read_or_refused(tmp_path):
    spec = ('name = "main"', 'etcd.version = "3.5.30"', 'members.a.address = "10.0.0.1"')
    sound = saved.SavedPlan(1, "id", "alice", 1, "etcdward.toml", spec, None, Options(), None, {}, (), ())

    def name_in(text):
        return saved.spec_of(saved.read(damage.store(tmp_path / "plan", text)), None).name

    assert "main" in damage.outcomes(damage.texts(msgspec.to_builtins(sound)), name_in, EtcdwardError).values()


@pytest.mark.parametrize("seed", range(50))
def test_each_branch_of_the_usage_counts_what_a_plain_search_finds(seed):
    chance = Random(seed)
    keys = sorted({bytes(chance.choices(b"//abcdefghijklm", k=chance.randint(1, 7))) for _ in range(400)})
    prefix = chance.choice([b"", b"/", b"a"])
    tree = tree_of(((key, len(key)) for key in keys if key.startswith(prefix)), prefix, chance.randint(1, 3))
    for branch in tree:
        name, is_folder = branch.prefix.encode(), branch.prefix[1:].endswith("/") or not branch.depth
        own = [key for key in keys if (key.startswith(name) if is_folder else key == name)]
        assert (branch.keys, branch.bytes) == (len(own), sum(map(len, own)))
    assert sum(branch.depth == 1 for branch in tree) <= MOST_CHILDREN
