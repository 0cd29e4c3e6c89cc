"""Makes a case from a seed."""

import contextlib
from collections import Counter

from support.search.dynamic_motifs import DYNAMIC_MOTIFS
from support.search.dynamic_sketch import DynamicSketch
from support.search.intervals import F32
from support.search.motifs import MOTIFS
from support.search.sketch import Sketch


def generate(seed, families=tuple(MOTIFS), is_tame=False):
    """A tame case has no special values and no empty inputs."""
    g = Sketch(seed, is_tame)
    chosen = g.random.choices(families, k=g.pick(1, 1, 2))
    case = _grown(g, [MOTIFS[family] for family in chosen])
    return _with_second_call(g, case) if g.chance(0.3) else case


def generate_dynamic(seed, families=(*MOTIFS, *DYNAMIC_MOTIFS)):
    """A case with four to eight calls, whose sizes differ."""
    g = DynamicSketch(seed, is_tame=seed % 5 > 0)
    chosen = g.random.choices(families, k=g.pick(1, 2, 2))
    return _grown(g, [(MOTIFS | DYNAMIC_MOTIFS)[family] for family in chosen])


def _grown(g, families):
    weights = sum(map(Counter, families), Counter())
    values = [g.input(g.floats(g.first_shape()))]
    results, count = [], g.pick(2, 3, 4, 6, 8)
    while len(results) < count:
        motif = g.random.choices(list(weights), list(weights.values()))[0]
        x = values[-1] if g.chance(0.6) else g.pick(*values)
        try:
            with g.attempt():
                result = motif(g, g.value(x.name))
        except ValueError:
            if g.chance(0.1):
                values.append(g.input(g.floats([max(size, 1) for size in g.sizes(2)])))
            continue
        results.append(result)
        if result.dtype == F32:
            values.append(result)
    return g.case(_outputs(g, results))


def _outputs(g, results):
    """Whatever no node uses, and some values that nodes do use, even inside a pattern."""
    used = {name for node in g.nodes for name in node.reads}
    computed = [name for node in g.nodes for name in node.outputs]
    names = [node.outputs[0] for node in g.nodes if used.isdisjoint(node.outputs)]
    names += [result.name for result in results if g.chance(0.2) or result.name not in used]
    names += [g.pick(*computed) for _ in range(g.pick(0, 0, 1, 2))]
    return list(dict.fromkeys(names))


def _with_second_call(g, case):
    """Adds a call with other numbers, and with another size if the graph allows one."""
    (first,) = case.feeds
    case = case._replace(is_dynamic=g.chance(0.7))
    sizes = sorted({size for array in first.values() for size in array.shape})
    for old in g.random.sample(sizes, len(sizes)):
        new = g.pick(1, old + 1, 7)
        with contextlib.suppress(ValueError):
            second = {}
            for name, array in first.items():
                shape = [new if size == old else size for size in array.shape]
                second[name] = g.like(array, shape)
            case._replace(feeds=[second]).bounds()
            return case._replace(feeds=[first, second])
    return case
