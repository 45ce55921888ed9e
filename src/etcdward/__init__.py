"""Install etcd, keep it running and change it safely. See docs/api.md."""

import importlib

# Not from typing, whose import `--help` would have to wait for.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from etcdward.api import Cluster
    from etcdward.core.reports import Event, Plan, Result, Status
    from etcdward.errors import EtcdwardError, FailedError, RefusedError, SpecError, UsageError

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
    module = "api" if name == "Cluster" else "errors" if name.endswith("Error") else "core.reports"
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
