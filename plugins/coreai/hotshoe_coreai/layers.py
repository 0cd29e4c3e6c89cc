"""Matrix products, convolutions, pooling and normalization, from the SDK's operators.

Hotshoe's images are channels-last and Core AI's channels-first, so each side gets a transpose.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from coreai import authoring as ai
from coreai.authoring import Value

from hotshoe_coreai.indexing import cut
from hotshoe_coreai.tensors import (
    Result,
    clamp,
    constant,
    dtype_of,
    like,
    pad,
    reshape,
    shape_of,
    unsigned,
)

_Sizes = Sequence[int]
_Bounds = Sequence[float]

# These are the values of `zero_rows` of masked_attention.
_NO_ROWS, _MASKED_ROWS, _NAN_ROWS = range(3)


def _channels_first(x: Value) -> Value:
    return ai.transpose(x, unsigned([0, 3, 1, 2]))


def _channels_last(x: Value) -> Value:
    return ai.transpose(x, unsigned([0, 2, 3, 1]))


def _padded_image(x: Value, pads: _Sizes, fill: float) -> Value:
    return pad(_channels_first(x), [0, 0, *pads[:2]], [0, 0, *pads[2:]], like(x, fill))


def _plus(x: Value, optional: Sequence[Value]) -> Value:
    return ai.broadcasting_add(x, optional[0]) if optional else x


def _transposed_matrices(x: Value) -> Value:
    *batch, rows, columns = range(len(shape_of(x)))
    return ai.transpose(x, unsigned([*batch, columns, rows]))


def matmul(
    _: Result, a: Value, b: Value, *bias: Value, transpose_b: bool, bounds: _Bounds
) -> Value:
    product = ai.broadcasting_batch_matmul(a, _transposed_matrices(b) if transpose_b else b)
    return clamp(_plus(product, bias), bounds)


def attention(
    result: Result,
    q: Value,
    k: Value,
    v: Value,
    *masks: Value,
    scale: float,
    fill: float = -np.inf,
    zero_rows: int = _NO_ROWS,
) -> Value:
    # Scaling first where that shrinks, and last where it grows, overflows only if the result does.
    shrinks, last = abs(scale) <= 1, len(result.shape) - 1
    queries = ai.broadcasting_mul(q, like(q, scale)) if shrinks else q
    logits = ai.broadcasting_batch_matmul(queries, _transposed_matrices(k))
    logits = logits if shrinks else ai.broadcasting_mul(logits, like(q, scale))
    for mask in reversed(masks):
        if dtype_of(mask) == np.bool_:
            logits = ai.broadcasting_where(mask, logits, like(q, fill))
        else:
            logits = ai.broadcasting_add(logits, mask)
    weights = ai.softmax(logits, last)
    if zero_rows == _MASKED_ROWS:
        is_open = ai.any_(ai.broadcasting_not_equal(logits, like(q, -np.inf)), [last])
        weights = ai.broadcasting_where(is_open, weights, like(q, 0))
    elif zero_rows == _NAN_ROWS:
        weights = ai.broadcasting_where(ai.not_equal(weights, weights), like(q, 0), weights)
    return ai.broadcasting_batch_matmul(weights, v)


def layer_norm(result: Result, x: Value, *affine: Value, epsilon: float) -> Value:
    last: Any = [len(result.shape) - 1]
    centred = ai.broadcasting_sub(x, ai.reduce_mean(x, last))
    variance = ai.reduce_mean(ai.mul(centred, centred), last)
    deviation = ai.sqrt(ai.broadcasting_add(variance, like(x, epsilon)))
    normal = ai.broadcasting_divide(centred, deviation)
    return _plus(ai.broadcasting_mul(normal, affine[0]), affine[1:]) if affine else normal


def conv(
    _: Result,
    x: Value,
    weight: Value,
    *bias: Value,
    strides: _Sizes,
    dilations: _Sizes,
    pads: _Sizes,
    groups: int,
    bounds: _Bounds,
) -> Value:
    image, filters = _padded_image(x, pads, 0), _channels_first(weight)
    mixed = ai.conv2d(image, filters, unsigned(strides), unsigned(dilations), unsigned(groups))
    return clamp(_plus(_channels_last(mixed), bias), bounds)


def conv_transpose(
    result: Result,
    x: Value,
    weight: Value,
    *bias: Value,
    strides: _Sizes,
    dilations: _Sizes,
    pads: _Sizes,
    groups: int,
    extra: _Sizes,
) -> Value:
    # The SDK wants [input channels, output channels of a group, height, width].
    count, height, width, depth = shape_of(weight)
    grouped = reshape(weight, [groups, count // groups, height, width, depth])
    swapped = ai.transpose(grouped, unsigned([0, 4, 1, 2, 3]))
    filters = reshape(swapped, [groups * depth, count // groups, height, width])
    # Its padding is the same on both sides, so the whole image is made, and then cut to size.
    none = unsigned([0, 0])
    geometry = unsigned(strides), none, unsigned(dilations), none, unsigned(groups)
    whole = _channels_last(ai.conv_transpose2d(_channels_first(x), filters, *geometry))
    whole = pad(whole, [0] * 4, [0, *extra, 0], like(x, 0))
    return _plus(cut(whole, [0, *pads[:2], 0], [1] * 4, result.shape), bias)


def max_pool(
    result: Result, x: Value, *, window: _Sizes, strides: _Sizes, dilations: _Sizes, pads: _Sizes
) -> Value:
    batch, height, width, channels = result.shape
    kind = ai.TensorType((batch, channels, height, width), result.dtype)
    sizes = unsigned(window), unsigned(strides), unsigned(dilations)
    return _channels_last(ai.maxpool2d(kind, _padded_image(x, pads, -np.inf), *sizes, False))


def avg_pool(
    result: Result, x: Value, *, window: _Sizes, strides: _Sizes, dilations: _Sizes, pads: _Sizes
) -> Value:
    def pixels_under_window(axis: int) -> Any:
        corners = np.arange(result.shape[1 + axis]) * strides[axis] - pads[axis]
        taps = corners[:, None] + np.arange(window[axis]) * dilations[axis]
        return ((taps >= 0) & (taps < shape_of(x)[1 + axis])).sum(1)

    counts = np.outer(pixels_under_window(0), pixels_under_window(1)).astype(result.dtype)
    sizes = unsigned(window), unsigned(strides), unsigned(dilations)
    sums = ai.sumpool2d(_padded_image(x, pads, 0), *sizes)
    return _channels_last(ai.broadcasting_divide(sums, constant(counts)))
