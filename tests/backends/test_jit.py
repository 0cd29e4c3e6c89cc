"""What jit fuses, against NumPy in float64. tests/test_operators.py has the operators alone."""

import re

import numpy as np
import pytest

import hotshoe
from hotshoe.cache import Cache
from hotshoe.graph import apply
from hotshoe.plugins.selection import select
from hotshoe.testing.graphs import Runner, assert_agrees
from hotshoe.toolchain import supported_isas
from support.backends import PROFILES, require
from support.jit_graphs import CASES, Net, causal, random_outputs, silu
from support.models import assert_close, cnn, encoder, floats, oracle, tokens

TOLERANCE = PROFILES["jit"].tolerance


@pytest.fixture(autouse=True)
def installed():
    require("jit")


def backends(**options):
    return select(["jit"], {"jit": options}, Cache(None)).backends


def check(net, outputs, chosen, threads=(3,)):
    """Gives the plan's steps and the results."""
    graph = net.graph(*outputs)
    values = net.values(graph)
    for count in threads:
        runner = Runner(graph, chosen, count)
        results = runner(list(net.fed.values()))
        for node, result in zip(outputs, results, strict=True):
            assert_agrees(result, values[node], TOLERANCE)
    return runner.plan.summary().steps, results


@pytest.mark.parametrize("isa", supported_isas())
@pytest.mark.parametrize("case", CASES)
def test_fused_nodes_agree_with_numpy(case, isa):
    (build, step_count), net = CASES[case], Net()
    steps, _ = check(net, build(net), backends(isa=isa), threads=(1, 2, 5))
    assert [backend for backend, _ in steps] == ["jit"] * step_count


@pytest.mark.parametrize("group", range(2))
def test_tangled_graphs(group):
    chosen = backends()
    for seed in range(group * 150, (group + 1) * 150):
        net = Net(seed)
        try:
            check(net, random_outputs(net), chosen)
        except Exception as error:
            error.add_note(f"with seed {seed}")
            raise


def test_a_chain_s_source_holds_no_name_number_or_shape_of_the_model():
    from hotshoe_jit.chains import chain_of
    from hotshoe_jit.codegen import chain_source

    def source(name, factor, *shape):
        net = Net()
        graph = net.graph(net.clamp(silu(net.input(*shape) * factor), bounds=(0.0, factor)))
        for node in (*graph.inputs, *graph.nodes):
            node.name = name
        return chain_source(chain_of(graph.nodes).key)

    assert source("first", 0.5, 3, 4) == source("second", 1234.5, 77)
    assert re.findall(r"op_(\w+)", source("x", 2.0, 5)) == ["mul", "sigmoid", "mul", "clamp"]


@pytest.mark.parametrize("isa", supported_isas())
@pytest.mark.parametrize("side", [2, 3, 4])
@pytest.mark.parametrize("bounds", [(-np.inf, np.inf), (0.0, 6.0)])
def test_winograd_spreads_nan_and_infinity_no_further_than_the_window(side, bounds, isa):
    from hotshoe_jit.layers import winograd_tile_size

    net = Net()
    shape = {2: (1, 7, 9, 128), 3: (1, 9, 9, 48), 4: (1, 23, 27, 32)}[side]
    x = net.input(*shape)
    net.fed[x][0, [0, 4, 6], [0, 4, 8], 3] = np.nan, np.inf, -np.inf
    y = net.convolve(x, shape[3], 3, bounds=bounds)
    assert winograd_tile_size(y) == side
    _, (result,) = check(net, [y], backends(isa=isa))
    assert np.isnan(result).any(-1).sum() == 4


def test_winograd_can_be_turned_off():
    net = Net()
    y = net.convolve(net.input(1, 24, 24, 32), 32, 3)
    results = [check(net, [y], backends(winograd=setting))[1] for setting in (True, False)]
    assert not np.array_equal(*results)


@pytest.mark.parametrize(
    ("operand", "value", "fill"),
    [(1, np.nan, -np.inf), (2, np.inf, -np.inf), (1, 3000, -1000), (0, 3000, -1000)],
    ids=["NaN key", "infinite value", "key beyond the mask", "query beyond the mask"],
)
def test_a_masked_block_counts_if_it_could_change_the_result(operand, value, fill):
    net = Net()
    operands = [net.input(values=np.round(net.floats(1, 300, 8))) for _ in range(3)]
    net.fed[operands[operand]][0, 290 if operand else 5, 0] = value
    net.fed[operands[1]][0, 280, 0] = 9
    y = net.attention(*operands, net.input(values=causal(300, fill)), scale=1.0)
    check(net, [y], backends())


def test_a_row_that_is_wholly_masked_is_nan():
    net = Net()
    mask = causal(300, -np.inf)
    mask[7] = -np.inf
    y = net.attention(*(net.input(1, 300, 8) for _ in range(3)), net.input(values=mask), scale=1.0)
    _, (result,) = check(net, [y], backends())
    assert np.flatnonzero(np.isnan(result).any(-1)).tolist() == [7]


@pytest.mark.parametrize("op", ["reduce_max", "reduce_min", "reduce_sum", "softmax", "max_pool"])
def test_nan_passes_through_a_reduction(op):
    net = Net()
    x = net.input(2, 4, 4, 37)
    net.fed[x][0, 1, 2, 20] = np.nan
    ways = {"softmax": [{"axis": 3}], "max_pool": [{"window": (2, 2)}]}
    outputs = [apply(op, x, **attrs) for attrs in ways.get(op, [{"axes": (3,)}, {"axes": (1, 2)}])]
    assert all(np.isnan(result).any() for result in check(net, outputs, backends())[1])


def test_whole_models_at_many_sizes():
    module = hotshoe.load(cnn(), "jit", strict=True)
    for shape in ((1, 3, 96, 96), (3, 3, 47, 29), (2, 3, 9, 14)):
        feed = {"image": floats(*shape)}
        assert_close(module(feed), oracle(cnn(), feed))
    module = hotshoe.load(encoder(), "jit")
    for batch, length in ((2, 19), (1, 1), (3, 64)):
        assert_close(module(tokens(batch, length)), oracle(encoder(), tokens(batch, length)))


@pytest.mark.parametrize("isa", supported_isas())
def test_auto_prefers_it_to_xnnpack_only_where_it_was_measured_faster(isa):
    require("xnnpack")
    order = [b.name for b in select("auto", {"jit": {"isa": isa}}, Cache(None)).backends]
    assert (order.index("jit") < order.index("xnnpack")) == (isa in ("avx512", "avx2"))


def test_an_instruction_set_that_the_cpu_lacks_is_refused():
    lacking = next(isa for isa in ("neon", "avx2") if isa not in supported_isas())
    with pytest.raises(hotshoe.BackendUnavailableError, match=f"lacks {lacking}"):
        hotshoe.load(cnn(), "jit", options={"jit": {"isa": lacking}})


@pytest.mark.parametrize(
    ("group", "message"),
    [
        (lambda run, _: [[node] for node in reversed(run.nodes)], "after its operands"),
        (lambda run, _: [run.nodes[:1]], "each node once"),
        (lambda run, _: [run.nodes, run.nodes[-1:]], "each node once"),
        (lambda run, _: 1 / 0, "failed to group nodes: ZeroDivisionError"),
    ],
)
def test_the_core_refuses_unsound_groups(group, message, monkeypatch):
    chosen, net = backends(), Net()
    monkeypatch.setattr(chosen[0].plugin, "spec", chosen[0].plugin.spec._replace(group=group))
    with pytest.raises(hotshoe.BackendError, match=message):
        Runner(net.graph(silu(net.input(4))), chosen)
