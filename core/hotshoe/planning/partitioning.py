"""Gives each node to the first backend that takes it, and groups them into few steps."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from heapq import heappop, heappush

from hotshoe.errors import BackendError, HotshoeError
from hotshoe.graph import OPERATORS, Graph, Node
from hotshoe.graph.ops.quantized import QUANTIZED
from hotshoe.graph.sizes import hint
from hotshoe.plugins import Partition
from hotshoe.plugins.plugin import Backend

Declines = list[tuple[str, str, str]]
_Runs = Sequence[tuple[int, Sequence[Node]]]

# A run is cheap if it has at most this share of the FLOPs of the runs on its two sides.
_CHEAP_SHARE = 0.25


def assign(graph: Graph, backends: Sequence[Backend]) -> tuple[list[int], Declines]:
    """Gives each node's backend by its index, and why each backend before that one passed it on."""
    # The number of a node's reasons is the index of its backend.
    reasons: dict[Node, list[str]] = {}
    for node in graph.nodes:
        own = reasons[node] = []
        while (reason := backends[len(own)].decline(node)) is not None:
            own.append(str(reason))
    owners = [len(own) for own in reasons.values()]
    if any(_gains_from_long_runs(backends[owner]) for owner in set(owners) - {0}):
        runs = schedule(graph, owners, len(backends))
        for owner, nodes in _interruptions(runs, backends):
            reason = f"it is a cheap node between two runs of {backends[owner].name}"
            for node in nodes:
                reasons[node] += [reason] * (owner - len(reasons[node]))
        owners = [len(own) for own in reasons.values()]
    return owners, [
        (node.name, backend.name, reason)
        for node, own in reasons.items()
        for backend, reason in zip(backends, own, strict=False)
    ]


def _gains_from_long_runs(backend: Backend) -> bool:
    """Whether the backend runs many nodes in one step, and at no loss of precision."""
    return backend.plugin.spec.max_nodes != 1 and not backend.is_float16


def _interruptions(
    runs: _Runs, backends: Sequence[Backend]
) -> Iterator[tuple[int, Sequence[Node]]]:
    """Finds each cheap run that lies between two runs of a later backend which also takes it.

    Leaving such a run to that backend makes one step of three. It is done only next to integer
    operators, where a backend without them would cut the model at every activation. Elsewhere the
    order of the backends is followed node by node.
    """
    costs = [sum([hint(OPERATORS[node.op].cost(node)) for node in nodes]) for _, nodes in runs]
    for index in range(1, len(runs) - 1):
        (before, _), (owner, nodes), (after, _) = runs[index - 1 : index + 2]
        if (
            owner < before == after
            and _gains_from_long_runs(backends[after])
            and any(node.op in QUANTIZED for node in (*runs[index - 1][1], *runs[index + 1][1]))
            and costs[index] <= _CHEAP_SHARE * (costs[index - 1] + costs[index + 1])
            and all(backends[after].decline(node) is None for node in nodes)
        ):
            costs[index + 1] += costs[index - 1] + costs[index]
            yield after, nodes


def schedule(
    graph: Graph, owners: Sequence[int], backend_count: int
) -> list[tuple[int, list[Node]]]:
    """Sorts the nodes topologically into runs, staying on a backend while it has a ready node.

    The least preferred backend goes first, so that its few nodes, such as those that build a
    mask, do not cut a preferred backend's run in two.
    """
    position = {node: index for index, node in enumerate(graph.nodes)}
    users: list[list[int]] = [[] for _ in graph.nodes]
    waiting = [0] * len(graph.nodes)
    ready: list[list[int]] = [[] for _ in range(backend_count)]
    for index, node in enumerate(graph.nodes):
        for x in node.inputs:
            if x in position:
                users[position[x]].append(index)
                waiting[index] += 1
        if not waiting[index]:
            ready[owners[index]].append(index)

    runs = []
    while any(ready):
        owner = max(index for index, queue in enumerate(ready) if queue)
        nodes = []
        while ready[owner]:
            index = heappop(ready[owner])
            nodes.append(graph.nodes[index])
            for user in users[index]:
                waiting[user] -= 1
                if not waiting[user]:
                    heappush(ready[owners[user]], user)
        runs.append((owner, nodes))
    return runs


def _with_edges(graph: Graph, pieces: _Runs) -> list[tuple[int, Partition]]:
    """Makes a partition, with its inputs and outputs, of each piece whose results are needed."""
    inputs = []
    for _, nodes in pieces:
        inside = set(nodes)
        outside = [x for node in nodes for x in node.inputs if not x.constant and x not in inside]
        inputs.append(list(dict.fromkeys(outside)))
    needed = set(graph.outputs).union(*inputs)
    return [
        (owner, Partition(nodes, own_inputs, outputs))
        for (owner, nodes), own_inputs in zip(pieces, inputs, strict=True)
        if (outputs := [node for node in nodes if node in needed])
    ]


@contextmanager
def blamed_on(backend: Backend, problem: str) -> Iterator[None]:
    """Reports a failure in a plugin's code as an error about its backend."""
    try:
        yield
    except HotshoeError as error:
        error.backend = error.backend or backend.name
        raise
    except MemoryError:
        raise
    except Exception as error:
        raise BackendError(repr(error), backend=backend.name, problem=problem) from error


def _groups(backend: Backend, partition: Partition) -> Sequence[Sequence[Node]]:
    group = backend.plugin.spec.group
    if group is None:
        return [partition.nodes]
    with blamed_on(backend, "failed to group nodes"):
        groups = group(partition, backend.options)
    waiting, is_sound = set(partition.nodes), True
    for node in (node for nodes in groups for node in nodes):
        is_sound = is_sound and node in waiting and waiting.isdisjoint(node.inputs)
        waiting.discard(node)
    if waiting or not is_sound:
        raise BackendError(
            "its groups must list each node once, after its operands",
            backend=backend.name,
            problem="failed to group nodes",
        )
    return groups


def partitions(
    graph: Graph, runs: Sequence[tuple[int, list[Node]]], backends: Sequence[Backend]
) -> list[tuple[int, Partition]]:
    """Cuts the runs into partitions, by each backend's `max_nodes` and `group`."""
    pieces = []
    for owner, run in runs:
        most = backends[owner].plugin.spec.max_nodes or len(run)
        pieces += [(owner, run[start : start + most]) for start in range(0, len(run), most)]
    whole = _with_edges(graph, pieces)
    if not any(backend.plugin.spec.group for backend in backends):
        return whole
    return _with_edges(
        graph, [(owner, nodes) for owner, part in whole for nodes in _groups(backends[owner], part)]
    )
