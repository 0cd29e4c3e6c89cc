/* The loop around a generated chain. The file that includes this defines INPUTS and SCALARS before
 * it, and `evaluate` after it. */
#include "functions.h"
#include "kernels.h"

INLINE Vector evaluate(const Vector *given);

__attribute__((visibility("default"))) void hotshoe_jit_chain(const Mapping *mapping) {
  const Mapping m = *mapping;
  Strip strips[INPUTS + 1];
  Vector given[INPUTS + SCALARS];
  UNROLL for (int s = 0; s < INPUTS; s++) strips[s] = m.strips[s];
  UNROLL for (int s = 0; s < SCALARS; s++) given[INPUTS + s] = splat(m.scalars[s]);
  for (int64_t r = 0; r < m.rows; r++) {
    for (int64_t i = 0; i < m.columns; i += LANES) {
      UNROLL for (int s = 0; s < INPUTS; s++) {
        const float *row = strips[s].data + r * strips[s].stride;
        given[s] = strips[s].step ? load(row + i) : splat(*row);
      }
      store_within(m.target + r * m.stride + i, evaluate(given), m.columns - i);
    }
  }
}
