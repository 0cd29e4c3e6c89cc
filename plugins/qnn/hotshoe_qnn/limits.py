"""The ranges within which HTP's float16 is right. Outside them it gives finite, wrong numbers."""

LARGEST = 65504.0
SMALLEST_NORMAL = 2.0**-14
# HTP multiplies by the divisor's reciprocal, which must be a normal number too.
LARGEST_DIVISOR = 1 / SMALLEST_NORMAL
# The sum of these two is in range, and the best masked score lies far below the worst open one.
LARGEST_SCORE = 16000.0
LOWEST_MASK = -40000.0
# Added to a float32 of this size, an ordinary attention score is rounded away.
ABSORBING = 2.0**26
