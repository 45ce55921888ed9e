"""What a test does when this machine lacks something that it needs."""

import os
import shutil

import pytest


def missing(reason):
    """Skip, except in CI, where a skip would hide that something was never tested."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason, allow_module_level=True)


def installed(program):
    return shutil.which(program) or missing(f"{program} is not installed")
