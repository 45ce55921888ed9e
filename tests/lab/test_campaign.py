"""A slice of the fault campaign; docs/chaos.md has the long one."""

import json
import sys

import pytest

from tests.support.lab import require_lab
from tests.support.mirror import CHECKOUT
from tests.support.process import Process
from tests.support.s3 import require_minio


@pytest.mark.parametrize(
    "chosen",
    [
        ["--seed=1", "--count=1", "--operations=settings", "--faults=killed,power-loss", "--at-once=2"],
        pytest.param(["--seed=2", "--count=4"], marks=pytest.mark.long),
    ],
    ids=["one run", "four runs"],
)
def test_a_short_campaign_keeps_every_promise(tmp_path, mirror, chosen):
    require_lab()
    require_minio()
    log = tmp_path / "log"
    options = ["--minutes=10", "--hosts=systemd,sysv,systemd", f"--version={mirror.newest}", f"--log={log}", *chosen]
    run = Process([sys.executable, "-m", "tests.chaos", *options], cwd=CHECKOUT).wait(timeout=1800)
    results = [json.loads(line) for line in log.read_text().splitlines()]
    assert len(results[-1]["landed"]) > 1 and results[-1]["calls"], run
    assert "Violations: 0." in run.stdout
