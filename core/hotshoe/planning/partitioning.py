"""Gives each node to the first backend that takes it, and groups them into few steps."""

from __future__ import annotations

from collections.abc import Sequence
from heapq import heappop, heappush

from hotshoe.errors import BackendError, HotshoeError
from hotshoe.graph import Graph, Node
from hotshoe.plugins import Partition
from hotshoe.plugins.plugin import Backend

Declines = list[tuple[str, str, str]]
_Pieces = Sequence[tuple[int, Sequence[Node]]]


def assign(graph: Graph, backends: Sequence[Backend]) -> tuple[list[int], Declines]:
    """For each node its backend's index; and who declined which node, and why."""
    owners: list[int] = []
    declines: Declines = []
    judges = [backend.plugin.hook("hotshoe_decline", backend.options) for backend in backends]
    for node in graph.nodes:
        owner = 0
        while (reason := judges[owner](node)) is not None:
            declines.append((node.name, backends[owner].name, str(reason)))
            owner += 1
        owners.append(owner)
    return owners, declines


def schedule(
    graph: Graph, owners: Sequence[int], backend_count: int
) -> list[tuple[int, list[Node]]]:
    """Runs of nodes with one backend. It stays on a backend for as long as any node there is ready.

    The least preferred backend goes first, so that the odd jobs that it gets, such as building a
    mask, are out of the way before they can cut a preferred one's run in two.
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


def _bounded(graph: Graph, pieces: _Pieces) -> list[tuple[int, Partition]]:
    """The pieces whose results are needed, with what each takes and gives."""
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


def _groups(backend: Backend, partition: Partition) -> Sequence[Sequence[Node]]:
    group = backend.plugin.spec.group
    if group is None:
        return [partition.nodes]
    try:
        groups = group(partition, backend.options)
    except (HotshoeError, MemoryError):
        raise
    except Exception as error:
        raise BackendError(f"backend {backend.name!r} failed to group nodes: {error!r}") from error
    waiting, is_sound = set(partition.nodes), True
    for node in (node for nodes in groups for node in nodes):
        is_sound = is_sound and node in waiting and waiting.isdisjoint(node.inputs)
        waiting.discard(node)
    if waiting or not is_sound:
        raise BackendError(
            f"the groups of backend {backend.name!r} must list each node once, after its operands"
        )
    return groups


def partitions(
    graph: Graph, runs: Sequence[tuple[int, list[Node]]], backends: Sequence[Backend]
) -> list[tuple[int, Partition]]:
    """The runs, cut as each backend asks."""
    pieces = []
    for owner, run in runs:
        most = backends[owner].plugin.spec.max_nodes or len(run)
        pieces += [(owner, run[start : start + most]) for start in range(0, len(run), most)]
    whole = _bounded(graph, pieces)
    if not any(backend.plugin.spec.group for backend in backends):
        return whole
    return _bounded(
        graph, [(owner, nodes) for owner, part in whole for nodes in _groups(backends[owner], part)]
    )
