"""Turns the core's operators into the ONNX ones that QNN's provider takes."""

from __future__ import annotations

from collections.abc import Callable
from math import inf, prod
from typing import Any

from hotshoe.graph import Node
from hotshoe.plugins import Options, Partition, Program
from hotshoe_qnn.builder import Builder
from hotshoe_qnn.hazards import ATTENTIONS
from hotshoe_qnn.limits import LARGEST, LARGEST_DIVISOR, LARGEST_SCORE, SMALLEST_NORMAL
from hotshoe_qnn.support import BINARY, DIRECT, REDUCTIONS
from hotshoe_qnn.workarounds import broadcast, fusion_barrier

# HTP saturates where other hardware gives an infinity, so a later operator can hide an overflow.
_MAY_OVERFLOW = frozenset(
    ("add", "sub", "mul", "div", "exp", "leaky_relu", "elu", "reduce_sum", "layer_norm")
) | {"matmul", "conv", "conv_transpose"}
# Some operators saturate one unit in the last place below the largest float16.
_UNSATURATED = LARGEST - 32
_UNBOUNDED = (-inf, inf)
# Beyond these exp is zero or overflows in float16, and far beyond them HTP's is erratic.
_EXPONENTS = (-20.0, 12.0)


def _label(node: Node) -> str:
    return f"{node.op} {node.name!r}"


def _direct(b: Builder, node: Node) -> str:
    return b.add(DIRECT[node.op], *(b[x] for x in node.inputs), **node.attrs)


def _with_alpha(b: Builder, node: Node) -> str:
    op = "Elu" if node.op == "elu" else "LeakyRelu"
    return b.add(op, b[node.inputs[0]], alpha=float(node.attrs["alpha"]))


def _clamped(b: Builder, value: str, bounds: tuple[float, float]) -> str:
    if bounds == _UNBOUNDED:
        return value
    if bounds == (0, inf):
        return b.add("Relu", value)
    return b.add("Clip", value, *map(b.number, bounds))


def _binary(b: Builder, node: Node) -> str:
    op, operands = BINARY[node.op], [(b[x], x.shape) for x in node.inputs]
    if all(x.shape == node.shape or (x.constant and prod(x.shape) == 1) for x in node.inputs):
        return b.add(op, *(value for value, _ in operands))
    return broadcast(b, op, operands, node.shape)


def _with_domain(op: str, low: float) -> Callable[[Builder, Node], str]:
    def lower(b: Builder, node: Node) -> str:
        x = b[node.inputs[0]]
        b.check(x, f"the operand of {_label(node)}", low=low, signed=True)
        return b.add(op, x)

    return lower


def _div(b: Builder, node: Node) -> str:
    divisor = node.inputs[1]
    if not divisor.constant:
        label = f"the size of the divisor of {_label(node)}"
        b.check(b[divisor], label, low=SMALLEST_NORMAL, high=LARGEST_DIVISOR)
    return _binary(b, node)


def _reduction(b: Builder, node: Node) -> str:
    (x,), axes = node.inputs, node.attrs["axes"]
    parts = (x.shape[: axes[0]], x.shape[axes[0] : axes[-1] + 1], x.shape[axes[-1] + 1 :])
    folded = b.reshape(b[x], tuple(map(prod, parts)))
    return b.reshape(b.add(REDUCTIONS[node.op], folded, b.integers([1])), node.shape)


def _slice(b: Builder, node: Node) -> str:
    starts, steps = node.attrs["starts"], node.attrs["steps"]
    ends = [at + (n - 1) * step + 1 for at, step, n in zip(starts, steps, node.shape, strict=True)]
    return b.add(
        "Slice", b[node.inputs[0]], *map(b.integers, (starts, ends, range(node.rank), steps))
    )


def _pad(b: Builder, node: Node) -> str:
    widths = b.integers([*node.attrs["before"], *node.attrs["after"]])
    return fusion_barrier(b, b.add("Pad", b[node.inputs[0]], widths))


def _layer_norm(b: Builder, node: Node) -> str:
    x, *affine = node.inputs
    rows = b.reshape(fusion_barrier(b, b[x]), (prod(x.shape[:-1]), x.shape[-1]))
    epsilon = float(node.attrs["epsilon"])
    if affine and all(vector.constant for vector in affine):
        result = b.add("LayerNormalization", rows, *(b[v] for v in affine), epsilon=epsilon)
    else:
        result = b.add("LayerNormalization", rows, b.ones(x.shape[-1]), epsilon=epsilon)
        if affine:
            result = b.add("Add", b.add("Mul", result, b[affine[0]]), b[affine[1]])
    return b.reshape(result, node.shape)


def _transposed(b: Builder, x: Node) -> str:
    if x.constant:
        return b.source(x, "transposed", (*x.shape[:-2], x.shape[-1], x.shape[-2]))
    return b.add("Transpose", b[x], perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])


def _matmul(b: Builder, node: Node) -> str:
    left, right, *bias = node.inputs
    result = b.add(
        "MatMul", b[left], _transposed(b, right) if node.attrs["transpose_b"] else b[right]
    )
    if bias:
        result = b.add("Add", result, b[bias[0]])
    return _clamped(b, result, node.attrs["bounds"])


def _on_images(b: Builder, op: str, node: Node, *operands: str, **attributes: Any) -> str:
    """Adds an operator between transposes to ONNX's NCHW, which the provider cancels again."""
    geometry = {key: node.attrs[key] for key in ("strides", "dilations", "pads")}
    images = b.add("Transpose", b[node.inputs[0]], perm=[0, 3, 1, 2])
    result = b.add(op, images, *operands, **geometry, **attributes)
    return b.add("Transpose", result, perm=[0, 2, 3, 1])


def _conv(b: Builder, node: Node) -> str:
    _, weight, *bias = node.inputs
    count, height, width, depth = weight.shape
    filters = b.source(weight, "filters", (count, depth, height, width))
    result = _on_images(b, "Conv", node, filters, *(b[x] for x in bias), group=node.attrs["groups"])
    return _clamped(b, result, node.attrs["bounds"])


def _conv_transpose(b: Builder, node: Node) -> str:
    _, weight, *bias = node.inputs
    count, height, width, depth = weight.shape
    filters = b.source(weight, "transposed_filters", (depth, count, height, width))
    operands = (filters, *(b[x] for x in bias))
    return _on_images(b, "ConvTranspose", node, *operands, output_padding=node.attrs["extra"])


def _pool(b: Builder, node: Node) -> str:
    op = "MaxPool" if node.op == "max_pool" else "AveragePool"
    return _on_images(b, op, node, kernel_shape=node.attrs["window"])


def _host_mask(b: Builder, node: Node) -> Node | None:
    """Finds the input or constant that an attention's mask is a view of, if there is one."""
    mask = node.inputs[3]
    while not b.is_on_host(mask) and mask.op == "reshape":
        mask = mask.inputs[0]
    return mask if b.is_on_host(mask) else None


def _attention(b: Builder, node: Node) -> str:
    q, k, v, *masks = node.inputs
    queries, added, open_rows = b.add("Mul", b[q], b.number(node.attrs["scale"])), None, None
    for mask in masks:
        if origin := _host_mask(b, node):
            # A wholly masked row has equal weights under a finite fill, and none under the guard.
            is_filled = mask.dtype == bool and node.attrs["fill"] > -inf
            is_zeroed = bool(node.attrs.get("zero_rows")) and not is_filled
            shift = "shifted_open_rows" if is_filled or is_zeroed else "shifted_mask"
            label = f"the softmax of the mask of {_label(node)}"
            added = b.source(origin, shift, mask.shape, mask.shape, label)
            rows = (*mask.shape[:-1], 1)
            kept = b.source(origin, "rows_that_keep_scores", rows, mask.shape)
            queries = broadcast(b, "Mul", [(queries, q.shape), (kept, rows)], q.shape)
            if is_zeroed:
                open_rows = b.source(origin, "open_rows", rows, mask.shape), rows
        else:
            # Without the shift, a row that is -10000 throughout would round its scores away.
            added = b.add("Sub", b[mask], b.add("ReduceMax", b[mask], b.integers([-1])))
    scores = b.add("MatMul", queries, _transposed(b, k))
    b.check(scores, f"the size of a score of {_label(node)}", high=LARGEST_SCORE)
    weights = b.add("Softmax", b.add("Add", scores, added) if added else scores, axis=-1)
    result = b.add("MatMul", weights, b[v])
    if open_rows:
        return broadcast(b, "Mul", [(result, node.shape), open_rows], node.shape)
    return result


_LOWERINGS: dict[str, Callable[[Builder, Node], str]] = {
    **dict.fromkeys(DIRECT, _direct),
    **dict.fromkeys(BINARY, _binary),
    **dict.fromkeys(REDUCTIONS, _reduction),
    **dict.fromkeys(("elu", "leaky_relu"), _with_alpha),
    **dict.fromkeys(("max_pool", "avg_pool"), _pool),
    "clamp": lambda b, node: b.add("Clip", b[node.inputs[0]], *map(b.number, node.attrs["bounds"])),
    "exp": lambda b, node: b.add("Exp", _clamped(b, b[node.inputs[0]], _EXPONENTS)),
    "sqrt": _with_domain("Sqrt", 0),
    "log": _with_domain("Log", SMALLEST_NORMAL),
    "div": _div,
    "reshape": lambda b, node: b.reshape(b[node.inputs[0]], node.shape),
    "expand": lambda b, node: broadcast(
        b, "Expand", [(b[node.inputs[0]], node.inputs[0].shape)], node.shape
    ),
    "transpose": lambda b, node: b.add(
        "Transpose", b[node.inputs[0]], perm=node.attrs["order"] or (0,)
    ),
    "slice": _slice,
    "pad": _pad,
    "layer_norm": _layer_norm,
    "matmul": _matmul,
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    **dict.fromkeys(ATTENTIONS, _attention),
}


def _nodes_for_htp(b: Builder, partition: Partition) -> list[Node]:
    """Lists the nodes, without reshapes that only lead to a mask which the host prepares."""
    needed = set(partition.outputs)
    for node in reversed(partition.nodes):
        if node in needed:
            has_host_mask = node.op in ATTENTIONS and node.inputs[3:] and _host_mask(b, node)
            needed.update(node.inputs[:3] if has_host_mask else node.inputs)
    return [node for node in partition.nodes if node in needed]


def lower(partition: Partition, options: Options) -> Program:
    b = Builder(partition, checks_range=bool(options["check_range"]))
    for node in _nodes_for_htp(b, partition):
        b[node] = _LOWERINGS[node.op](b, node)
        low, high = node.attrs.get("bounds", _UNBOUNDED)
        if node.op in _MAY_OVERFLOW and max(-low, high) >= LARGEST:
            label = f"the size of the result of {_label(node)}"
            b.check(b[node], label, high=_UNSATURATED, signed=low >= 0)
    return b.program()
