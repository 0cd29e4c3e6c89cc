"""Compiles a parsed model to a plan: builds the graph, optimizes it, binds sizes and lowers it."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, NamedTuple

from hotshoe.graph import Graph, Node
from hotshoe.graph.bindings import Bindings, Shapes
from hotshoe.passes import Pass, PassManager, final_passes, pipeline
from hotshoe.passes.decomposition import decompose, is_decomposable, should_decompose
from hotshoe.planning.binding import Template
from hotshoe.planning.lowering import make_plan
from hotshoe.planning.partitioning import blamed_on
from hotshoe.planning.plan import Plan
from hotshoe.plugins.plugin import Backend
from hotshoe.signature import Array, TensorSpec

if TYPE_CHECKING:
    from hotshoe.planning.dump import Dump

_MOST_TEMPLATES = 16


class _Optimized(NamedTuple):
    """The model as it is for every call that passes the guards of `bindings`."""

    bindings: Bindings
    fused: Template
    decomposable: list[Node]
    decomposed: dict[frozenset[Node], Template]
    """Copies of `fused`, by the nodes that are decomposed in each."""


def _passes_of(backend: Backend) -> list[Pass]:
    """Gives a plugin's passes. A failure in one names the backend, so that "auto" can move on."""
    return [
        each._replace(run=blamed_on(backend, f"failed in the pass {each.name!r}")(each.run))
        for each in backend.plugin.passes()
    ]


def _requested_dump() -> Dump | None:
    if not (target := os.environ.get("HOTSHOE_DUMP")):
        return None
    from hotshoe.planning.dump import Dump

    return Dump(target)


class Compiler:
    """Reads and optimizes once, or again where a guard fails; the rest is done for each shape.

    `backends` are in order of preference. The last one takes whatever the others decline.
    """

    def __init__(
        self,
        inputs: Sequence[TensorSpec],
        build: Callable[[Bindings], Graph],
        backends: Sequence[Backend],
    ) -> None:
        self._inputs, self._build, self._backends = inputs, build, backends
        added = [each for b in backends for each in _passes_of(b)]
        self._passes = PassManager(pipeline(added)).passes
        self._final_passes = final_passes(added)
        self._preferred = backends[:-1]
        self._optimized: list[_Optimized] = []
        self._lock = threading.Lock()
        self._dump = _requested_dump()

    def compile(
        self, shapes: Shapes, arrays: Sequence[Array] | None
    ) -> tuple[Plan, Collection[int]]:
        """Gives the plan, and the indices of the shape inputs, whose values it depends on."""
        graph, shape_inputs = self.bind(shapes, arrays)
        if self._dump:
            self._dump.graph("bound", graph, even_if_unchanged=True)
        plan = make_plan(graph, self._backends)
        if self._dump:
            self._dump.plan(plan.summary())
        return plan, shape_inputs

    def bind(self, shapes: Shapes, arrays: Sequence[Array] | None) -> tuple[Graph, Collection[int]]:
        """Gives the graph as the backends see it, and the indices of the shape inputs."""
        with self._lock:
            for model in self._optimized:
                if graph := self._bound(model, lambda b: b.values(shapes, arrays)):
                    break
            else:
                model = self._optimize(shapes, arrays)
                graph = self._bound(model, Bindings.first_values)
        assert graph
        return graph, model.bindings.shape_inputs.keys()

    def _optimize(self, shapes: Shapes, arrays: Sequence[Array] | None) -> _Optimized:
        bindings = Bindings(self._inputs, shapes, arrays, traces_guards=bool(self._dump))
        graph = self._build(bindings)
        self._run(self._passes, graph, "read", bindings)
        bindings.finish()
        decomposable = [*filter(is_decomposable, graph.nodes)] if self._preferred else []
        model = _Optimized(bindings, Template(graph), decomposable, {})
        self._optimized = [model, *self._optimized[: _MOST_TEMPLATES - 1]]
        return model

    def _bound(
        self, model: _Optimized, evaluate: Callable[[Bindings], list[int] | None]
    ) -> Graph | None:
        """Gives the concrete graph, or None if a guard fails.

        A backend may decline a node for its size, so each shape decides anew what to decompose.
        """
        if (values := evaluate(model.bindings)) is None:
            return None
        graph, bound = model.fused.bind(values)
        declined = frozenset(
            node
            for node in model.decomposable
            if 0 not in bound[node].shape and should_decompose(bound[node], self._is_taken)
        )
        if not declined:
            return graph
        if declined not in model.decomposed:
            if len(model.decomposed) >= _MOST_TEMPLATES:
                model.decomposed.clear()
            model.decomposed[declined] = self._decomposed(model, declined)
            # The new nodes may have brought sizes and guards of their own.
            if (values := evaluate(model.bindings)) is None:
                return None
        return model.decomposed[declined].bind(values)[0]

    def _is_taken(self, node: Node) -> bool:
        return any(backend.decline(node) is None for backend in self._preferred)

    def _decomposed(self, model: _Optimized, nodes: Collection[Node]) -> Template:
        graph, copies = model.fused.graph.copy()
        decompose(graph, {copies[node] for node in nodes})
        self._run(self._final_passes, graph, "decomposed", model.bindings)
        return Template(graph)

    def _run(self, passes: Sequence[Pass], graph: Graph, stage: str, bindings: Bindings) -> None:
        """Runs the passes. In a dump, `stage` is the title of the graph that they start from."""
        if self._dump:
            self._dump.graph(stage, graph, even_if_unchanged=True)
        for each in passes:
            each.run(graph)
            if self._dump:
                self._dump.graph(each.name, graph)
        if self._dump:
            self._dump.guards(bindings.sizes)
