/* The loop around a generated chain. The file that includes this defines INPUTS and SCALARS before
 * it, and `evaluate` after it. */
#include "functions.h"
#include "kernels.h"

INLINE Vector evaluate(const Vector *given);

__attribute__((visibility("default"))) void hotshoe_jit_chain(const ChainArgs *args) {
  const ChainArgs m = *args;
  ChainInput inputs[INPUTS + 1];
  Vector given[INPUTS + SCALARS];
  UNROLL for (int s = 0; s < INPUTS; s++) inputs[s] = m.inputs[s];
  UNROLL for (int s = 0; s < SCALARS; s++) given[INPUTS + s] = splat(m.scalars[s]);
  for (int64_t r = 0; r < m.rows; r++) {
    for (int64_t i = 0; i < m.columns; i += LANES) {
      UNROLL for (int s = 0; s < INPUTS; s++) {
        const float *row = inputs[s].data + r * inputs[s].stride;
        given[s] = inputs[s].column_stride ? load(row + i) : splat(*row);
      }
      store_partial(m.target + r * m.stride + i, canonical_nan(evaluate(given)), m.columns - i);
    }
  }
}
