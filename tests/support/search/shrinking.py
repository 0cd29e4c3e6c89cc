"""Makes a failing case small, by greedy delta debugging over nodes, sizes and numbers."""

from itertools import combinations

import numpy as np

from support.search.intervals import F32

_MOST_TRIALS = 400


def _fewer_results(case, _):
    if len(case.feeds) > 1:
        yield from (case._replace(feeds=[feed]) for feed in case.feeds)
    if len(case.feeds) > 2:
        yield from (case._replace(feeds=[*pair]) for pair in combinations(case.feeds, 2))
    if case.labels:
        yield case._replace(labels=None)
    if case.is_dynamic:
        yield case._replace(is_dynamic=False)
    for name in (name for node in case.nodes for name in node.outputs):
        if case.outputs != [name]:
            yield case._replace(outputs=[name])
    if len(case.outputs) > 2:
        for name in case.outputs:
            yield case._replace(outputs=[other for other in case.outputs if other != name])


def _fewer_nodes(case, calls):
    """A node gives way to inputs that hold its results, or to one of its operands."""
    for node in reversed(case.nodes):
        if not set(node.outputs).isdisjoint(case.outputs):
            continue
        rest = case._replace(nodes=[other for other in case.nodes if other is not node])
        with np.errstate(all="ignore"):
            samples = [{name: known[name].sample() for name in node.outputs} for known in calls]
        if node.op == "Shape":
            yield rest._replace(constants=case.constants | samples[0])
            continue
        yield rest._replace(feeds=[a | b for a, b in zip(case.feeds, samples, strict=True)])
        (name, *others), operand = node.outputs, node.inputs[0]
        if operand and not others and calls[0][name].dtype == calls[0][operand].dtype:
            nodes = [
                n._replace(inputs=[operand if x == name else x for x in n.inputs])
                for n in rest.nodes
            ]
            yield rest._replace(nodes=nodes)


def _with_arrays(case, change):
    """`change` takes the name and the value of an input or a constant."""
    constants, *feeds = (
        {name: np.array(change(name, array), order="C") for name, array in arrays.items()}
        for arrays in (case.constants, *case.feeds)
    )
    return case._replace(constants=constants, feeds=feeds)


def _data(case):
    """The inputs and constants, without those that hold shapes and axes."""
    arrays = case.constants | case.feeds[0]
    return {name: array for name, array in arrays.items() if array.dtype != np.int64}


def _smaller_sizes(case, _):
    """Cuts every axis of one size, or else one axis of one array."""
    data = _data(case)
    axes = [(name, axis, size) for name, x in data.items() for axis, size in enumerate(x.shape)]
    groups = [[each for each in axes if each[2] == n] for n in sorted({a[2] for a in axes})[::-1]]
    for group in (*groups, *([each] for each in axes)):
        size = group[0][2]
        for kept in (slice(size // 2), slice(size // 2, None), slice(size - 1)) * (size > 1):

            def cut(name, x, group=group, kept=kept):
                chosen = [(name, axis, n) in group for axis, n in enumerate(x.shape)]
                return x[tuple(kept if is_chosen else slice(None) for is_chosen in chosen)]

            yield _with_arrays(case, cut)


def _plainer_numbers(case, _):
    for name, array in _data(case).items():
        if array.dtype != F32 or array.size == 1:
            continue
        is_ordinary = (np.abs(array) > 1e-3) & (np.abs(array) < 10)
        for plain in (np.where(is_ordinary, array, 1), np.where(is_ordinary, 1, array)):
            if plain.tobytes() != array.tobytes() and len(case.feeds) == 1:
                yield _with_arrays(case, lambda n, x, name=name, to=plain: to if n == name else x)


def shrink(case, fault, find_faults):
    """A smaller case with the same kind of fault on the same engine."""
    trials = 0

    def still_fails(candidate):
        nonlocal trials
        try:
            candidate.bounds()
        except (KeyError, ValueError):  # A body may read a value that is gone.
            return False
        trials += 1
        return any(f.kind == fault.kind for f in find_faults(candidate, [fault.engine]))

    before = None
    while before is not case:
        before = case
        for reduction in (_fewer_results, _fewer_nodes, _smaller_sizes, _plainer_numbers):
            while trials < _MOST_TRIALS:
                candidates = (each.pruned() for each in reduction(case, case.bounds()))
                if not (smaller := next(filter(still_fails, candidates), None)):
                    break
                case = smaller
    return case
