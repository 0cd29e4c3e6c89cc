"""What each pass leaves, and that the result stays ONNX Runtime's."""

from collections import Counter

import numpy as np
import pytest

import hotshoe
from hotshoe.passes import Pass, PassManager, PassOrderError, pipeline
from support.models import (
    Builder,
    assert_close,
    cnn,
    decomposed_layer_norm,
    encoder,
    floats,
    optimized,
    oracle,
)


def operators_after_passes(model, **feed):
    """Also checks the result on both backends."""
    specs = hotshoe.load(model).inputs
    feed = {spec.name: floats(*spec.shape, seed=i) for i, spec in enumerate(specs)} | feed
    for backend in ("portable", "xnnpack"):
        assert_close(hotshoe.load(model, [backend])(feed), oracle(model, feed))
    return [node.op for node in optimized(model).nodes]


def test_constants_fold_and_dead_code_goes():
    b = Builder()
    x = b.input("x", (2, 100))
    b.Tanh(b.Abs(x))
    weight = b.Transpose(b.Mul(b.Exp(b.weight(60, 100)), b.Sqrt(4.0)))
    assert operators_after_passes(b.model(b.MatMul(x, weight))) == ["matmul"]


def test_repeated_work_is_shared():
    b = Builder()
    x = b.input("x", (2, 3))
    assert operators_after_passes(b.model(b.Sub(b.Add(x, 1.0), b.Tanh(b.Add(x, 1.0))))) == [
        "add",
        "tanh",
        "sub",
    ]


def test_a_cnn_keeps_one_transpose_and_no_batch_norm():
    counts = Counter(operators_after_passes(cnn((1, 3, 16, 16))))
    assert (counts["transpose"], counts["conv"]) == (1, 6)
    # The residual's sum and its activation, and the gate's product.
    assert (counts["add"], counts["clamp"], counts["mul"]) == (1, 1, 1)


def test_convolutions_along_one_axis_fuse_too():
    b = Builder()
    x = b.input("x", (2, 4, 9))
    for _ in range(2):
        x = b.Conv(x, b.weight(4, 4, 3))
        x = b.Relu(b.BatchNormalization(x, *[np.abs(b.weight(4)) + 1 for _ in range(4)]))
    assert operators_after_passes(b.model(x)) == [
        "transpose",
        "reshape",
        "conv",
        "conv",
        "reshape",
        "transpose",
    ]


def test_a_result_that_is_used_twice_is_not_folded_into():
    b = Builder()
    product = b.MatMul(b.input("x", (2, 3)), b.weight(3, 3))
    model = b.model(b.Relu(product), b.Mul(product, 2.0))
    assert operators_after_passes(model) == ["matmul", "clamp", "mul"]


def test_a_scale_does_not_pass_through_an_activation():
    b = Builder()
    model = b.model(b.Mul(b.Relu(b.MatMul(b.input("x", (2, 3)), b.weight(3, 3))), -2.0))
    assert operators_after_passes(model) == ["matmul", "mul"]


def test_an_encoder_is_left_with_whole_operators():
    counts = Counter(node.op for node in optimized(encoder(), (2, 5), (2, 5)).nodes)
    assert (counts["attention"], counts["layer_norm"], counts["gelu"], counts["matmul"]) == (
        2,
        5,
        2,
        12,
    )
    assert not counts.keys() & {"softmax", "erf", "reduce_mean", "div", "sizes"}


def test_layer_norm_is_recognized():
    b = Builder(opset=13)
    assert operators_after_passes(
        b.model(decomposed_layer_norm(b, b.input("x", (2, 5, 8)), 8))
    ) == ["layer_norm"]


@pytest.mark.parametrize(
    ("mean_axes", "variance_axes", "found"),
    [([1, 2], [1, 2], True), ([1], [1], False), ([2], [1, 2], False)],
)
def test_layer_norm_over_other_axes(mean_axes, variance_axes, found):
    b = Builder()
    x = b.input("x", (2, 5, 8))
    centred = b.Sub(x, b.ReduceMean(x, mean_axes))
    deviation = b.Sqrt(b.Add(1e-5, b.ReduceMean(b.Mul(centred, centred), variance_axes)))
    assert (
        "layer_norm" in operators_after_passes(b.model(b.Mul(b.Reciprocal(deviation), centred)))
    ) == found


def erf_gate(b, x, divisor=2**0.5):
    return b.Add(b.Erf(b.Div(x, divisor)), 1.0)


def tanh_gate(b, x, cubic=0.044715):
    return b.Add(1.0, b.Tanh(b.Mul(0.7978845608, b.Add(x, b.Mul(cubic, b.Pow(x, 3.0))))))


GELUS = {
    "half last": (lambda b, x: b.Mul(b.Mul(x, erf_gate(b, x)), 0.5), "gelu"),
    "half first": (lambda b, x: b.Mul(b.Mul(x, 0.5), erf_gate(b, x)), "gelu"),
    "half on the gate": (lambda b, x: b.Mul(b.Div(erf_gate(b, x), 2.0), x), "gelu"),
    "tanh": (lambda b, x: b.Mul(b.Mul(0.5, x), tanh_gate(b, x)), "gelu_tanh"),
    "another slope": (lambda b, x: b.Mul(b.Mul(x, 0.5), erf_gate(b, x, 1.41)), None),
    "another cubic": (lambda b, x: b.Mul(b.Mul(x, 0.5), tanh_gate(b, x, 0.05)), None),
    "another factor": (lambda b, x: b.Mul(b.Mul(x, 0.6), erf_gate(b, x)), None),
    "another operand": (lambda b, x: b.Mul(b.Mul(b.Neg(x), 0.5), erf_gate(b, x)), None),
}


@pytest.mark.parametrize("form", GELUS)
def test_gelu_is_recognized_and_its_look_alikes_are_not(form):
    build, expected = GELUS[form]
    b = Builder()
    operators = operators_after_passes(b.model(build(b, b.input("x", (3, 8)))))
    assert operators == [expected] if expected else not {"gelu", "gelu_tanh"} & set(operators)


CAUSAL = np.tri(5, dtype=bool)


def attention(form):
    b = Builder()
    q, k, v = (b.input(name, (2, 3, 5, 4)) for name in "qkv")
    keys = b.Transpose(k, perm=[0, 1, 3, 2])
    if form == "as PyTorch exports it":
        keys = b.Reshape(b.Transpose(b.Reshape(k, [-1, 5, 4]), perm=[0, 2, 1]), [2, 3, 4, 5])
        weights = b.Softmax(
            b.Add(b.MatMul(b.Mul(q, 0.7), b.Mul(keys, 0.7)), b.input("mask", (5, 5)))
        )
        weights = b.Where(b.IsNaN(weights), 0.0, weights)
    elif form == "masked by selection":
        weights = b.Softmax(b.Where(CAUSAL, b.Div(b.MatMul(q, keys), 2.0), -3e38))
    elif form == "with a bias and a mask":
        weights = b.Softmax(
            b.Add(b.Add(b.MatMul(q, keys), b.weight(3, 5, 5)), b.weight(2, 1, 1, 5))
        )
    elif form == "filled with a small number":
        weights = b.Softmax(b.Where(CAUSAL, b.MatMul(q, keys), -1.0))
    else:
        weights = b.Softmax(b.MatMul(q, keys), axis=2 if form == "over the queries" else 3)
    return b.model(
        b.MatMul(weights, v), *([weights] if form == "with its weights as an output" else [])
    )


@pytest.mark.parametrize("form", ["plain", "with a bias and a mask"])
def test_attention_is_recognized(form):
    assert operators_after_passes(attention(form)) == ["attention"]


@pytest.mark.parametrize("form", ["masked by selection", "filled with a small number"])
def test_attention_with_a_selection_is_recognized(form):
    assert operators_after_passes(attention(form)) == ["masked_attention"]


def test_a_wholly_masked_row_still_gives_zeros():
    mask = np.where(CAUSAL, 0, -np.inf).astype(np.float32)
    mask[2] = -np.inf
    operators = operators_after_passes(attention("as PyTorch exports it"), mask=mask)
    assert operators == ["masked_attention"]


@pytest.mark.parametrize("form", ["over the queries", "with its weights as an output"])
def test_what_only_looks_like_attention_is_left(form):
    assert "softmax" in operators_after_passes(attention(form))


def passes(*descriptions):
    """From "A>B,C", a pass A that B and C must follow."""
    parts = [description.partition(">") for description in descriptions]
    return [
        Pass(name, lambda log, name=name: log.append(name), list(filter(None, after.split(","))))
        for name, _, after in parts
    ]


@pytest.mark.parametrize(
    "order", [(), ("A>B", "B>C", "C"), ("B", "A>B", "B"), ("A>B", "B", "A>B", "B")]
)
def test_a_sound_pipeline_runs_in_order(order):
    log = []
    PassManager(passes(*order)).run(log)
    assert log == [description[0] for description in order]


@pytest.mark.parametrize(
    ("order", "problems"),
    [
        (("B", "A>B"), "B must run after A"),
        (("A>B", "B", "A>B"), "B must run after A"),
        (("A>B",), "B must run after A, but is not in the pipeline"),
        (("C", "B>C", "A>B,C"), "C must run after B; B must run after A; C must run after A"),
        (("A>A",), "A must run after A; no order can satisfy the cycle A -> A"),
        (
            ("A>B", "B>C", "C>A"),
            "A must run after C; no order can satisfy the cycle A -> B -> C -> A",
        ),
    ],
)
def test_one_error_lists_every_unmet_constraint(order, problems):
    with pytest.raises(PassOrderError) as caught:
        PassManager(passes(*order))
    assert str(caught.value) == f"the passes are out of order: {problems}"


def test_the_real_passes_have_real_constraints():
    PassManager(pipeline())
    layout_last = sorted(pipeline(), key=lambda each: each.name == "layout")
    with pytest.raises(PassOrderError, match="fold_batch_norm must run after layout"):
        PassManager(layout_last)
    with pytest.raises(PassOrderError, match="dead_code must run after fold_constants"):
        PassManager(pipeline()[:-1])
