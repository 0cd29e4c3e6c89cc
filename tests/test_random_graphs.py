"""Random graphs: the reader, the passes, the partitioner, the arena and the kernels all at once."""

import os

import numpy as np
import pytest

import hotshoe
from hotshoe.cache import Cache
from hotshoe.graph.sizes import Size, hint
from hotshoe.passes import simplify
from hotshoe.plugins.selection import select
from support.backends import require
from support.models import Builder, floats
from support.search.case import Case, Node
from support.search.engines import ENGINES, find_faults
from support.search.generator import generate, generate_dynamic
from support.search.report import report
from support.search.semantics import OPERATORS

EXAMPLES = int(os.environ.get("HOTSHOE_TEST_EXAMPLES", "24"))
BATCHES = 12


@pytest.mark.parametrize("batch", range(BATCHES))
@pytest.mark.parametrize(
    ("draw", "count"),
    [(generate, EXAMPLES), (generate_dynamic, EXAMPLES // 12)],
    ids=["fixed", "dynamic"],
)
def test_every_engine_gives_the_right_values(draw, count, batch):
    # Where "auto" has a GPU or an NPU to choose, it does not promise the whole range of floats.
    is_on_cpu = all(b.name in ENGINES for b in select("auto", None, Cache(None)).backends)
    engines = [engine for engine in ENGINES if is_on_cpu or engine != "auto"]
    for seed in range(batch, BATCHES * count, BATCHES):
        case = draw(seed)
        if faults := find_faults(case, engines):
            pytest.fail(report(seed, case, faults[0], engines)[1], pytrace=False)


def test_the_graphs_are_varied_and_their_intervals_are_narrow():
    operators, shares = set(), []
    for case in map(generate, range(200)):
        operators |= {node.op for node in case.nodes}
        known = case.bounds()[0]
        for x in (known[name] for name in case.outputs if known[name].low.size):
            with np.errstate(invalid="ignore"):
                is_narrow = ~x.nan & (x.high - x.low < 1e-3 * np.maximum(x.magnitude, 1))
            shares.append(np.mean(x.is_point | is_narrow))
    assert len(operators) > 0.8 * len(OPERATORS)
    assert np.mean(shares) > 0.9


def test_dynamic_graphs_have_control_flow_and_several_shapes():
    cases = [generate_dynamic(seed, ["control"]) for seed in range(6)]
    assert {"If", "Loop", "Scan"} <= {node.op for case in cases for node in case.nodes}
    shapes = [{tuple(x.shape for x in feed.values()) for feed in case.feeds} for case in cases]
    assert np.median([*map(len, shapes)]) >= 5


@pytest.mark.parametrize("draw", [generate, generate_dynamic])
def test_a_seed_always_gives_the_same_graph(draw):
    assert draw(7).source() == draw(7).source() != draw(8).source()


def test_a_missing_guard_is_found(monkeypatch):
    monkeypatch.setenv("HOTSHOE_CACHE_SIZE", "0")
    monkeypatch.setattr(Size, "__lt__", lambda size, other: size.hint < hint(other))
    cases = (generate_dynamic(seed, ["sizes"]) for seed in range(20))
    assert any(find_faults(case, ["portable"]) for case in cases)


@pytest.mark.parametrize(
    ("ops", "x", "right", "wrong"),
    [
        (["Exp"], 1, [2.718282], [2.7183, np.nan]),
        (["Exp"], 100, [np.inf], [3e38, np.nan]),
        (["Log"], np.nan, [np.nan], [88.78, np.inf]),
        (["Neg"], 0, [-0.0], [0.0]),
        (["Floor"], 2, [2], [1]),
        (["Sqrt", "Floor"], 4, [1, 2], [0, 3]),
        (["Sqrt", "Floor"], 5, [2], [1, 3]),
        (["Cos"], 1e10, [0.87311965], [0.8732]),
        (["Exp", "Cos"], 30, [-1, 1], [-4901.76, np.nan]),
    ],
)
def test_an_interval_allows_for_rounding_and_nothing_else(ops, x, right, wrong):
    nodes = [Node(op, [f"v{i}"], [f"v{i + 1}"], {}) for i, op in enumerate(ops)]
    bounds = Case(nodes, {}, [{"v0": np.float32([x])}], []).bounds()[0][f"v{len(ops)}"]
    assert bounds.holds(np.float32(right)).all()
    assert not bounds.holds(np.float32(wrong)).any()


def test_a_wrong_rewrite_is_found_shrunk_and_replayed(monkeypatch):
    monkeypatch.setenv("HOTSHOE_CACHE_SIZE", "0")
    with monkeypatch.context() as patch:
        patch.setitem(simplify._RULES, "max", lambda node: node.inputs[0] + node.inputs[1])
        cases = ((seed, generate(seed, ["elementwise"], is_tame=True)) for seed in range(100))
        found = ((seed, case, find_faults(case, ["portable"])) for seed, case in cases)
        seed, case, (fault,) = next(each for each in found if each[2] and len(each[1].nodes) > 5)
        title, program = report(seed, case, fault, ["onnxruntime", "reference", "portable"])
        assert title == "Max on portable"
        with pytest.raises(AssertionError, match="are wrong"):
            exec(program, {})
    exec(program, {})


@pytest.mark.parametrize("backend", ["portable", "xnnpack", "jit"])
def test_operators_that_could_lose_a_nan(backend):
    b, x = Builder(), floats(1, 2, 2, 2)
    x[0, 0, 0, 0], x[0, 1, 1, 1] = np.nan, -np.inf
    outputs = [
        op(b.input(f"x{i}", x.shape), [2, 3]) for i, op in enumerate((b.ReduceMax, b.ReduceMin))
    ]
    outputs += [b.AveragePool("x0", kernel_shape=[2, 2]), b.Sqrt("x0")]
    results = hotshoe.load(b.model(*outputs), require(backend), strict=True)(x, x)
    with np.errstate(invalid="ignore"):
        expected = [f(x, (2, 3), keepdims=True) for f in (np.max, np.min, np.mean)] + [np.sqrt(x)]
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-6)
