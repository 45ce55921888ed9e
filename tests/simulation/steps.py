"""Which kinds of step there are, and which of them the simulated runs take."""

import importlib
import pkgutil
from contextlib import contextmanager
from unittest.mock import patch

from etcdward import features
from etcdward.core.runner import Runner
from etcdward.core.step import Step

# These are shown to the planners or to the safety rules, and never carried out.
_NEVER_TAKEN = {"MemberExited", "PutKeys"}


def every_kind():
    for module in pkgutil.walk_packages(features.__path__, "etcdward.features."):
        importlib.import_module(module.name)
    kinds = [Step]
    for kind in kinds:
        kinds += kind.__subclasses__()
    return {kind.__name__ for kind in kinds if not kind.__subclasses__()} - _NEVER_TAKEN


@contextmanager
def counted_in(counts):
    run = Runner.run

    def counting(runner, steps, *others):
        counts.update(("step", type(step).__name__) for step in steps)
        run(runner, steps, *others)

    with patch.object(Runner, "run", counting):
        yield


def left_out(counts):
    return sorted(kind for kind in every_kind() if not counts["step", kind])
