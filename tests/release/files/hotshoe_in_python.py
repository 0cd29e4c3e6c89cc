"""A plugin with no native half, which uses every hook. It computes `neg` and `matmul`."""

import json

import numpy as np

from hotshoe.graph import OPERATORS
from hotshoe.passes import Pass
from hotshoe.plugins import BackendSpec, Device, Option, Program, hookimpl

HOTSHOE_HOOKS = (1, 0)

seen = set()


class Executable:
    def __init__(self, step):
        self.op = json.loads(bytes(step.blob))
        self.weights = [
            np.frombuffer(
                step.packed(lambda index=index: step.read_weight(index).tobytes()), weight.dtype
            ).reshape(weight.shape)
            for index, weight in enumerate(step.weights)
        ]
        assert step.inputs[0].dtype == step.outputs[0].dtype == np.float32
        assert step.inputs[0].shape[0] == step.outputs[0].shape[0]
        assert step.options["mode"] in ("plain", "other")
        assert step.threads >= 1

    def run(self, inputs, outputs):
        outputs[0][...] = self.op["sign"] * (
            inputs[0] @ self.weights[0] if self.weights else inputs[0]
        )

    def close(self):
        self.weights = []


class Runtime:
    options = (
        Option(key="mode", default="plain", help="A string.", choices=("plain", "other")),
        Option("count", 1, "An int.", limits=(1, 9), run_time_only=True),
        Option("is_absent", False, "Makes the probe fail."),
        Option("folder", "", "Moves the cache.", (), (0, 0), True),
    )

    def probe(self, options):
        if options["is_absent"]:
            raise RuntimeError("there is no device; plug one in")
        return Device(description="NumPy", rank=2, is_emulated=True, identity="1", is_float16=False)

    def init(self, step):
        return Executable(step)


def one_by_one(partition, options):
    seen.add("group")
    return [[node] for node in partition.nodes]


@hookimpl
def hotshoe_backend():
    return BackendSpec(Runtime(), max_nodes=None, cache_dir_option="folder", group=one_by_one)


@hookimpl
def hotshoe_decline(node, options):
    assert options["count"] >= 1
    assert set(node.attrs) <= set(OPERATORS[node.op].attributes)
    return None if node.op in ("neg", "matmul") else "it has no such operator"


@hookimpl
def hotshoe_lower(partition, options):
    (node,) = partition.nodes
    assert [*partition.outputs] == [node]
    assert [*partition.inputs] == [x for x in node.inputs if not x.constant]
    weights = [x for x in node.inputs if x.constant]
    if node.op == "matmul":
        assert weights[0].shape == (3, 2)
    blob = json.dumps({"sign": -1 if node.op == "neg" else 1}).encode()
    return Program(blob=blob, weights=weights)


@hookimpl
def hotshoe_passes():
    return [Pass("look", lambda graph: seen.add("pass"))]


@hookimpl(optionalhook=True)
def hotshoe_hook_of_a_later_release():
    return None
