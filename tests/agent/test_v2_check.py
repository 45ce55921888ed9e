"""What etcdutl 3.5.33 says of v2 content, and which of it stops an upgrade."""

import pytest

from etcdward.agent.etcd import releases
from etcdward.agent.failure import Failure
from tests.support.site import site_with


def check(folder, said):
    for name, script in (("etcd", "echo 'etcd Version: 3.6.14'"), ("etcdutl", f"echo '{said}' >&2; exit 1")):
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    site = site_with(user=None, data_dir=str(folder), ledger=str(folder / "ledger"))
    return releases.check_settings(site, [str(folder / "etcd")], {}, "3.6.14", str(folder / "etcdutl"))


def test_keys_in_the_store_are_refused_and_entries_in_the_log_alone_are_not(tmp_path):
    with pytest.raises(Failure, match="v2 store is not empty"):
        check(tmp_path, "Error: detected custom v2 content in both v2store and WAL records")
    assert check(tmp_path, "Error: detected custom v2 content in WAL records") is None
