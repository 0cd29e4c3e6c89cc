"""A transposed convolution whose window is a multiple of its stride becomes an ordinary one."""

import pytest

import hotshoe
from support.models import Builder, assert_close, floats, optimized, oracle


@pytest.mark.parametrize(
    ("window", "settings", "is_rewritten"),
    [
        ((16,), {"strides": [8], "pads": [4, 4]}, True),
        ((2, 2), {"strides": [2, 2]}, True),
        ((6, 4), {"strides": [3, 2], "pads": [2, 0, 1, 3]}, True),
        ((3, 4), {"strides": [1, 4], "pads": [1, 0, 1, 0]}, True),
        ((4, 3), {"strides": [2, 1]}, True),
        ((3, 3), {"strides": [2, 2]}, False),
        ((4, 4), {"strides": [2, 2], "dilations": [1, 2]}, False),
        ((4, 4), {"strides": [2, 2], "output_padding": [1, 0]}, False),
    ],
)
def test_it_agrees_with_onnx_runtime(window, settings, is_rewritten, backend):
    b = Builder()
    x = b.input("x", (2, 5, *"hw"[: len(window)]))
    model = b.model(b.ConvTranspose(x, b.weight(5, 3, *window), b.weight(3), **settings))
    feeds = [{"x": floats(2, 5, *size[: len(window)])} for size in [(4, 7), (9, 1)]]
    ops = {node.op for node in optimized(model, feeds[0]["x"].shape).nodes}
    assert ("conv_transpose" not in ops) == is_rewritten
    module = hotshoe.load(model, [backend])
    for feed in feeds:
        assert_close(module(feed), oracle(model, feed))
