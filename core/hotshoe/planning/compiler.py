"""The whole way from a parsed model to a plan."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Collection, Sequence

import numpy as np

from hotshoe.errors import BackendError
from hotshoe.graph import OPERATORS, Graph, Node, apply, constant
from hotshoe.graph.bindings import Bindings, Shapes
from hotshoe.graph.limits import check_memory
from hotshoe.graph.ops.definition import F32, I32
from hotshoe.graph.ops.quantized import I8, QUANTIZED, Quantization
from hotshoe.passes import PassManager, pipeline
from hotshoe.planning.binding import Template
from hotshoe.planning.encoding import Step, encode
from hotshoe.planning.partitioning import assign, partitions, schedule
from hotshoe.planning.plan import Plan, Summary
from hotshoe.plugins import Program
from hotshoe.plugins.discovery import PORTABLE
from hotshoe.plugins.plugin import Backend
from hotshoe.signature import Array, TensorSpec

_MOST_TEMPLATES = 16
# Those that round activations to 8 bits.
_ROUNDING_OPERATORS = QUANTIZED - {"dequantize"}


class Compiler:
    """Reads and optimizes once, or again where a guard fails; the rest is done for each shape."""

    def __init__(
        self,
        inputs: Sequence[TensorSpec],
        build: Callable[[Bindings], Graph],
        backends: Sequence[Backend],
    ) -> None:
        self._inputs, self._build, self._backends = inputs, build, backends
        added = [each for b in backends for each in b.plugin.hook("hotshoe_passes")() or ()]
        self._passes = PassManager(pipeline(added, with_integers=_has_integer_kernels(backends)))
        self._templates: list[tuple[Bindings, Template]] = []
        self._lock = threading.Lock()

    def compile(
        self, shapes: Shapes, arrays: Sequence[Array] | None
    ) -> tuple[Plan, Collection[int]]:
        """The plan, and the inputs whose values it depends on."""
        graph, decisive = self.bind(shapes, arrays)
        return make_plan(graph, self._backends), decisive

    def bind(self, shapes: Shapes, arrays: Sequence[Array] | None) -> tuple[Graph, Collection[int]]:
        """The graph as the backends see it, and the same inputs."""
        with self._lock:
            bindings, template, values = self._template_for(shapes, arrays)
        return template.bind(values), bindings.decisive.keys()

    def _template_for(
        self, shapes: Shapes, arrays: Sequence[Array] | None
    ) -> tuple[Bindings, Template, list[int]]:
        for bindings, template in self._templates:
            if (values := bindings.values(shapes, arrays)) is not None:
                return bindings, template, values
        bindings = Bindings(self._inputs, shapes, arrays)
        graph = self._build(bindings)
        self._passes.run(graph)
        template = Template(graph)
        self._templates = [(bindings, template), *self._templates[: _MOST_TEMPLATES - 1]]
        return bindings, template, bindings.finish()


def _has_integer_kernels(backends: Sequence[Backend]) -> bool:
    """Whether a quantized layer would run on a backend that was chosen, not merely fall back."""
    shape, unit = (1, 1, 1, 1), Quantization(1.0, 0)
    weights = constant(np.ones(shape, I8)), constant([1], F32), constant([0], I32)
    layer = apply(
        "quantized_conv", Node("input", (), {}, I8, shape), *weights, first=unit, result=unit
    )
    chosen = [backend for backend in backends if backend.name != PORTABLE]
    return backends[0].name == PORTABLE or any(
        backend.plugin.hook("hotshoe_decline", backend.options)(layer) is None for backend in chosen
    )


def make_plan(graph: Graph, backends: Sequence[Backend]) -> Plan:
    check_memory(graph)
    owners, declined = assign(graph, backends)
    runs = schedule(graph, owners, len(backends))
    lowerings = [backend.plugin.hook("hotshoe_lower", backend.options) for backend in backends]
    steps: list[Step] = []
    views: dict[Node, Node] = {}
    results = set(graph.outputs)
    for owner, partition in partitions(graph, runs, backends):
        (node, *others), sources = partition.nodes, partition.inputs
        if node.op == "reshape" and not others and sources and node not in results:
            views[node] = views.get(sources[0], sources[0])
            continue
        program = lowerings[owner](partition)
        if not isinstance(program, Program) or not all(x.constant for x in program.weights):
            name = backends[owner].name
            raise BackendError(f"backend {name!r} gave no Program with constants for its weights")
        steps.append(Step(owner, partition, program))

    costs = {node: OPERATORS[node.op].cost(node) for node in graph.nodes}
    summary = Summary(
        [node.shape for node in graph.outputs],
        [(backends[step.backend].name, step.partition.nodes[0].name) for step in steps],
        [
            (backends[owner].name, [n.name for n in nodes], sum([costs[n] for n in nodes]))
            for owner, nodes in runs
        ],
        declined,
        _in_place(graph, steps, backends),
        [_work(step.partition.nodes, costs) for step in steps],
        not _ROUNDING_OPERATORS.isdisjoint([node.op for node in graph.nodes]),
    )
    constants = [x.constant for step in steps for x in step.program.weights if x.constant]
    return Plan.assemble(encode(graph, steps, views), constants, summary)


def _work(
    nodes: Sequence[Node], costs: dict[Node, int]
) -> tuple[Sequence[str], str, Sequence[int], int]:
    costliest = max(nodes, key=costs.__getitem__)
    return [n.name for n in nodes], costliest.op, costliest.shape, sum([costs[n] for n in nodes])


def _in_place(
    graph: Graph, steps: Sequence[Step], backends: Sequence[Backend]
) -> list[tuple[int, int]]:
    """`portable` can scatter into an input that nothing else reads, rather than into a copy."""
    scatters = [
        node
        for step in steps
        if backends[step.backend].name == PORTABLE
        and (node := step.partition.nodes[0]).op == "scatter_nd"
        and node.inputs[0].op == "input"
        and node in graph.outputs
    ]
    reads = Counter(x for node in graph.nodes for x in node.inputs) if scatters else Counter()
    return [
        (graph.outputs.index(node), graph.inputs.index(node.inputs[0]))
        for node in scatters
        if reads[node.inputs[0]] == 1
    ]
