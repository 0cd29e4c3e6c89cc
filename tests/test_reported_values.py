"""Small ONNX models that once gave a wrong number or an error, with values worked out by hand."""

import numpy as np
import pytest

from support.one_node import OneNode


def f32(values):
    return np.array(values, np.float32)


def test_top_k_of_the_smallest_passes_over_nan(backend):
    node = OneNode("TopK", f32([1, np.nan, 2]), [2], largest=0, types=["float32", "int64"])
    node.check(backend, [1, 2], [0, 2])


def test_asinh_of_a_huge_number(backend):
    OneNode("Asinh", f32([3e38])).check(backend, [89.29], rtol=1e-4)


def test_nearest_resize_rounds_a_tie_down(backend):
    assert OneNode("Resize", f32(range(14)), None, None, [19]).run(backend)[0][9] == 6


@pytest.mark.parametrize("shape", [(1, 4), (1, 4, 1)])
def test_stft_of_a_real_signal(shape, backend):
    node = OneNode("STFT", f32([1, 2, 3, 4]).reshape(shape), 2, f32([1, 1]))
    node.check(backend, [[[[3, 0], [-1, 0]], [[7, 0], [-1, 0]]]], atol=1e-6)
