/* A vector of floats, on each instruction set. The kernels use these names and C's + - * / alone.
 *
 * A load may read a whole vector where only its first floats matter: the ABI pads every tensor. */
#ifndef HOTSHOE_JIT_VECTOR_H
#define HOTSHOE_JIT_VECTOR_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
/* For loops over registers, whose bounds are constants once their function is inlined. */
#if defined(__clang__)
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 32")
#endif

/* Each of these defines Vector, Mask, ISA_NAME, LANES, REGISTERS, and:
 *   load, store, splat      store_first(p, x, n) stores n <= LANES floats
 *   fused(a, b, c)          a * b + c
 *   at_least, at_most       (x, bound); a NaN in x stays
 *   less, is_nan, choose    choose(mask, a, b) is a where the mask is set
 *   magnitude, with_sign, root, nearest, below, above
 *   scaled(x, n)            x * 2^n, for a whole n from -126 to 127
 *   sum_of, largest_of      across the lanes; the second need not notice NaN
 *   zip_low, zip_high       a0 b0 a1 b1 ..., from the lower or the upper halves */
#if defined(HOTSHOE_ISA_AVX512)
#include "vector_avx512.h"
#elif defined(HOTSHOE_ISA_AVX2)
#include "vector_avx2.h"
#elif defined(HOTSHOE_ISA_NEON)
#include "vector_neon.h"
#else
#include "vector_scalar.h"
#endif

INLINE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

/* Keeps the compiler from loading `x` again for each of its uses. */
INLINE Vector in_register(Vector x) {
#if defined(HOTSHOE_ISA_AVX512) || defined(HOTSHOE_ISA_AVX2)
  __asm__("" : "+v"(x));
#endif
  return x;
}

/* Stores the floats of `x` that lie within the `room` that is left of a row. */
INLINE void store_within(float *target, Vector x, int64_t room) {
  if (room >= LANES) {
    store(target, x);
  } else {
    store_first(target, x, room);
  }
}

/* The first `count` floats of `x`, and `fill` after them. */
INLINE Vector first_of(Vector x, int64_t count, float fill) {
  static const float places[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return choose(less(load(places), splat((float)count)), x, splat(fill));
}

#endif
