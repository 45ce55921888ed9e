"""The shipped alert rules, under promtool."""

import re
from pathlib import Path

from tests.support.clients import debian_environment
from tests.support.mirror import CHECKOUT
from tests.support.process import Process

RULES = CHECKOUT / "examples/monitoring/alerts.yml"
CASES = Path(__file__).with_name("alert_cases.yml")


def test_the_rules_are_valid_and_fire_when_they_should():
    for arguments in (["check", "rules", RULES], ["test", "rules", CASES]):
        Process(["promtool", *arguments], env=debian_environment()).wait()


def test_every_alert_has_a_case_in_which_it_fires():
    assert set(re.findall(r"alert: (\w+)", RULES.read_text())) == set(re.findall(r'"(Etcd\w+)"', CASES.read_text()))
