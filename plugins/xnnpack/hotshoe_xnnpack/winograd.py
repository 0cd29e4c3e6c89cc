"""A 3x3 convolution in half the multiplications: Winograd's F(4, 3) down the image's columns.

Six mixes of neighbouring rows each go through a 1x3 convolution, and four rows of the result are
mixed from those six. Along one axis every step is one of XNNPACK's fast kernels on long rows.
"""

from __future__ import annotations

import numpy as np

from hotshoe.graph import Node, apply, constant, fold

_ROWS_PER_TILE = 4

# For each mix: its first row in the tile of six, the step between its rows, their factors, and the
# factors of the three rows of the weights.
_MIXES = (
    (0, 2, (4, -5, 1), (1 / 4, 0, 0)),
    (1, 1, (-4, -4, 1, 1), (-1 / 6, -1 / 6, -1 / 6)),
    (1, 1, (4, -4, -1, 1), (-1 / 6, 1 / 6, -1 / 6)),
    (1, 1, (-2, -1, 2, 1), (1 / 24, 1 / 12, 1 / 6)),
    (1, 1, (2, -1, -2, 1), (1 / 24, -1 / 12, 1 / 6)),
    (1, 2, (4, -5, 1), (0, 0, 1)),
)
_OUTPUT_ROWS = ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1))
# It has a factor of 1 in every output row, so it can carry the bias.
_BIASED_MIX = 1
# The transforms' sums can be a hundred times the direct convolution's. They are computed this much
# smaller, so that they overflow only where that would.
_HEADROOM = 256

# With fewer channels the mixing costs more than it saves, and in a smaller image the doubled
# weights do.
_FEWEST_CHANNELS = 48
_SMALLEST_SIDE = 12


def pays_off(node: Node) -> bool:
    if node.op != "conv":
        return False
    count, *window, depth = node.inputs[1].shape
    attrs = node.attrs
    return (
        window == [3, 3]
        and (attrs["strides"], attrs["dilations"], attrs["groups"]) == ((1, 1), (1, 1), 1)
        and attrs["pads"][0::2] == (1, 1)
        and min(count, depth) >= _FEWEST_CHANNELS
        and min(node.shape[1:3]) >= _SMALLEST_SIDE
    )


def expand(node: Node) -> list[Node]:
    """Nodes in order, the last of which gives the convolution's result."""
    x, weight, *bias = node.inputs
    (batch, height, width, count), depth = node.shape, x.shape[3]
    tiles = -(-height // _ROWS_PER_TILE)
    weight_rows = fold(apply("reshape", weight, shape=(count, 3, 3 * depth)))
    headroom = constant(_HEADROOM, np.float32)
    bias = [fold(apply("div", vector, headroom)) for vector in bias]
    nodes: list[Node] = []

    def then(op: str, *operands: Node, **attrs: object) -> Node:
        nodes.append(apply(op, *operands, **attrs))
        return nodes[-1]

    products = []
    for index, (first, step, factors, weight_factors) in enumerate(_MIXES):
        mix = constant(np.tile(factors, depth).reshape(depth, -1, 1, 1) / _HEADROOM, np.float32)
        last_row = (tiles - 1) * _ROWS_PER_TILE + first - 1 + (len(factors) - 1) * step
        pads = (1 - first, 0, max(last_row + 1 - height, 0), 0)
        rows = then(
            "conv",
            x,
            mix,
            groups=depth,
            strides=(_ROWS_PER_TILE, 1),
            dilations=(step, 1),
            pads=pads,
        )
        mixed = fold(apply("matmul", constant([weight_factors], np.float32), weight_rows))
        operands = [fold(apply("reshape", mixed, shape=(count, 1, 3, depth)))]
        operands += bias if index == _BIASED_MIX else []
        _, left, _, right = node.attrs["pads"]
        products.append(then("conv", rows, *operands, pads=(0, left, 0, right)))

    stacked = then(
        "reshape",
        then("concat", *products, axis=2),
        shape=(batch * tiles, len(_MIXES), width * count),
    )
    result = then("matmul", constant([_OUTPUT_ROWS], np.float32), stacked)
    result = then("mul", result, headroom)
    if node.attrs["bounds"] != (-np.inf, np.inf):
        result = then("clamp", result, bounds=node.attrs["bounds"])
    result = then("reshape", result, shape=(batch, tiles * _ROWS_PER_TILE, width, count))
    if result.shape != node.shape:
        then("slice", result, starts=(0,) * 4, steps=(1,) * 4, shape=node.shape)
    return nodes
