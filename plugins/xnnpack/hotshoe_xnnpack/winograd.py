"""A 3x3 convolution in half the multiplications: Winograd's F(4, 3) down the image's columns.

The input transform makes six linear combinations of each tile's rows. Each goes through a 1x3
convolution, and the output transform combines the six into four rows of the result. With the
transform along one axis only, every stage is one of XNNPACK's fast kernels on long rows.
"""

from __future__ import annotations

import numpy as np

from hotshoe.graph import Node, apply, constant, fold

_ROWS_PER_TILE = 4

# Each row of the input transform has its first row in the tile of six, the distance between its
# rows and their factors. The matching row of the filter transform comes last.
_TRANSFORM_ROWS = (
    (0, 2, (4, -5, 1), (1 / 4, 0, 0)),
    (1, 1, (-4, -4, 1, 1), (-1 / 6, -1 / 6, -1 / 6)),
    (1, 1, (4, -4, -1, 1), (-1 / 6, 1 / 6, -1 / 6)),
    (1, 1, (-2, -1, 2, 1), (1 / 24, 1 / 12, 1 / 6)),
    (1, 1, (2, -1, -2, 1), (1 / 24, -1 / 12, 1 / 6)),
    (1, 2, (4, -5, 1), (0, 0, 1)),
)
_OUTPUT_ROWS = ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1))
# This row has a factor of 1 in every output row, so it can carry the bias.
_BIASED_ROW = 1
# The transforms' sums can be a hundred times the direct convolution's. They are computed this much
# smaller, so that they overflow only where that would.
_HEADROOM = 256

# With fewer channels the transforms cost more than they save, and in a smaller image the doubled
# weights do.
_FEWEST_CHANNELS = 48
_SMALLEST_SIDE = 12


def is_faster(node: Node) -> bool:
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
    """Gives the nodes that replace a convolution, in order. The last one has its result."""
    x, weight, *bias = node.inputs
    (batch, height, width, count), depth = node.shape, x.shape[3]
    tiles = -(-height // _ROWS_PER_TILE)
    weight_rows = fold(apply("reshape", weight, shape=(count, 3, 3 * depth)))
    headroom = constant(_HEADROOM, np.float32)
    bias = [fold(apply("div", vector, headroom)) for vector in bias]
    nodes: list[Node] = []

    def emit(op: str, *operands: Node, **attrs: object) -> Node:
        nodes.append(apply(op, *operands, **attrs))
        return nodes[-1]

    products = []
    for index, (first, dilation, factors, weight_factors) in enumerate(_TRANSFORM_ROWS):
        transform = constant(
            np.tile(factors, depth).reshape(depth, -1, 1, 1) / _HEADROOM, np.float32
        )
        last_row = (tiles - 1) * _ROWS_PER_TILE + first - 1 + (len(factors) - 1) * dilation
        pads = (1 - first, 0, max(last_row + 1 - height, 0), 0)
        rows = emit(
            "conv",
            x,
            transform,
            groups=depth,
            strides=(_ROWS_PER_TILE, 1),
            dilations=(dilation, 1),
            pads=pads,
        )
        transformed = fold(apply("matmul", constant([weight_factors], np.float32), weight_rows))
        operands = [fold(apply("reshape", transformed, shape=(count, 1, 3, depth)))]
        operands += bias if index == _BIASED_ROW else []
        _, left, _, right = node.attrs["pads"]
        products.append(emit("conv", rows, *operands, pads=(0, left, 0, right)))

    stacked = emit(
        "reshape",
        emit("concat", *products, axis=2),
        shape=(batch * tiles, len(_TRANSFORM_ROWS), width * count),
    )
    result = emit("matmul", constant([_OUTPUT_ROWS], np.float32), stacked)
    result = emit("mul", result, headroom)
    if node.attrs["bounds"] != (-np.inf, np.inf):
        result = emit("clamp", result, bounds=node.attrs["bounds"])
    result = emit("reshape", result, shape=(batch, tiles * _ROWS_PER_TILE, width, count))
    if result.shape != node.shape:
        emit("slice", result, starts=(0,) * 4, steps=(1,) * 4, shape=node.shape)
    return nodes
