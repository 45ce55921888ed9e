"""The watchdog's init script."""

import subprocess
import sys
from pathlib import Path

from etcdward.features.watchdog import files as watchdog
from etcdward.protocol.facts import Platform
from etcdward.protocol.version import Version
from etcdward.spec.model import Member, Spec


def test_the_init_script_passes_shellcheck():
    member = Member("a", "10.0.0.1", "10.0.0.1")
    entries = watchdog.files(Spec("main", Version(3, 5, 30), (member,)), member, Platform("sysv"))
    script = next(entry.text for entry in entries if entry.path == "/etc/init.d/etcd-watchdog")
    shellcheck = [Path(sys.executable).with_name("shellcheck"), "--exclude=SC2015,SC2317,SC2329", "-"]
    result = subprocess.run(shellcheck, input=script, capture_output=True, text=True, timeout=60)
    assert (result.stdout, result.returncode) == ("", 0)
