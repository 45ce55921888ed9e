"""A short run of the fault campaign; docs/chaos.md has the long one."""

import json
import sys

import pytest

from tests.support.lab import require_lab
from tests.support.mirror import CHECKOUT
from tests.support.process import Process


@pytest.mark.long
def test_a_short_campaign_keeps_every_promise(tmp_path, mirror):
    require_lab()
    log = tmp_path / "log"
    chosen = [
        "--operations=settings,replace,restore",
        "--faults=killed,crash,partition",
        "--hosts=systemd,sysv,systemd",
    ]
    options = ["--seed=1", "--count=3", "--minutes=10", f"--version={mirror.newest}", f"--log={log}", *chosen]
    run = Process([sys.executable, "-m", "tests.chaos", *options], cwd=CHECKOUT).wait(timeout=1800)
    results = [json.loads(line) for line in log.read_text().splitlines()]
    assert sum(result["landed"] for result in results) == 3, run
    assert "Violations: 0." in run.stdout
