"""A graph under construction, and the random choices that motifs make."""

import itertools
import math
from contextlib import contextmanager
from random import Random
from typing import NamedTuple

import numpy as np

from support.search.case import Case, Node
from support.search.intervals import F32, Interval, exactly
from support.search.semantics import OPERATORS, require

# These lie around the widths of vectors and of kernels' blocks.
_LONG_SIZES = (1, 4, 4, 7, 8, 9, 16, 17, 33, 67)
_NOT_FINITE = [np.nan, np.inf, -np.inf]
_HUGE = [3e38, -3e38, 1e38, 1e30, -1e20, 1e10, 1.7e9, -1e5, 88.5, -88.5, 100, -104]
_TINY = [0.0, -0.0, -0.0, 1e-40, -1e-40, 2e-38, 1e-30, -1e-20, 1e-7]


class Value(NamedTuple):
    name: str
    bounds: Interval
    sizes: list[int]

    @property
    def shape(self):
        return list(self.sizes)

    @property
    def rank(self):
        return len(self.bounds.shape)

    @property
    def dtype(self):
        return self.bounds.dtype


class Sketch:
    """`g.Add(x, 1.0)` adds a node. An operand that is no `Value` becomes a constant.

    Each graph has a few sizes and a few kinds of numbers of its own (swarm testing), which makes
    coincidences such as square matrices and equal scales common.
    """

    most_elements = 10_000

    def __init__(self, seed, is_tame):
        self.random = Random(seed)
        self._numbers = np.random.RandomState(seed % 2**32)  # Its streams never change.
        self.nodes, self.constants, self.feed, self.known = [], {}, {}, {}
        self._is_tame = is_tame
        self._counter = itertools.count()
        self._sizes = [self.pick(2, 2, 3, 4), self.pick(1, 2, 3, 5), self.pick(*_LONG_SIZES)]
        self._share_of_empty = self.pick(0, 0, 0, 0, 0, 0.1) * (not is_tame)
        self._is_on_grid = self.chance(0.4)
        kinds = [], [], [], _NOT_FINITE, _NOT_FINITE, _HUGE, _TINY, _NOT_FINITE + _HUGE + _TINY
        self._specials = [] if is_tame else self.pick(*kinds)
        self._share_of_specials = self.pick(0.02, 0.1, 0.3)
        self._has_special_constants = self.chance(0.4)

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def size(self):
        if self.chance(self._share_of_empty):
            return 0
        return self.random.choices([*self._sizes, 1], [5, 3, 2, 1])[0]

    def sizes(self, rank):
        return [self.size() for _ in range(rank)]

    def first_shape(self):
        shape = self.sizes(self.pick(0, 1, 2, 2, 3, 3, 3, 4, 4, 5))
        return shape if math.prod(shape) < 2000 else self.first_shape()

    def axis(self, x, extra=0):
        require(x.rank + extra)
        return self.random.randrange(-x.rank - extra, x.rank + extra)

    def floats(self, shape, scale=1.0, is_constant=False):
        require(math.prod(shape) <= 3 * self.most_elements)
        if self._is_on_grid:
            array = self._numbers.randint(-8, 9, shape) / 4
        else:
            array = self._numbers.randint(-2000, 2001, shape) / 1000
        array = array * scale
        if self._specials and (self._has_special_constants or not is_constant):
            # A large tensor gets only a few, lest every result be NaN.
            share = self._share_of_specials * min(1, 30 / max(math.prod(shape), 1))
            is_special = self._numbers.random_sample(shape) < share
            array = np.where(is_special, self._numbers.choice(self._specials, shape), array)
        return np.asarray(array, F32)

    def extremes(self, shape):
        """Special values of every kind, unless the graph is to have none."""
        if self._is_tame:
            return self.floats(shape)
        return np.asarray(self._numbers.choice(_NOT_FINITE * 3 + _HUGE + _TINY, shape), F32)

    def integers(self, shape, dtype, low=None, high=None):
        low = np.iinfo(dtype).min if low is None else low
        high = np.iinfo(dtype).max if high is None else high
        return np.asarray(self._numbers.randint(low, high + 1, shape), dtype)

    def like(self, array, shape):
        """Numbers of the same kind in another shape."""
        if array.dtype == F32 and np.isfinite(array).all():
            return self.floats(shape)
        require(array.size)
        return np.asarray(self._numbers.choice(array.ravel(), shape))

    def name(self, prefix):
        return f"{prefix}{next(self._counter)}"

    def _leaf(self, table, prefix, array):
        name = self.name(prefix)
        table[name] = np.asarray(np.float32(array) if isinstance(array, float) else array)
        self._declare(name, exactly(table[name]))
        return self.value(name)

    def _declare(self, name, bounds):
        self.known[name] = bounds

    def input(self, array):
        return self._leaf(self.feed, "x", array)

    def constant(self, array):
        return self._leaf(self.constants, "w", array)

    def leaf(self, array):
        return self.pick(self.input, self.constant)(array)

    def value(self, name):
        return Value(name, self.known[name], self.known[name].shape)

    def _fits(self, name, shape):
        return (self.known[name].shape, self.known[name].dtype) == (tuple(shape), F32)

    def _earlier(self, names, shape):
        fitting = [name for name in names if self._fits(name, shape)]
        return self.value(self.pick(*fitting)) if fitting and self.chance(0.5) else None

    def weight(self, shape, scale=1.0):
        """A constant, which another node may have too."""
        shared = self._earlier(self.constants, shape)
        return shared or self.constant(self.floats(shape, scale, is_constant=True))

    def tensor(self, shape):
        """Any value of this shape: an earlier one, a new input or a new constant."""
        if earlier := self._earlier(self.known, shape):
            return earlier
        return self.input(self.floats(shape)) if self.chance(0.6) else self.weight(shape)

    def broadcastable(self, shape, may_grow=True):
        """A shape that broadcasts with `shape`. It may have a higher rank."""
        grown = [*[1] * self.pick(0, 0, 1, 2), *shape] if may_grow else shape
        sizes = [self.pick(1, 1, self.size()) if n == 1 and may_grow else n for n in grown]
        kept = self.pick(0, 0.5, 0.5, 1)
        sizes = [n if self.chance(kept) else 1 for n in sizes]
        return sizes[self.pick(0, self.random.randint(0, len(sizes))) :]

    def add(self, op, *operands, outputs=1, is_by_oracle=False, **attributes):
        """Raises ValueError if the operands do not fit."""
        inputs = [
            "" if x is None else (x if isinstance(x, Value) else self.constant(x)).name
            for x in operands
        ]
        names = [self.name("v") for _ in range(outputs)]
        attributes = {key: int(x) if isinstance(x, int) else x for key, x in attributes.items()}
        node = Node(op, inputs, names, attributes, is_by_oracle)
        self._evaluate(node)
        self.nodes.append(node)
        return self.value(names[0]) if outputs == 1 else [*map(self.value, names)]

    def by_oracle(self, op, *operands, **attributes):
        return self.add(op, *operands, is_by_oracle=True, **attributes)

    def _results(self, node, known):
        results = node.bounds(known)
        require([x.low.size <= self.most_elements and x.low.ndim <= 6 for x in results.values()])
        return results

    def _evaluate(self, node):
        self.known |= self._results(node, self.known)

    def __getattr__(self, op):
        if op not in OPERATORS:
            raise AttributeError(op)
        return lambda *operands, **attributes: self.add(op, *operands, **attributes)

    @contextmanager
    def attempt(self):
        """Drops the nodes that are added inside it, if a ValueError ends it."""
        count = len(self.nodes)
        try:
            yield
        except ValueError:
            while len(self.nodes) > count:
                for name in self.nodes.pop().outputs:
                    del self.known[name]
            raise

    def case(self, outputs):
        return Case(self.nodes, self.constants, [self.feed], outputs).pruned()
