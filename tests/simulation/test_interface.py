"""The simulated agent has the interface of the real one."""

from inspect import signature

import pytest

from etcdward.protocol.operations import Changing
from tests.simulation.agent import Agent


@pytest.mark.parametrize("operation", [name for name in dir(Changing) if not name.startswith("_")])
def test_each_operation_of_the_loop_is_simulated_with_the_same_parameters(operation):
    declared, simulated = getattr(Changing, operation), getattr(Agent, operation)
    assert simulated is not declared
    assert list(signature(simulated).parameters) == list(signature(declared).parameters)
