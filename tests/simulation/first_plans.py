"""The schedules of a scenario all begin by planning from the same look at the hosts, which need be done only once."""

from unittest.mock import patch

from msgspec import msgpack
from msgspec.structs import replace

from etcdward.core import loop
from etcdward.core.prediction import predict

_made = {}


def _predict_once(planner, s, first=None):
    """Planning is pure, and all that it reads is in the key."""
    # Only a new cluster, a restore and a recovery use the run's random token.
    if first or s.history or s.first is not s or s.cluster is None or s.request.rebuild:
        return predict(planner, s, first)
    seen = msgpack.encode((replace(s.request, token=""), s.observation))
    key = (*planner.concerns, *planner.rules, s.spec, seen)
    if key not in _made:
        _made[key] = predict(planner, s)
    return _made[key]


def remembered():
    return patch.object(loop, "predict", _predict_once)
