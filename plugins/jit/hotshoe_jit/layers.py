"""Lowers convolutions and matrix products. A layer comes as the `Epilogue` that starts with it."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from hotshoe.graph import Node, hint
from hotshoe_jit.blob import Blob, Kind
from hotshoe_jit.chains import Epilogue
from hotshoe_jit.views import dense

# With fewer channels, Winograd's transforms cost more than they save.
_MIN_CHANNELS = 16
# Reading a weight from memory takes about as long as multiplying it by this many rows.
_ROWS_PER_READ = 26
# With so many pixels even the largest tiles give that many rows.
_MANY_PIXELS = 4 * 4 * _ROWS_PER_READ


def is_pointwise(node: Node) -> bool:
    """Whether it multiplies each row or pixel by one constant matrix."""
    if node.op == "matmul":
        weight = node.inputs[1]
        return bool(weight.constant) and prod(weight.shape[:-2]) == 1
    return (
        node.op == "conv"
        and node.inputs[1].shape[1:3] == node.attrs["strides"] == (1, 1)
        and node.attrs["groups"] == 1
        and not any(node.attrs["pads"])
    )


def is_depthwise(node: Node) -> bool:
    return (
        node.op == "conv" and 1 < node.attrs["groups"] == node.shape[3] == node.inputs[0].shape[3]
    )


def winograd_tile_size(node: Node) -> int:
    """Chooses m for Winograd's F(m x m, 3 x 3) by a cost model, or 1 for direct convolution."""
    count, *window, depth = node.inputs[1].shape
    attrs = node.attrs
    if (window, attrs["strides"], attrs["dilations"]) != ([3, 3], (1, 1), (1, 1)):
        return 1
    if attrs["groups"] > 1 or max(attrs["pads"]) > 2 or depth < _MIN_CHANNELS:
        return 1

    count = max(count, _MIN_CHANNELS)  # Fewer channels cost as much as a whole vector.

    batch, height, width = map(hint, node.shape[:3])
    # The comparison is a guard, so a choice that suits a tiny image is not kept for a large one.
    least_rows = _ROWS_PER_READ if prod(node.shape[:3]) < _MANY_PIXELS else 0

    def cost(tile_size: int) -> float:
        tiles = batch * -(-height // tile_size) * -(-width // tile_size)
        transforms: float = 1 if tile_size == 1 else 1 + _MIN_CHANNELS * (1 / depth + 1 / count)
        return (tile_size + 2) ** 2 * max(tiles * transforms, least_rows)

    return min((1, 2, 3, 4), key=cost)


def _write_epilogue(blob: Blob, layer: Epilogue) -> None:
    _, _, *bias = layer.nodes[0].inputs
    blob.operands(bias[0] if bias else None, layer.residual)
    blob.add(*map(float, layer.bounds))
    blob.chain(layer.chain, layer.views)
    blob.operands(layer.nodes[-1])


def _write_layer(blob: Blob, layer: Epilogue) -> None:
    node = layer.nodes[0]
    weight, columns = node.inputs[1], node.shape[-1]
    is_transposed = node.attrs.get("transpose_b", True)
    blob.add(prod(weight.shape) // columns, columns, is_transposed)
    blob.add(blob.weight(weight))
    _write_epilogue(blob, layer)


def write_dense(blob: Blob, layers: Sequence[Epilogue], planes: Node | None = None) -> None:
    """The layers share their input. `planes` is that input with its channels first."""
    node = layers[0].nodes[0]
    x, weight = node.inputs[:2]
    has_window = bool(planes) or not is_pointwise(node)
    blob.add(Kind.DENSE)
    blob.add(prod(node.shape[:-1]), x.shape[-1], node.attrs.get("groups", 1), len(layers))
    blob.add(bool(planes), has_window)
    if has_window:
        blob.window(node, weight.shape[1:3], x.shape[3])
    blob.operands(planes or x)
    for layer in layers:
        _write_layer(blob, layer)


def write_winograd(blob: Blob, layer: Epilogue, tile_size: int) -> None:
    node = layer.nodes[0]
    x, weight = node.inputs[:2]
    blob.add(Kind.WINOGRAD)
    blob.window(node, (3, 3), x.shape[3])
    blob.operands(x)
    blob.add(tile_size - 1, node.shape[3], blob.weight(weight))
    _write_epilogue(blob, layer)


def write_separable(
    blob: Blob, expand: Epilogue | None, depthwise: Epilogue, project: Epilogue | None
) -> None:
    node = depthwise.nodes[0]
    blob.add(Kind.SEPARABLE)
    blob.window(node, node.inputs[1].shape[1:3], node.shape[3])
    blob.add(bool(expand))
    if expand:
        _write_layer(blob, expand)
    blob.operands((expand or depthwise).nodes[0].inputs[0])
    blob.add(blob.weight(node.inputs[1]))
    _write_epilogue(blob, depthwise)
    if project:
        _write_layer(blob, project)


def write_matmul(blob: Blob, layer: Epilogue) -> None:
    node = layer.nodes[0]
    batch = node.shape[:-2]
    blob.add(Kind.MATMUL)
    blob.axes(batch)
    blob.add(node.attrs["transpose_b"], node.shape[-2], node.inputs[0].shape[-1], node.shape[-1])
    for x in node.inputs[:2]:
        blob.view(dense(x).broadcast((*batch, *x.shape[-2:])))
    _write_epilogue(blob, layer)
