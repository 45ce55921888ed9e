"""Install etcd, keep it running and change it safely. See docs/api.md."""

import importlib

# Not from typing, whose import `--help` would have to wait for.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from etcdward.engine.cluster import Cluster
    from etcdward.model.errors import EtcdwardError, FailedError, RefusedError, SpecError, UsageError
    from etcdward.model.reports import Event, Plan, Result, Status

__version__ = "0.1.0"
__all__ = [
    "Cluster",
    "EtcdwardError",
    "Event",
    "FailedError",
    "Plan",
    "RefusedError",
    "Result",
    "SpecError",
    "Status",
    "UsageError",
]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "engine.cluster" if name == "Cluster" else "model.errors" if name.endswith("Error") else "model.reports"
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
