"""The pass that computes only the rows that a slice keeps."""

import numpy as np
import pytest

import hotshoe
from support.models import Builder, assert_close, floats, optimized, oracle

WIDTH = 8


def block(b, x, mask):
    def heads(order):
        return b.Transpose(b.Reshape(b.MatMul(x, b.weight(WIDTH, WIDTH)), [0, 0, 2, 4]), perm=order)

    scores = b.Add(b.MatMul(heads([0, 2, 1, 3]), heads([0, 2, 3, 1])), mask)
    mixed = b.Transpose(b.MatMul(b.Softmax(scores), heads([0, 2, 1, 3])), perm=[0, 2, 1, 3])
    x = b.Add(x, b.MatMul(b.Reshape(mixed, [0, 0, WIDTH]), b.weight(WIDTH, WIDTH)))
    normal = b.LayerNormalization(x, b.weight(WIDTH) + 1)
    return b.Add(x, b.Tanh(b.MatMul(normal, b.weight(WIDTH, WIDTH))))


def transformer(finish):
    b = Builder()
    x, mask = b.input("x", ("batch", "length", WIDTH)), b.input("mask", ("length", "length"))
    return b.model(*finish(b, block(b, x, mask)))


def rows_of_products(model):
    """Also checks the result at several lengths."""
    module = hotshoe.load(model)
    for batch, length in ((2, 7), (1, 3), (3, 12)):
        feed = {"x": floats(batch, length, WIDTH), "mask": floats(length, length)}
        assert_close(module(feed), oracle(model, feed))
    nodes = optimized(model, (2, 7, WIDTH), (7, 7)).nodes
    return sorted(int(node.shape[1]) for node in nodes if node.op == "matmul")


@pytest.mark.parametrize("token", [0, 2, -1])
def test_one_token_needs_only_the_keys_and_values_of_the_others(token):
    model = transformer(lambda b, x: [b.Gather(x, np.int64(token), axis=1)])
    assert rows_of_products(model) == [1, 1, 1, 7, 7]


def test_a_run_of_tokens_narrows_too():
    model = transformer(lambda b, x: [b.Slice(x, [0], [2], [1])])
    assert rows_of_products(model) == [2, 2, 2, 7, 7]


@pytest.mark.parametrize(
    "finish",
    [
        lambda b, x: [b.Gather(x, np.int64(0), axis=1), x],
        lambda b, x: [b.Gather(x, np.int64(token), axis=1) for token in (0, 1)],
        lambda b, x: [b.Gather(b.Softmax(x, axis=1), np.int64(0), axis=1)],
        lambda b, x: [b.Gather(x, np.int64(1), axis=2)],
    ],
    ids=["also whole", "two tokens", "mixed across tokens", "a column"],
)
def test_rows_that_something_needs_are_kept(finish):
    assert rows_of_products(transformer(finish)) == [7] * 5
