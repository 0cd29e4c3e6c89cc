"""Writes an upsampling transposed convolution as a sub-pixel convolution.

Each position within a stride sees its own subset of the window. So one ordinary convolution, with
a group of output channels for each position, does the same multiplications, and a depth-to-space
interleaves its results. Backends are faster at that, above all where there are few channels.
"""

from __future__ import annotations

from hotshoe.graph import Graph, Node, apply, build
from hotshoe.graph.sizes import is_static


def _as_convolution(node: Node) -> Node | None:
    if node.op != "conv_transpose":
        return None
    (x, weight, *bias), attrs = node.inputs, node.attrs
    (down, across), (count, height, width, depth) = attrs["strides"], weight.shape
    is_plain = attrs["groups"] == 1 and attrs["dilations"] == (1, 1)
    if not (is_plain and weight.constant and is_static(attrs["extra"]) and not any(attrs["extra"])):
        return None
    # A window of another size would need taps of zero, which turn an infinity into NaN.
    if down * across == 1 or height % down or width % across:
        return None
    rows, columns = height // down, width // across
    weight = build.reshape(weight, (count, rows, down, columns, across, depth))
    weight = build.transpose(build.flip(build.flip(weight, 1), 3), (2, 4, 0, 1, 3, 5))
    weight = build.reshape(weight, (down * across * count, rows, columns, depth))
    bias = [build.reshape(build.expand(b, (down * across, count)), weight.shape[:1]) for b in bias]
    y = apply("conv", x, weight, *bias, pads=(rows - 1, columns - 1) * 2)
    batch, rows, columns, _ = y.shape
    if down > 1:
        y = build.reshape(y, (batch, rows, columns, down, across * count))
        y = build.transpose(y, (0, 1, 3, 2, 4))
    y = build.reshape(y, (batch, rows * down, columns * across, count))
    return build.slice_axes(y, {1 + i: (attrs["pads"][i], node.shape[1 + i], 1) for i in (0, 1)})


def use_subpixel_convolutions(graph: Graph) -> None:
    graph.rewrite(_as_convolution)
