"""Fusing attention keeps what masks, guards and scales do to NaN, infinities and huge values."""

import itertools

import numpy as np
import pytest

import hotshoe
from support.backends import require
from support.models import Builder, floats, optimized, oracle

NAN, INF, LOWEST = np.nan, np.inf, float(np.finfo(np.float32).min)


@pytest.fixture(params=["portable", "jit", "xnnpack"])
def backend(request):
    require(request.param)
    return [request.param]


def attention(mask, fill=-INF, guard=None, scale=1.0, shape=(3, 4), width=2):
    (queries, keys), b = shape, Builder()
    q, k, v = (
        b.input(n, (rows, width)) for n, rows in zip("qkv", (queries, keys, keys), strict=True)
    )
    logits = b.MatMul(b.Mul(q, scale), b.Transpose(k))
    if "bias" in mask:
        logits = b.Add(logits, b.input("bias", shape))
    if "keep" in mask:
        logits = b.Where(b.input("keep", shape, "bool"), logits, fill)
    if "drop" in mask:
        logits = b.Where(b.input("drop", shape, "bool"), fill, logits)
    weights = b.Softmax(logits)
    if guard == "isnan":
        weights = b.Where(b.IsNaN(weights), 0.0, weights)
    elif guard == "safe":
        is_open = b.ReduceMax(b.Not(b.Equal(logits, -INF)), [-1])
        weights = b.Where(b.Not(is_open), 0.0, weights)
    return b.model(b.MatMul(weights, v))


def unfused(feed, fill=-INF, guard=None):
    with np.errstate(all="ignore"):
        logits = feed["q"] @ feed["k"].T + feed.get("bias", np.float32(0))
        keep = ~feed["drop"] if "drop" in feed else feed.get("keep", True)
        logits = np.where(keep, logits, np.float32(fill))
        powers = np.exp(logits - logits.max(-1, keepdims=True))
        weights = powers / powers.sum(-1, keepdims=True)
        zeroed = {"isnan": np.isnan(weights), "safe": (logits == -INF).all(-1, keepdims=True)}
        return (np.where(zeroed.get(guard, False), 0, weights)[..., None] * feed["v"]).sum(1)


def one_query(key, **masks):
    arrays = {"q": [[4]], "k": [[1], [key]], "v": [[5], [7]]}
    return {name: np.float32(values) for name, values in arrays.items()} | masks


@pytest.mark.parametrize("fill", [-INF, LOWEST, -1e4])
@pytest.mark.parametrize("key", [NAN, INF, -INF, 1e38])
def test_a_key_that_is_not_selected_does_not_matter(key, fill, backend):
    model = attention(["keep"], fill, shape=(1, 2), width=1)
    feed = one_query(key, keep=np.array([[True, False]]))
    assert hotshoe.load(model, backend)(feed)[0] == oracle(model, feed)[0] == 5


@pytest.mark.parametrize("name", ["vulkan", "coreai"])
def test_a_key_that_is_not_selected_does_not_matter_on_a_device(name):
    model = attention(["keep"], shape=(1, 2), width=1)
    module = hotshoe.load(model, require(name))
    for key in (NAN, INF, 1e38):
        assert module(one_query(key, keep=np.array([[True, False]])))[0] == 5


@pytest.mark.parametrize("key", [NAN, INF])
def test_a_mask_that_is_added_lets_nan_through(key, backend):
    model = attention(["bias"], shape=(1, 2), width=1)
    feed = one_query(key, bias=np.float32([[0, -INF]]))
    assert np.isnan(hotshoe.load(model, backend)(feed)[0]).all()


@pytest.mark.parametrize("scale", [0.125, 1e-30])
def test_a_scale_before_the_product_keeps_it_from_overflowing(scale, backend):
    model = attention(["bias"], scale=scale, shape=(1, 2), width=1)
    feed = one_query(1e38, bias=np.float32([[0, -INF]]))
    assert hotshoe.load(model, backend)(feed)[0] == oracle(model, feed)[0] == 5


@pytest.mark.parametrize("guard", [None, "isnan", "safe"])
@pytest.mark.parametrize("fill", [-INF, LOWEST])
@pytest.mark.parametrize("mask", [[], ["bias"], ["keep"], ["drop"], ["keep", "bias"]], ids=str)
def test_special_values_give_what_the_unfused_graph_gives(mask, fill, guard, backend):
    model = attention(mask, fill, guard)
    assert {node.op for node in optimized(model).nodes} <= {"not", "attention", "masked_attention"}
    module = hotshoe.load(model, backend, threads=1)
    # The first query sees no key, and no query sees the last key.
    keep = np.tri(3, 4, -1, dtype=bool)
    masks = {"keep": keep, "drop": ~keep, "bias": np.where(keep, floats(3, 4), np.float32(fill))}
    places = [("q", 0), ("q", 1), ("k", 0), ("k", 3), ("v", 0), ("v", 3)]
    for (name, row), value in itertools.product(places, [1, NAN, INF, -INF]):
        feed = {"q": floats(3, 2), "k": np.abs(floats(4, 2, seed=1)), "v": floats(4, 2, seed=2)}
        feed[name][row, 0] = value
        feed |= {each: masks[each] for each in mask}
        np.testing.assert_allclose(
            module(feed)[0], unfused(feed, fill, guard), atol=1e-5, err_msg=f"{name}[{row}]={value}"
        )
