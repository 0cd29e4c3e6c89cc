"""A graph under construction for several calls at once, whose sizes differ."""

import math
from contextlib import contextmanager

import numpy as np

from support.search.case import Case
from support.search.control import Body
from support.search.intervals import F32, exactly
from support.search.semantics import require
from support.search.sketch import Sketch, Value

_CALLS, _FEWEST_CALLS = 8, 4
_MOST_ELEMENTS = 30_000
# These lie around the widths of vectors and of kernels' tiles.
_SHORT = (1, 2, 2, 3, 3, 4, 5, 6)
_MIDDLE = (1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 14, 15, 16, 17, 24, 25)
_LONG = (*_MIDDLE, 28, 31, 32, 33, 47, 48, 49, 63, 64, 65, 67)
_VERY_LONG = (1, 2, 5, 16, 33, 64, 96, 127, 128, 129, 200, 255, 256, 257, 513)


class Varying(int):
    """A size that differs among the calls. It acts as its value in the first."""

    def __new__(cls, each, source=None):
        if len(set(each)) == 1:
            return each[0]
        size = super().__new__(cls, each[0])
        size.each, size.source = tuple(each), source
        return size


def _in_call(shape, call):
    return tuple(n.each[call] if isinstance(n, Varying) else n for n in shape)


def is_varying(shape):
    return any(isinstance(size, Varying) for size in shape)


class _Drawn(np.ndarray):
    """The first call's numbers, which remember the sizes that they were drawn for."""

    def __array_finalize__(self, source):
        sizes = getattr(source, "sizes", None)
        self.sizes = sizes if sizes and tuple(sizes) == self.shape else None


def _drawn(array, shape):
    array = array.view(_Drawn)
    array.sizes = [*shape]
    return array


class DynamicSketch(Sketch):
    """The motifs see the first call. A call that a node does not suit is dropped."""

    most_elements = _MOST_ELEMENTS

    def __init__(self, seed, is_tame):
        super().__init__(seed, is_tame)
        self._feeds = [self.feed, *({} for _ in range(_CALLS - 1))]
        self._calls = dict(enumerate([self.known, *({} for _ in range(_CALLS - 1))]))
        self._share_of_empty = 0
        pools = _SHORT, _MIDDLE, self.pick(_MIDDLE, _LONG, _LONG, _VERY_LONG)
        self._varying = [self.varying_size(pool) for pool in pools]
        self._sizes[2] = self.pick(self._sizes[2], 8, 16, 32)

    def varying_size(self, pool):
        each = [self.pick(*(size for size in pool if 1 < size < 70))]
        each += [self.pick(*pool) * self.chance(0.94) for _ in range(_CALLS - 1)]
        return Varying(each)

    def varying(self):
        return self.pick(*self._varying)

    def size(self):
        return self.varying() if self.chance(0.15) else super().size()

    def first_shape(self):
        """Mostly that of a sequence or an image, whose channels are fixed."""
        (short, middle, long), fixed = self._varying, self.pick(*self._sizes)
        batch = self.pick(1, short)
        return self.pick(
            [long, fixed],
            [batch, long, fixed],
            [batch, fixed, long],
            [batch, self.pick(1, 2, 4), long, fixed],
            [batch, fixed, middle, self.pick(middle, self.varying_size(_MIDDLE))],
            [1, fixed, *self.random.sample([self.pick(short, middle, 6), long], 2)],
            self.random.sample([short, middle, long, 1, fixed], self.pick(1, 2, 3)),
        )

    def floats(self, shape, scale=1.0, is_constant=False):
        return _drawn(super().floats(shape, scale, is_constant), shape)

    def extremes(self, shape):
        return _drawn(super().extremes(shape), shape)

    def integers(self, shape, dtype, low=None, high=None):
        return _drawn(super().integers(shape, dtype, low, high), shape)

    def input(self, array):
        first, sizes = np.asarray(array), getattr(array, "sizes", None) or np.shape(array)
        shapes = [_in_call(sizes, call) for call in range(1, _CALLS)]
        shapes = [s if math.prod(s) <= _MOST_ELEMENTS else first.shape for s in shapes]
        return self._input_of([first, *(np.asarray(self.like(first, s)) for s in shapes)])

    def _input_of(self, arrays):
        name = self.name("x")
        for feed, array in zip(self._feeds, arrays, strict=True):
            feed[name] = array
        for call, known in self._calls.items():
            known[name] = exactly(arrays[call])
        return self.value(name)

    def constant(self, array):
        """What varies cannot be a constant, so it is an input, or is computed from shapes."""
        if isinstance(array, list) and is_varying(array):
            return self._shape_operand(array)
        if is_varying(getattr(array, "sizes", None) or ()):
            require(self.chance(0.4))
            return self.input(array)
        return super().constant(array)

    def _declare(self, name, bounds):
        for known in self._calls.values():
            known[name] = bounds

    def _shape_operand(self, sizes):
        def part(size):
            if not isinstance(size, Varying):
                return [size]
            name, axis = size.source or (None, None)
            if name not in self.known or self.chance(0.1):
                return self._input_of([np.array([n]) for n in size.each])
            return self.Gather(self.Shape(self.value(name)), [axis])

        return self.Concat(*map(part, sizes), axis=0)

    def value(self, name):
        shapes = [self._calls.get(call, self.known)[name].shape for call in range(_CALLS)]
        axes = enumerate(zip(*shapes, strict=True))
        return Value(name, self.known[name], [Varying(each, (name, axis)) for axis, each in axes])

    def _fits(self, name, shape):
        return all(
            (known[name].shape, known[name].dtype) == (_in_call(shape, call), F32)
            for call, known in self._calls.items()
        )

    def _evaluate(self, node):
        super()._evaluate(node)
        for call, known in [*self._calls.items()][1:]:
            try:
                known |= (results := self._results(node, known))
                require([len(x.shape) == len(self.known[n].shape) for n, x in results.items()])
            except ValueError:
                del self._calls[call]
        require(len(self._calls) >= _FEWEST_CALLS)

    @contextmanager
    def attempt(self):
        count, constants = len(self.nodes), dict(self.constants)
        calls = {call: dict(known) for call, known in self._calls.items()}
        try:
            yield
        except ValueError:
            del self.nodes[count:]
            self._calls, self.known, self.constants = calls, calls[0], constants
            raise

    def body(self, build, arguments=(), shaped=0):
        """`build` takes the body's inputs, which are like `arguments`, and gives its outputs.

        The last `shaped` of those have a declared shape.
        """
        first = len(self.nodes)
        inputs = [self.Identity(x) for x in arguments]
        outputs = [self.Identity(x) for x in build(*inputs)]
        nodes, self.nodes = self.nodes[first:], self.nodes[:first]
        for name in (name for node in nodes for name in node.outputs):
            for known in self._calls.values():
                del known[name]
        declared = {x.name: (x.dtype.name, None) for x in outputs}
        for x in outputs[len(outputs) - shaped :]:
            declared[x.name] = x.dtype.name, [None if is_varying([n]) else n for n in x.shape]
        return Body({x.name: x.dtype.name for x in inputs}, nodes[len(inputs) :], declared)

    def case(self, outputs):
        feeds = [self._feeds[call] for call in self._calls]
        self.random.shuffle(feeds)
        labels = self.pick(None, "sizes", "sizes", "axes")
        return Case(self.nodes, self.constants, feeds, outputs, self.chance(0.15), labels).pruned()
