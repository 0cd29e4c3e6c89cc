"""A graph with its inputs, in a form that is easy to edit, to print and to turn into ONNX."""

from functools import partial
from itertools import starmap
from typing import NamedTuple

import numpy as np
from onnx import helper, numpy_helper

from support.models import value_info
from support.search.control import CONTROL, Body
from support.search.intervals import exactly
from support.search.onnx_runtime import around_result
from support.search.semantics import OPERATORS, require

OPSET = 23
_MOST_IN_A_BODY = 30_000


class Node(NamedTuple):
    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict
    is_by_oracle: bool = False
    """Whether its intervals come from ONNX Runtime's result, and not from `semantics`."""

    @property
    def bodies(self):
        return [x for x in self.attributes.values() if isinstance(x, Body)]

    @property
    def reads(self):
        return [*self.inputs, *(name for body in self.bodies for name in body.captures)]

    def bounds(self, known, visit=None):
        """The intervals of its results, by name. Raises ValueError if its operands do not fit.

        `visit` is given each node of a body once it has run, and the values that are known then.
        """
        operands = [known[name] if name else None for name in self.inputs]
        if self.is_by_oracle:
            return dict(
                zip(self.outputs, around_result(self.proto(), operands, OPSET), strict=True)
            )
        run = partial(_run_body, known, visit)
        meaning = partial(CONTROL[self.op], run) if self.bodies else OPERATORS[self.op]
        try:
            with np.errstate(all="ignore"):
                results = meaning(*operands, **self.attributes)
        except IndexError as error:
            raise ValueError(error) from error
        results = results if isinstance(results, list) else [results]
        return dict(zip(self.outputs, results, strict=True))

    def proto(self):
        attributes = {
            k: _graph(x) if isinstance(x, Body) else x for k, x in self.attributes.items()
        }
        return helper.make_node(*self[:3], **attributes)


def _run_body(outer, visit, body, arguments):
    known = outer | dict(zip(body.inputs, arguments, strict=True))
    for node in body.nodes:
        known |= node.bounds(known, visit)
        if visit:
            visit(node, known)
        require([known[name].low.size <= _MOST_IN_A_BODY for name in node.outputs])
    for name, (_, declared) in body.outputs.items():
        sizes = zip(declared, known[name].shape, strict=True) if declared is not None else ()
        require([wanted in (None, size) for wanted, size in sizes])
    return [known[name] for name in body.outputs]


def _graph(body):
    # Only a loop has integer and boolean inputs, which are its iteration and its condition.
    inputs = [value_info(n, t, None if t == "float32" else ()) for n, t in body.inputs.items()]
    outputs = [value_info(name, *declared) for name, declared in body.outputs.items()]
    return helper.make_graph([node.proto() for node in body.nodes], "body", inputs, outputs)


class Case(NamedTuple):
    nodes: list[Node]
    constants: dict[str, np.ndarray]
    feeds: list[dict[str, np.ndarray]]
    """The inputs of each call of one module. An axis whose size differs among them is dynamic."""
    outputs: list[str]
    is_dynamic: bool = False
    """Whether all other axes are dynamic too."""
    labels: str | None = None
    """Dynamic axes share a name if they have the same "sizes", or are the same "axes"."""

    def bounds(self):
        """For each call, the interval of every value."""
        calls = []
        for feed in self.feeds:
            known = {name: exactly(array) for name, array in (self.constants | feed).items()}
            for node in self.nodes:
                known |= node.bounds(known)
            calls.append(known)
        return calls

    def _declared(self, axis, sizes):
        if len(set(sizes)) == 1 and not self.is_dynamic:
            return sizes[0]
        return {"sizes": "n" + "_".join(map(str, sizes)), "axes": f"axis{axis}"}.get(self.labels)

    def model(self, bounds):
        inputs = []
        for name, array in self.feeds[0].items():
            axes = zip(*(feed[name].shape for feed in self.feeds), strict=True)
            shape = [*starmap(self._declared, enumerate(axes))]
            inputs.append(value_info(name, array.dtype, shape))
        graph = helper.make_graph(
            [node.proto() for node in self.nodes],
            "search",
            inputs,
            [value_info(name, bounds[0][name].dtype, None) for name in self.outputs],
            [numpy_helper.from_array(array, name) for name, array in self.constants.items()],
        )
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=11).SerializeToString()

    def pruned(self):
        """The case without what its outputs do not need."""
        needed, nodes = set(self.outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                needed.update(node.reads)
                nodes.insert(0, node)
        constants, *feeds = (
            {name: array for name, array in arrays.items() if name in needed}
            for arrays in (self.constants, *self.feeds)
        )
        return self._replace(nodes=nodes, constants=constants, feeds=feeds)

    def source(self):
        """A Python expression for the case. It needs the names that `report` imports."""
        nodes = "".join(f"        Node{tuple(node)},\n" for node in self.nodes)
        feeds = ", ".join(map(_arrays_source, self.feeds))
        return (
            f"Case(\n    nodes=[\n{nodes}    ],\n    constants={_arrays_source(self.constants)},\n"
            f"    feeds=[{feeds}],\n    outputs={self.outputs},\n"
            f"    is_dynamic={self.is_dynamic},\n    labels={self.labels!r},\n)"
        )


def _arrays_source(arrays):
    def source(array):
        # The text of a float32 is the shortest that reads back as the same number.
        values = str(array.astype(str).tolist()).replace("'", "")
        if array.size == 0:
            return f"np.zeros({array.shape}, '{array.dtype}')"
        return f"np.array({values}, '{array.dtype}')"

    return "{" + "".join(f"\n        {n!r}: {source(x)}," for n, x in arrays.items()) + "\n    }"
