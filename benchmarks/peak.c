/* Fused multiply-adds on registers alone, as fast as a core can issue them. */
#include "vector.h"

enum { SUMS = REGISTERS * 3 / 4 };

/* Returns the FLOPs done. */
__attribute__((visibility("default"))) int64_t spin(int64_t rounds, float *sink) {
  Vector sums[SUMS], factor = splat(*sink), total = splat(0);
  UNROLL for (int i = 0; i < SUMS; i++) sums[i] = splat((float)i);
  for (int64_t round = 0; round < rounds; round++) {
    UNROLL for (int i = 0; i < SUMS; i++) sums[i] = fmadd(sums[i], factor, factor);
  }
  UNROLL for (int i = 0; i < SUMS; i++) total += sums[i];
  *sink = horizontal_sum(total);
  return rounds * SUMS * LANES * 2;
}
