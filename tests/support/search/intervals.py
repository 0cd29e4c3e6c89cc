"""Interval arithmetic: for each element, every value that a right float32 program may give.

Ill-conditioning needs no special case. Cancellation makes an interval wide, and a tie at a rounding
or a comparison makes it hold both answers, for that element and for those computed from it alone.
"""

from functools import reduce
from itertools import product
from typing import NamedTuple

import numpy as np

F32 = np.dtype(np.float32)
LARGEST = float(np.finfo(F32).max)
SMALLEST = 2.4e-38
"""By the backends' docs, a smaller result may be flushed to zero."""
ROUNDING = 2.0**-19
"""The relative error of one operator: 16 to 32 units in the last place."""
# A constant factor may be applied before or after a sum, so a sum may overflow a little early.
LARGEST_SUM = LARGEST / 256
_NUDGE = 1e-300


class Interval(NamedTuple):
    """The ends are float64, with -0 below +0. They are NaN where the element must be NaN."""

    low: np.ndarray
    high: np.ndarray
    nan: np.ndarray
    """Where the element may be NaN."""
    dtype: np.dtype = F32

    @property
    def shape(self):
        return self.low.shape

    @property
    def magnitude(self):
        return np.maximum(np.abs(self.low), np.abs(self.high))

    @property
    def is_point(self):
        is_one = (self.low == self.high) & (np.signbit(self.low) == np.signbit(self.high))
        return (is_one & ~self.nan) | np.isnan(self.low)

    @property
    def is_finite(self):
        return (self.magnitude <= LARGEST) & ~self.nan

    def holds(self, array):
        """Whether each element of `array` is a permitted value."""
        if self.dtype != F32:
            return (self.low <= array) & (array <= self.high)
        with np.errstate(over="ignore"):
            low, high, found = (_ordered(x.astype(F32)) for x in (self.low, self.high, array))
        return np.where(np.isnan(found), self.nan, (low <= found) & (found <= high))

    def sample(self):
        """An array of permitted values."""
        middle = np.where(self.low == self.high, self.low, (self.low + self.high) / 2)
        return middle.astype(self.dtype)

    def moved(self, move):
        """Applies a function that only moves, copies or drops elements."""
        return Interval(*(np.asarray(move(part)) for part in self[:3]), self.dtype)

    def typed(self, dtype):
        return self._replace(dtype=np.dtype(dtype))


def exactly(value):
    array = np.asarray(value)
    wide = array.astype(np.float64)
    return Interval(wide, wide, np.isnan(wide), F32 if array.dtype.kind == "f" else array.dtype)


def _ordered(x):
    """Moves zeros apart, so that comparisons see their signs."""
    x = np.asarray(x, np.float64)
    return x + np.copysign(_NUDGE, x)


def hull(values, dtype=F32):
    """The smallest interval that holds each of these arrays."""
    keys = [_ordered(value) for value in values]
    ends = (reduce(pick, keys) for pick in (np.fmin, np.fmax))
    low, high = (np.where(np.abs(end) <= _NUDGE, end * 0, end) for end in ends)
    return Interval(low, high, np.asarray(reduce(np.logical_or, map(np.isnan, keys))), dtype)


def _extremes(x):
    """The values at which a function that is monotonic on each side of 0 has its extremes."""
    if x.low is x.high:
        return [x.low]
    values = [x.low, x.high]
    if (spans_zero := np.signbit(x.low) & ~np.signbit(x.high)).any():
        values += [np.where(spans_zero, zero, x.low) for zero in (-0.0, 0.0)]
    return [*values, np.where(x.nan, np.nan, x.low)] if x.nan.any() else values


def apply(function, *operands):
    """The image of a function that is monotonic in each operand, on each side of 0."""
    every = product(*map(_extremes, operands))
    return hull([function(*values) for values in every], operands[0].dtype)


def either(a, b):
    return hull([*_extremes(a), *_extremes(b)], a.dtype)


def select(test, a, b):
    """`np.where` with a plain array as its condition."""
    return Interval(*(np.where(test, p, q) for p, q in zip(a[:3], b[:3], strict=True)), a.dtype)


def undecided(x, where):
    """Permits anything at these elements."""
    if x.dtype == F32:
        return select(where, hull([-np.inf, np.inf, np.nan]), x)
    ends = (0, 1) if x.dtype == bool else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return select(where, hull(ends, x.dtype), x)


def any_zero(x):
    """Permits a zero of either sign, where IEEE 754 or the order of a sum leaves the sign open."""
    return x._replace(low=np.where(x.low == 0, -0.0, x.low), high=np.asarray(x.high + 0.0))


def rounded(x, absolute=0.0):
    """Adds the error of a float32 operator.

    A result that overflows keeps its true value as one end, since a fused operator need not
    overflow. A result that underflows may be flushed to zero.
    """
    if x.dtype != F32:
        return undecided(x, (x.low < np.iinfo(x.dtype).min) | (x.high > np.iinfo(x.dtype).max))

    def widened(end, sign):
        error = ROUNDING * np.abs(end) + absolute + SMALLEST * (end != 0)
        end = np.where(np.isfinite(end) & (error > 0), end + sign * error, end)
        return np.where(sign * end > LARGEST, sign * np.inf, end)

    return Interval(widened(x.low, -1), widened(x.high, 1), x.nan)


def _arithmetic(function):
    def operator(a, b):
        a, b = (x if isinstance(x, Interval) else exactly(np.float64(x)) for x in (a, b))
        result = apply(function, a, b)
        is_exact = a.is_point & b.is_point & (result.low.astype(a.dtype) == result.low)
        is_exact &= (result.low == 0) | (np.abs(result.low) >= SMALLEST)
        # After a sum, the operator may be folded into its terms, which leaves a zero's sign open.
        return select(is_exact, result, any_zero(rounded(result)))

    return operator


add, subtract, multiply, divide = map(_arithmetic, (np.add, np.subtract, np.multiply, np.divide))


def _sum_error(magnitude, count):
    """Bounds the rounding of `count` terms in any order. Their errors add up as a random walk."""
    return ROUNDING * magnitude * max(1, count**0.5 / 4) + SMALLEST * count * (magnitude > 0)


def total(x, axis, keepdims=False):
    """The sum along axes, in any order."""

    def summed(part):
        return np.asarray(np.sum(part, axis, keepdims=keepdims))

    def finite(end):
        return np.where(np.isfinite(end), end, 0)

    if x.dtype != F32:
        return rounded(Interval(summed(x.low), summed(x.high), summed(x.nan) > 0, x.dtype))
    magnitude = summed(np.maximum(np.abs(finite(x.low)), np.abs(finite(x.high))))
    error = _sum_error(magnitude, x.low.size / max(magnitude.size, 1))
    may_fall, may_rise = (
        (summed(np.maximum(end, 0)) > LARGEST_SUM) | (summed(end == np.inf) > 0)
        for end in (-x.low, x.high)
    )
    must_fall, must_rise = summed(x.high == -np.inf) > 0, summed(x.low == np.inf) > 0
    low = np.where(must_rise, np.inf, np.where(may_fall, -np.inf, summed(x.low) - error))
    high = np.where(must_fall, -np.inf, np.where(may_rise, np.inf, summed(x.high) + error))
    result = any_zero(Interval(low, high, (summed(x.nan) > 0) | (may_fall & may_rise)))
    is_nan = (summed(np.isnan(x.low)) > 0) | (must_fall & must_rise)
    return select(is_nan, exactly(np.nan), result)


def matmul(a, b):
    """The product of two batches of matrices."""
    if a.shape[-1] != b.shape[-2]:
        raise ValueError("the matrices do not fit")
    magnitude = a.magnitude @ b.magnitude
    if a.is_finite.all() and b.is_finite.all() and (magnitude < LARGEST_SUM).all():
        # Midpoints and radii need no array of all the terms.
        (p, dp), (q, dq) = (((x.high + x.low) / 2, (x.high - x.low) / 2) for x in (a, b))
        middle, radius = p @ q, np.abs(p) @ dq + dp @ b.magnitude
        radius += _sum_error(magnitude, a.shape[-1]) if a.dtype == F32 else 0
        return any_zero(Interval(middle - radius, middle + radius, np.isnan(middle), a.dtype))
    rows, columns = a.moved(lambda x: x[..., None]), b.moved(lambda x: x[..., None, :, :])
    return total(apply(np.multiply, rows, columns), -2)


def largest(x, axis, keepdims=False):
    """The maximum along axes, which is NaN if any element is."""
    low, high = (np.max(end, axis, keepdims=keepdims, initial=-np.inf) for end in x[:2])
    return any_zero(Interval(low, high, np.asarray(x.nan.any(axis, keepdims=keepdims)), x.dtype))


def negative(x):
    return Interval(np.asarray(-x.high), np.asarray(-x.low), x.nan, x.dtype)


def join(parts, axis):
    fields = zip(*(part[:3] for part in parts), strict=True)
    return Interval(*(np.concatenate(field, axis) for field in fields), parts[0].dtype)
