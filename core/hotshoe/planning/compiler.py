"""The whole way from a parsed model to a plan."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Sequence

import numpy as np

from hotshoe.graph import Graph, Node, apply, constant
from hotshoe.graph.bindings import Bindings, Shapes
from hotshoe.graph.ops.definition import F32, I32
from hotshoe.graph.ops.quantized import I8, Quantization
from hotshoe.passes import PassManager, pipeline
from hotshoe.planning.binding import Template
from hotshoe.planning.lowering import make_plan
from hotshoe.planning.plan import Plan
from hotshoe.plugins.discovery import PORTABLE
from hotshoe.plugins.plugin import Backend
from hotshoe.signature import Array, TensorSpec

_MOST_TEMPLATES = 16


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
