"""Whatever bytes a parser of ours is given, it answers with a value or a named error, in bounded time and memory."""

import sys

import pytest

from tests.fuzz.readers import READERS
from tests.support.mirror import CHECKOUT
from tests.support.process import Process


@pytest.mark.parametrize("name", READERS)
def test_damaged_and_very_large_input_is_read_or_refused(name, tmp_path):
    counted = Process([sys.executable, "-m", "tests.fuzz", name, f"--folder={tmp_path}"], cwd=CHECKOUT).wait().json()
    assert {*counted} == {"read", *["refused"] * bool(READERS[name].errors)}
