/* The loop around a generated chain. The file that includes this defines INPUTS and SCALARS before
 * it, and `evaluate` after it. */
#include "functions.h"
#include "kernels.h"

/* A wrapper around the compiler may add flags after ours. The chain then stays interpreted. */
#if defined(__FAST_MATH__) || __FINITE_MATH_ONLY__
#error "fast math would change the results"
#endif

/* Each operator is applied to a few vectors before the next one is. A chain is one long line of
 * dependent instructions, so this interleaving is what hides their latency. */
enum { INTERLEAVE = 4 };
typedef Vector Value[INTERLEAVE];

#define DEFINE_VALUE(name, expression)                                                             \
  Value name;                                                                                      \
  UNROLL for (int k = 0; k < count; k++) name[k] = expression;

INLINE void evaluate(Value result, Value *given, const int count);

/* Computes `count` vectors of row `r`, from column `i` on. Only a single one may be partial. */
INLINE void run_vectors(const ChainArgs *m, const ChainInput *inputs, const float *scalars,
                        int64_t r, int64_t i, const int count) {
  Value given[INPUTS + SCALARS], result;
  UNROLL for (int s = 0; s < INPUTS; s++) {
    const float *row = inputs[s].data + r * inputs[s].stride;
    if (inputs[s].column_stride) {
      UNROLL for (int k = 0; k < count; k++) given[s][k] = load(row + i + k * LANES);
    } else {
      UNROLL for (int k = 0; k < count; k++) given[s][k] = splat(*row);
    }
  }
  UNROLL for (int s = 0; s < SCALARS; s++) {
    UNROLL for (int k = 0; k < count; k++) given[INPUTS + s][k] = splat(scalars[s]);
  }
  evaluate(result, given, count);
  float *target = m->target + r * m->stride + i;
  UNROLL for (int k = 0; k < count; k++) {
    store_partial(target + k * LANES, canonical_nan(result[k]), count > 1 ? LANES : m->columns - i);
  }
}

__attribute__((visibility("default"))) void hotshoe_jit_chain(const ChainArgs *args) {
  const ChainArgs m = *args;
  ChainInput inputs[INPUTS + 1];
  float scalars[SCALARS + 1];
  UNROLL for (int s = 0; s < INPUTS; s++) inputs[s] = m.inputs[s];
  UNROLL for (int s = 0; s < SCALARS; s++) scalars[s] = m.scalars[s];
  for (int64_t r = 0; r < m.rows; r++) {
    int64_t i = 0;
    for (; i + INTERLEAVE * LANES <= m.columns; i += INTERLEAVE * LANES) {
      run_vectors(&m, inputs, scalars, r, i, INTERLEAVE);
    }
    if (i + 2 * LANES <= m.columns) run_vectors(&m, inputs, scalars, r, i, 2), i += 2 * LANES;
    for (; i < m.columns; i += LANES) run_vectors(&m, inputs, scalars, r, i, 1);
  }
}
