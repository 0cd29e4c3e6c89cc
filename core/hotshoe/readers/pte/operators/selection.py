"""Selection by value. Where the data decides a result's size, the graph breaks to read it."""

from __future__ import annotations

from hotshoe.graph import Node, apply, build
from hotshoe.graph.build import expand, gather, narrow, reshape
from hotshoe.graph.node import cast
from hotshoe.graph.ops.definition import I32, I64, require
from hotshoe.graph.sizes import product
from hotshoe.readers.composites.movement import positions
from hotshoe.readers.composites.selection import top_k, true_positions, unique, unraveled
from hotshoe.readers.pte.operators.call import Context, Dim, as_tensor, at_least_1d, converts


def _flat(x: Node) -> Node:
    return reshape(x, [product(x.shape)])


@converts("topk.values")
def _top_k(x: Node, count: Dim, axis: int, largest: bool, is_sorted: bool) -> list[Node]:
    return top_k(x, count, axis, largest=largest) if x.rank else [x, as_tensor(0, I64)]


@converts("sort.values")
def _sort(x: Node, axis: int, is_descending: bool) -> list[Node]:
    return _top_k(x, at_least_1d(x).shape[axis], axis, is_descending, True)


@converts("sort.values_stable")
def _stable_sort(x: Node, is_stable: bool | None, axis: int, is_descending: bool) -> list[Node]:
    return _sort(x, axis, is_descending)


@converts("nonzero.out")
def _nonzero(x: Node, *, context: Context) -> Node:
    found = true_positions(x, context.counted)
    return narrow(unraveled(found, at_least_1d(x).shape, axis=1), 1, 0, x.rank)


@converts("masked_select.out")
def _masked_select(x: Node, mask: Node, *, context: Context) -> Node:
    found = true_positions(expand(mask, x.shape), context.counted)
    return gather(_flat(expand(x, mask.shape)), found, 0)


@converts("masked_scatter.out")
def _masked_scatter(x: Node, mask: Node, source: Node) -> Node:
    x, mask = expand(x, mask.shape), expand(mask, x.shape)
    flags = cast(_flat(mask), I64)
    # A masked place reads a source from 1 on, and any other the filler at 0.
    places = reshape(apply("cumsum", flags, axis=0) * flags, x.shape)
    return apply("where", mask, gather(build.pad(_flat(source), [1], [0]), places, 0), x)


@converts("_unique2.out")
def _unique(
    x: Node, is_sorted: bool, with_inverse: bool, with_counts: bool, *, context: Context
) -> list[Node]:
    values, _, inverse, counts = unique(_flat(x), 0, context.counted, is_sorted=True)
    empty = narrow(counts, 0, 0, 0)
    inverse = reshape(inverse, x.shape) if with_inverse or with_counts else empty
    return [values, inverse, counts if with_counts else empty]


@converts("repeat_interleave.Tensor_out")
def _repeated_indices(repeats: Node, _: Dim | None, *, context: Context) -> Node:
    """Gives each index as often as `repeats` says."""

    def running_totals() -> Node:
        counts = cast(_flat(repeats), I64)
        totals = apply("cumsum", build.pad(counts, [0], [1]), axis=0)
        fits = apply(
            "less_equal", 0, build.reduce("reduce_min", build.concat([counts, totals], 0), [0])
        )
        return apply("where", fits, totals, -1)

    totals, count = context.counted(running_totals)
    require(count >= 0, "a number of repeats is negative, or their sum overflows")
    is_past = apply("less_equal", totals, positions(count, 0, 2))
    return build.reduce("reduce_sum", cast(is_past, I32), [1], keep=False)
