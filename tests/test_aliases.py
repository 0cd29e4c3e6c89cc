"""Any backend may update a state in place, from Python and from C alike."""

import numpy as np
import pytest

import hotshoe
from hotshoe.graph import apply
from hotshoe.signature import State
from support.bundles import backends_for, graph_method, graph_of, input_like, write_methods
from support.c_api import Model
from support.models import floats

FIRST = floats(2, 3)
STATE = State("state", FIRST.dtype, FIRST.shape, is_written=True, has_initial_value=True)

IN_PYTHON = """
import logging
import numpy as np
from hotshoe.plugins import Device, Option

class Negation:
    aliases = {0: 0}

    def __init__(self, step): ...
    def close(self): ...

    def run(self, inputs, outputs):
        if np.shares_memory(inputs[0], outputs[0]):
            logging.getLogger("hotshoe").warning("in place")
        np.negative(inputs[0], out=outputs[0])

class Runtime:
    options, blob_versions, init = [Option("gain", 1, "Unused.")], range(1, 2), Negation

    def probe(self, options):
        return Device("Python", 5)

@hookimpl
def hotshoe_backend():
    return BackendSpec(Runtime(), max_nodes=1)
"""


def negating_bundle(path, name, *, is_read_again):
    """ "forward" negates the state, and "peek" adds it to its input."""
    backends, x, state = backends_for([name]), input_like(FIRST), input_like(FIRST)
    negated = apply("neg", state)
    result = negated * x + state if is_read_again else apply("abs", x)
    graphs = graph_of([x, state], [result, negated]), graph_of([x, state], [x + state])
    methods = [
        graph_method("forward", graphs[:1], backends, [STATE]),
        graph_method("peek", graphs[1:], backends, [STATE._replace(is_written=False)]),
    ]
    return write_methods(path, backends, methods, {"state": FIRST})


def in_python(path, name):
    module = hotshoe.load(path, [name])
    return lambda x, method: module.method(method)(x)


@pytest.mark.parametrize("load", [in_python, lambda path, name: Model(path, f"{name},")])
@pytest.mark.parametrize(
    ("aliased", "is_read_again", "count"),
    [("0", False, 3), ("python", False, 3), ("0", True, 0), ("-1", False, 0), ("1", False, 0)],
)
def test_a_state_is_updated_in_place_only_where_that_is_safe(
    install_plugin, tmp_path, caplog, load, aliased, is_read_again, count
):
    if aliased == "python":
        name = install_plugin(python=IN_PYTHON)
    else:
        name = install_plugin(f"-DALIASED={aliased}", source="aliasing_backend.c")
    run = load(negating_bundle(tmp_path / "m.hsb", name, is_read_again=is_read_again), name)
    x, state = np.full_like(FIRST, 2), FIRST
    for _ in range(3):
        expected, state = -state if is_read_again else x, -state
        np.testing.assert_array_equal(run(x, method="forward")[0], expected)
        np.testing.assert_array_equal(run(x, method="peek")[0], x + state)
    assert caplog.messages.count("in place") == count
