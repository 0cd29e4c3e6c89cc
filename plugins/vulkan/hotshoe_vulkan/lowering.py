"""Writes each operator as dispatches of the shaders."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from math import inf, prod

from hotshoe.graph import Node, constant
from hotshoe.plugins import Options, Partition, Program
from hotshoe_vulkan import kernels
from hotshoe_vulkan.kernels import NO_ACTIVATION, Activation, Left, Product, Right, View, dense
from hotshoe_vulkan.packing import pack, pack_booleans
from hotshoe_vulkan.program import Buffer, Dispatch, assemble
from hotshoe_vulkan.support import (
    ATTENTIONS,
    BINARY,
    CONVOLUTIONS,
    LINES,
    UNARY,
    has_packed_weights,
    is_depthwise,
)

_Tensor = tuple[Buffer, tuple[int, ...]]

# The kernels of these operators can apply the activation that follows them.
_FUSING = frozenset((*BINARY, *CONVOLUTIONS, "matmul"))


class _Lowering:
    def __init__(self, partition: Partition, options: Options) -> None:
        self.options = options
        self.buffers = {node: Buffer(node.shape) for node in partition.inputs}
        self.dispatches: list[Dispatch] = []

    def buffer(self, node: Node) -> Buffer:
        return Buffer(node.shape, node) if node.constant else self.buffers[node]

    def tensor(self, node: Node) -> _Tensor:
        return self.buffer(node), node.shape

    def elementwise(
        self,
        shape: tuple[int, ...],
        operands: Sequence[_Tensor],
        op: str = "",
        activation: Activation = NO_ACTIVATION,
    ) -> Buffer:
        result = Buffer(shape)
        views = [dense(*tensor, len(shape)) for tensor in ((result, shape), *operands)]
        self.dispatches.append(kernels.map_elements(shape, views, op, activation))
        return result

    def copy(self, shape: Sequence[int], target: View, source: View) -> Buffer:
        self.dispatches.append(kernels.map_elements(shape, (target, source)))
        return target.buffer

    def paste(self, node: Node, target: View, corner: Sequence[int]) -> None:
        start = sum(place * stride for place, stride in zip(corner, target.strides, strict=True))
        self.copy(node.shape, target._replace(start=start), dense(*self.tensor(node)))

    def batched_product(
        self,
        shape: tuple[int, ...],
        a: _Tensor,
        b: _Tensor,
        transpose_b: bool,
        activation: Activation = NO_ACTIVATION,
    ) -> Buffer:
        count, (rows, columns), depth = prod(shape[:-2]), shape[-2:], a[1][-1]
        result = Buffer(shape)
        buffers, batch_strides = [result], []
        for buffer, own in (a, b):
            is_whole = prod(own[:-2]) in (1, count)
            buffers.append(
                buffer if is_whole else self.elementwise((*shape[:-2], *own[-2:]), [(buffer, own)])
            )
            batch_strides.append(0 if prod(own[:-2]) == 1 else prod(own[-2:]))
        left_batch, right_batch = batch_strides
        down, across = (1, depth) if transpose_b else (columns, 1)
        sizes = Product(
            rows,
            columns,
            depth,
            count,
            depth,
            columns,
            0,
            left_batch,
            right_batch,
            rows * columns,
            down,
            across,
        )
        self.dispatches.append(
            kernels.multiply(sizes, buffers, Left.MATRIX, Right.STRIDED, activation)
        )
        return result


def _layer(state: _Lowering, node: Node, activation: Activation) -> Buffer:
    """Lowers a product with packed weights, split by columns until each part can be bound."""
    x, result = node.inputs[0], Buffer(node.shape)
    groups, halves = node.attrs.get("groups", 1), bool(state.options["fp16"])
    count, packed_rows = node.shape[-1] // groups, prod(node.inputs[1].shape) // node.shape[-1] + 1
    most = int(state.options["largest_tensor"]) // 256 * 256 // (16 * groups * packed_rows) * 4
    left, window = Left.MATRIX, [1] * 12
    if node.op in CONVOLUTIONS:
        window = kernels.geometry(node)
        is_pointwise = (
            window[4:8] == [1] * 4 and x.shape[:3] == node.shape[:3] and not any(node.attrs["pads"])
        )
        left = (
            Left.MATRIX
            if is_pointwise
            else Left.IMAGES
            if node.op == "conv"
            else Left.SPREAD_IMAGES
        )
    for first in range(0, count, most):
        columns = range(first, min(first + most, count))
        width, depth = -(-len(columns) // 4) * 4, x.shape[-1] // groups
        weight = pack(node, groups, columns, width, "float16" if halves else "float32")
        sizes = Product(
            prod(node.shape[:-1]),
            len(columns),
            depth,
            groups,
            x.shape[-1],
            node.shape[-1],
            first,
            depth,
            packed_rows * width,
            count,
            width,
            1,
        )
        buffers = (result, state.buffer(x), state.buffer(weight))
        right = Right.PACKED_HALVES if halves else Right.PACKED
        state.dispatches.append(kernels.multiply(sizes, buffers, left, right, activation, window))
    return result


def _matmul(state: _Lowering, node: Node, activation: Activation) -> Buffer:
    if has_packed_weights(node):
        return _layer(state, node, activation)
    a, b, *bias = map(state.tensor, node.inputs)
    result = state.batched_product(
        node.shape, a, b, node.attrs["transpose_b"], NO_ACTIVATION if bias else activation
    )
    return (
        state.elementwise(node.shape, [(result, node.shape), *bias], "add", activation)
        if bias
        else result
    )


def _window(state: _Lowering, node: Node, activation: Activation) -> Buffer:
    if node.op in CONVOLUTIONS and not is_depthwise(node):
        return _layer(state, node, activation)
    buffers = [Buffer(node.shape), state.buffer(node.inputs[0])]
    if node.op == "conv":
        buffers.append(state.buffer(pack(node, 1, range(node.shape[3]), node.shape[3])))
    state.dispatches.append(kernels.slide(node, buffers, activation))
    return buffers[0]


def _attention(state: _Lowering, node: Node, _: Activation) -> Buffer:
    q, k, v = map(state.tensor, node.inputs[:3])
    shape = (*node.shape[:-1], k[1][-2])
    scale = state.tensor(constant(node.attrs["scale"], "float32"))
    scores = state.batched_product(
        shape, (state.elementwise(q[1], [q, scale], "mul"), q[1]), k, True
    )
    for mask in reversed(node.inputs[3:]):
        if mask.dtype == bool:
            keep = state.buffer(pack_booleans(mask) if mask.constant else mask), mask.shape
            fill = Activation(p=float(node.attrs["fill"]))
            scores = state.elementwise(shape, [(scores, shape), keep], "select", fill)
        else:
            scores = state.elementwise(shape, [(scores, shape), state.tensor(mask)], "add")
    weights, zero_rows = Buffer(shape), node.attrs.get("zero_rows", 0)
    state.dispatches.append(
        kernels.along_lines("softmax", (weights, scores), shape, [len(shape) - 1], 0.0, zero_rows)
    )
    return state.batched_product(node.shape, (weights, shape), v, False)


def _lines(state: _Lowering, node: Node, _: Activation) -> Buffer:
    buffers = [Buffer(node.shape), *map(state.buffer, node.inputs)]
    axes = node.attrs.get("axes") or [node.attrs.get("axis", node.rank - 1)]
    epsilon = node.attrs.get("epsilon", 0.0)
    state.dispatches.append(
        kernels.along_lines(node.op, buffers, node.inputs[0].shape, axes, epsilon)
    )
    return buffers[0]


def _elementwise(state: _Lowering, node: Node, activation: Activation) -> Buffer:
    op = node.op if node.op in BINARY else ""
    return state.elementwise(node.shape, [*map(state.tensor, node.inputs)], op, activation)


def _reshape(state: _Lowering, node: Node, _: Activation) -> Buffer:
    source = state.buffer(node.inputs[0])
    return state.elementwise(node.shape, [(source, node.shape)]) if source.weight else source


def _transpose(state: _Lowering, node: Node, _: Activation) -> Buffer:
    source = dense(*state.tensor(node.inputs[0]))
    strides = [source.strides[axis] for axis in node.attrs["order"]]
    return state.copy(
        node.shape, dense(Buffer(node.shape), node.shape), source._replace(strides=strides)
    )


def _slice(state: _Lowering, node: Node, _: Activation) -> Buffer:
    buffer, strides, start = dense(*state.tensor(node.inputs[0]))
    start = sum(place * stride for place, stride in zip(node.attrs["starts"], strides, strict=True))
    strides = [stride * step for stride, step in zip(strides, node.attrs["steps"], strict=True)]
    return state.copy(
        node.shape, dense(Buffer(node.shape), node.shape), View(buffer, strides, start)
    )


def _concat(state: _Lowering, node: Node, _: Activation) -> Buffer:
    target, corner = dense(Buffer(node.shape), node.shape), [0] * node.rank
    for part in node.inputs:
        state.paste(part, target, corner)
        corner[node.attrs["axis"]] += part.shape[node.attrs["axis"]]
    return target.buffer


def _pad(state: _Lowering, node: Node, _: Activation) -> Buffer:
    result = state.elementwise(node.shape, [state.tensor(node.inputs[1])])
    state.paste(node.inputs[0], dense(result, node.shape), node.attrs["before"])
    return result


_LOWERINGS: dict[str, Callable[[_Lowering, Node, Activation], Buffer]] = {
    **dict.fromkeys((*UNARY, *BINARY, "expand"), _elementwise),
    **dict.fromkeys((*CONVOLUTIONS, "max_pool", "avg_pool"), _window),
    **dict.fromkeys(LINES, _lines),
    "matmul": _matmul,
    **dict.fromkeys(ATTENTIONS, _attention),
    "reshape": _reshape,
    "transpose": _transpose,
    "slice": _slice,
    "concat": _concat,
    "pad": _pad,
}


def _own_activation(node: Node) -> Activation:
    if node.attrs.get("bounds", (-inf, inf)) != (-inf, inf):
        return Activation.of("clamp", *node.attrs["bounds"])
    is_function = node.op in UNARY and node.op != "clamp"
    return Activation.of(node.op, *node.attrs.values()) if is_function else NO_ACTIVATION


def lower(partition: Partition, options: Options) -> Program:
    state = _Lowering(partition, options)
    uses = Counter([x for node in partition.nodes for x in node.inputs] + [*partition.outputs])
    followers = {node.inputs[0]: node for node in partition.nodes if node.op in UNARY}
    for node in partition.nodes:
        if node in state.buffers:
            continue  # It was fused into the node before it.
        last = node
        if node.op in _FUSING and uses[node] == 1 and _own_activation(node) == NO_ACTIVATION:
            last = followers.get(node, node)
        state.buffers[last] = _LOWERINGS[node.op](state, node, _own_activation(last))
    inputs, outputs = (
        [state.buffers[x] for x in side] for side in (partition.inputs, partition.outputs)
    )
    return assemble(inputs, state.dispatches, outputs)
