"""Writes each stage of a compilation as text, when HOTSHOE_DUMP names a folder or `stderr`."""

from __future__ import annotations

import itertools
import os
import re
import sys
from collections.abc import Iterable, Iterator
from math import prod
from pathlib import Path

from hotshoe.errors import OptionError
from hotshoe.graph import OPERATORS, Graph, Node
from hotshoe.graph.sizes import Size, SizeTable
from hotshoe.planning.plan import Summary

_MOST_VALUES_SHOWN = 8

_numbers = itertools.count(1)


def _text(value: object) -> str:
    if isinstance(value, Size):
        return value.table.formula(value.terms)
    return f"[{', '.join(map(_text, value))}]" if isinstance(value, tuple) else str(value)


def _type(node: Node) -> str:
    return f"{node.dtype}{_text(node.shape)}"


def _graph_lines(graph: Graph) -> Iterator[str]:
    numbers = {node: number for number, node in enumerate((*graph.inputs, *graph.nodes))}

    def operand(node: Node) -> str:
        if not node.constant:
            # A bound graph does not list the nodes whose results are empty.
            return f"%{numbers[node]}" if node in numbers else f"{_type(node)}{{}}"
        if prod(node.shape) > _MOST_VALUES_SHOWN:
            return f"{_type(node)}#{node.constant.key.hex()[:8]}"
        return f"{_type(node)}{{{', '.join(map(str, node.constant.array().flat))}}}"

    for node, number in numbers.items():
        defaults = OPERATORS[node.op].attributes if node.op in OPERATORS else {}
        # Comparing the texts, and not the values, records no guard.
        texts = {name: _text(value) for name, value in node.attrs.items()}
        attrs = [f"{k}={text}" for k, text in texts.items() if text != _text(defaults.get(k))]
        arguments = ", ".join([*map(operand, node.inputs), *attrs])
        yield f"%{number}: {_type(node)} = {node.op}({arguments})  # {node.name!r}"
    yield f"return {', '.join(map(operand, graph.outputs))}"
    if graph.exit:
        loop = f"loop over region {graph.exit.body.key.hex()[:8]}, then " if graph.exit.body else ""
        yield f"{loop}go to region {graph.exit.next.key.hex()[:8]}"


def _plan_lines(summary: Summary) -> Iterator[str]:
    steps = zip(summary.steps, summary.work, strict=True)
    for number, ((backend, _), (nodes, op, shape, flops)) in enumerate(steps):
        yield f"step {number} on {backend}: {flops:,} FLOPs, mostly {op}{list(shape)}  # {nodes}"
    for node, backend, reason in summary.declined:
        yield f"{backend} declines {node!r}: {reason}"


class Dump:
    """Writes the stages of one model. Their numbers run through the whole process."""

    def __init__(self, target: str) -> None:
        self._target = target
        self._last_graph: list[str] = []

    def graph(self, stage: str, graph: Graph, *, even_if_unchanged: bool = False) -> None:
        lines = [*_graph_lines(graph)]
        if lines == self._last_graph and not even_if_unchanged:
            self._write(f"{stage} (unchanged)", lines if self._target != "stderr" else [])
        else:
            self._write(stage, lines)
        self._last_graph = lines

    def guards(self, sizes: SizeTable) -> None:
        self._write("guards", [f"{text}  # {origin}" for text, origin in sizes.guards()])

    def plan(self, summary: Summary, sizes: SizeTable) -> None:
        """Lowering adds guards, so all are listed again."""
        guards = (f"guard {text}  # {origin}" for text, origin in sizes.guards())
        self._write("plan", [*_plan_lines(summary), *guards])

    def _write(self, stage: str, lines: Iterable[str]) -> None:
        number, text = next(_numbers), "".join(f"{line}\n" for line in lines)
        if self._target == "stderr":
            sys.stderr.write(f"== {stage}\n{text}")
            return
        name = re.sub(r"\W+", "-", stage).strip("-")
        try:
            Path(self._target).mkdir(parents=True, exist_ok=True)
            Path(self._target, f"{os.getpid()}-{number:04}-{name}.txt").write_text(text, "utf-8")
        except OSError as error:
            raise OptionError(
                f"HOTSHOE_DUMP cannot be written: {error}", hint="name a folder, or stderr"
            ) from error
