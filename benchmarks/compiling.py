"""What jit gains from compiling elementwise chains, against interpreting them."""

from __future__ import annotations

import logging
import tempfile
import threading
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

import hotshoe
from measuring import print_table, take_turns
from models import Feed, Model

_WARM_UP_SECONDS = 5
_TURN_SECONDS = 0.5
_CHAIN_SHAPE = (256, 512)


class _BuildCounter(logging.Handler):
    """Counts the toolchain's reports of a library that is ready."""

    count = 0

    def emit(self, record: logging.LogRecord) -> None:
        self.count += record.getMessage().endswith("is ready")


def _chain_heavy_model() -> tuple[bytes, Feed]:
    """Eight stages, each a gated polynomial of cheap operators, with no matrix product."""
    nodes: list[NodeProto] = []

    def add(op: str, *inputs: str) -> str:
        nodes.append(helper.make_node(op, inputs, [f"v{len(nodes)}"]))
        return f"v{len(nodes) - 1}"

    y = "x"
    for _ in range(8):
        polynomial = add("Add", add("Mul", add("Add", add("Mul", y, "a"), "b"), y), "a")
        gated = add("Mul", add("Sigmoid", add("Sub", polynomial, "x")), y)
        y = add("Min", add("Max", add("Add", gated, add("Abs", "x")), "a"), "b")
    values = [helper.make_tensor_value_info(n, TensorProto.FLOAT, _CHAIN_SHAPE) for n in ("x", y)]
    scalars = [
        numpy_helper.from_array(np.array(v, np.float32), n) for n, v in (("a", -0.3), ("b", 1.7))
    ]
    graph = helper.make_graph(nodes, "chains", values[:1], values[1:], scalars)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])
    x = np.random.default_rng(0).standard_normal(_CHAIN_SHAPE, dtype=np.float32)
    return model.SerializeToString(), {"x": x}


def _warm_up(module: hotshoe.Module, feed: Feed) -> None:
    """Hot chains are looked for when the number of calls is a power of two, so it ends at one."""
    end, calls = time.perf_counter() + _WARM_UP_SECONDS, 0
    while time.perf_counter() < end or calls & (calls - 1):
        module(feed)
        calls += 1
    for thread in threading.enumerate():
        if thread.name == "hotshoe-build":
            thread.join()


def _measure(name: str, source: Path | bytes, feed: Feed, threads: int, rounds: int) -> list[str]:
    counter, log = _BuildCounter(), logging.getLogger("hotshoe.toolchain")
    level = log.level
    with tempfile.TemporaryDirectory() as cache:
        load = partial(hotshoe.load, source, "jit", threads=threads, cache_dir=cache)
        interpreted, compiled = load(options={"jit": {"compile_chains": False}}), load()
        log.setLevel(logging.DEBUG)
        log.addHandler(counter)
        _warm_up(compiled, feed)
        log.removeHandler(counter)
        log.setLevel(level)
        if interpreted(feed)[0].tobytes() != compiled(feed)[0].tobytes():
            raise SystemExit(f"{name}: compiled chains changed the result")
        calls = {"interpreted": partial(interpreted, feed), "compiled": partial(compiled, feed)}
        before, after = take_turns(calls, rounds, _TURN_SECONDS).values()
    times = [f"{seconds * 1e3:.2f}" for seconds in (before, after)]
    return [name, str(counter.count), *times, f"{before / after:.2f}"]


def run(models: Sequence[Model], threads: int, rounds: int) -> None:
    rows = [_measure(model.name, model.onnx(), model.feed(), threads, rounds) for model in models]
    rows.append(_measure("elementwise only", *_chain_heavy_model(), threads, rounds))
    headings = ["Model", "New chains compiled", "Interpreted", "Compiled", "Gain"]
    print_table("ms for a call on jit", headings, rows)
