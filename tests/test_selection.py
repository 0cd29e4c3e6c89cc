"""TopK, and the operators whose results have sizes that depend on data."""

import numpy as np
import pytest

import hotshoe
from support.models import floats
from support.one_node import OneNode


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize(
    ("shape", "axis", "k"),
    [((50_000,), 0, 1000), ((2, 3000), 1, 3000), ((900, 3, 2), 0, 7), ((40, 2000), -1, 1)],
)
def test_top_k(shape, axis, k, largest):
    x = floats(*shape)
    for values in (x, np.sort(x, axis), (x * 9).astype("int64"), x.round(1).astype("float64")):
        types = [values.dtype, "int64"]
        node = OneNode("TopK", values, [k], axis=axis, largest=largest, types=types)
        node.check("portable", rtol=0)


@pytest.mark.parametrize("k", [-1, 6, 2**62])
def test_top_k_of_a_count_that_does_not_fit(k):
    node = OneNode("TopK", floats(5), [k], fed=2, types=["float32", "int64"])
    with pytest.raises(hotshoe.HotshoeError, match=f"takes {k} of 5 elements"):
        node.run("portable")
