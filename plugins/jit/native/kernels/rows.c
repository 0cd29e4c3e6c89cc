/* Reductions, and what is built on them: pooling, softmax and layer norm. */
#include <float.h>

#include "functions.h"
#include "internal.h"

/* Sums go block by block, which keeps the rounding error of a long row small. */
enum { BLOCK = 64 * LANES };

INLINE float neutral(const Reduction reduction) {
  return reduction == SUM ? 0 : reduction == LARGEST ? -INFINITY : INFINITY;
}

INLINE Vector combined(Vector a, Vector b, const Reduction reduction) {
  return reduction == SUM ? a + b : reduction == LARGEST ? op_max(a, b) : op_min(a, b);
}

INLINE void pool_vectors(float *target, const float *source, const Pool *p, int64_t room,
                         const Reduction reduction, const int count) {
  Vector totals[4];
  UNROLL for (int v = 0; v < count; v++) totals[v] = splat(neutral(reduction));
  for (int64_t y = 0; y < p->rows; y++) {
    const float *pixel = source + y * p->row_stride;
    /* Each row by itself, so that rows overlap in the CPU and round less. */
    Vector parts[4];
    UNROLL for (int v = 0; v < count; v++) parts[v] = load(pixel + v * LANES);
    for (int64_t x = 1; x < p->columns; x++) {
      pixel += p->column_stride;
      UNROLL for (int v = 0; v < count; v++) {
        parts[v] = combined(parts[v], load(pixel + v * LANES), reduction);
      }
    }
    UNROLL for (int v = 0; v < count; v++) totals[v] = combined(totals[v], parts[v], reduction);
  }
  UNROLL for (int v = 0; v < count; v++) {
    store_within(target + v * LANES, totals[v] * p->factor, room);
  }
}

INLINE void pool_with(float *target, const float *source, const Pool *p,
                      const Reduction reduction) {
  int64_t i = 0;
  for (; i + 4 * LANES <= p->channels; i += 4 * LANES) {
    pool_vectors(target + i, source + i, p, LANES, reduction, 4);
  }
  if (i + 2 * LANES <= p->channels) {
    pool_vectors(target + i, source + i, p, LANES, reduction, 2);
    i += 2 * LANES;
  }
  for (; i < p->channels; i += LANES) {
    pool_vectors(target + i, source + i, p, p->channels - i, reduction, 1);
  }
}

void KERNEL(pool)(float *target, const float *source, const Pool *p) {
  switch (p->reduction) {
  case SUM: pool_with(target, source, p, SUM); break;
  case LARGEST: pool_with(target, source, p, LARGEST); break;
  case SMALLEST: pool_with(target, source, p, SMALLEST); break;
  }
}

/* The sum of the row's distances from `centre`, or of their squares. */
INLINE float sum_about(const float *row, int64_t count, float centre, const bool squares) {
  Vector total = splat(0);
  int64_t i = 0;
  while (i + 4 * LANES <= count) {
    Vector parts[4] = {splat(0), splat(0), splat(0), splat(0)};
    for (int64_t end = smaller(i + 4 * BLOCK, count); i + 4 * LANES <= end; i += 4 * LANES) {
      UNROLL for (int v = 0; v < 4; v++) {
        Vector x = load(row + i + v * LANES) - centre;
        parts[v] = squares ? fused(x, x, parts[v]) : parts[v] + x;
      }
    }
    total += (parts[0] + parts[1]) + (parts[2] + parts[3]);
  }
  for (; i < count; i += LANES) {
    Vector x = first_of(load(row + i) - centre, count - i, 0);
    total = squares ? fused(x, x, total) : total + x;
  }
  return sum_of(total);
}

float KERNEL(reduce)(const float *row, int64_t count, Reduction reduction) {
  if (reduction == SUM) return sum_about(row, count, 0, false);
  float sign = reduction == LARGEST ? 1 : -1;
  Vector best = splat(-INFINITY), nan = splat(0);
  for (int64_t i = 0; i < count; i += LANES) {
    Vector x = load(row + i) * sign;
    if (i + LANES > count) x = first_of(x, count - i, -INFINITY);
    best = at_least(best, x);
    nan += choose(is_nan(x), x, splat(0));
  }
  return sum_of(nan) + sign * largest_of(best);
}

void KERNEL(layer_norm)(float *target, const float *row, int64_t count, const float *gain,
                        const float *bias, float epsilon) {
  float mean = sum_about(row, count, 0, false) / (float)count;
  float scale = 1 / sqrtf(sum_about(row, count, mean, true) / (float)count + epsilon);
  for (int64_t i = 0; i < count; i += LANES) {
    Vector x = (load(row + i) - mean) * scale;
    store_within(target + i, gain ? fused(x, load(gain + i), load(bias + i)) : x, count - i);
  }
}

/* Stores exp(row - largest), and returns its sum. */
INLINE float exponentiate(float *target, const float *row, int64_t count, float largest) {
  Vector total = splat(0);
  int64_t i = 0;
  while (i + LANES <= count) {
    Vector part = splat(0);
    for (int64_t end = smaller(i + BLOCK, count); i + LANES <= end; i += LANES) {
      Vector power = falling_power((load(row + i) - largest) * LOG2_E);
      store(target + i, power);
      part += power;
    }
    total += part;
  }
  if (i < count) {
    Vector power = falling_power((load(row + i) - largest) * LOG2_E);
    store_first(target + i, power, count - i);
    total += first_of(power, count - i, 0);
  }
  return sum_of(total);
}

void KERNEL(softmax)(float *target, const float *row, int64_t count) {
  Vector best = splat(-INFINITY);
  int64_t i = 0;
  for (; i + LANES <= count; i += LANES) best = at_least(best, load(row + i));
  if (i < count) best = at_least(best, first_of(load(row + i), count - i, -INFINITY));
  float factor = 1 / exponentiate(target, row, count, largest_of(best));
  KERNEL(copy)(target, 0, target, 0, 1, count, &factor);
}

/* Scales and masks a row, fills its last vector with -infinity, and returns its largest score. */
INLINE float prepare_scores(float *row, int64_t count, float scale, const float *mask,
                            const bool is_mask_a_row) {
  Vector best = splat(-INFINITY), same = splat(mask ? *mask : 0);
  int64_t i = 0;
  for (; i + LANES <= count; i += LANES) {
    Vector x = fused(load(row + i), splat(scale), is_mask_a_row ? load(mask + i) : same);
    store(row + i, x);
    best = at_least(best, x);
  }
  if (i < count) {
    Vector x = fused(load(row + i), splat(scale), is_mask_a_row ? load(mask + i) : same);
    x = first_of(x, count - i, -INFINITY);
    store(row + i, x);
    best = at_least(best, x);
  }
  return largest_of(best);
}

/* One pass over all the rows and then the other, so that neighbouring rows overlap in the CPU. */
void KERNEL(soften)(const Scores *given) {
  const Scores s = *given;
  for (int64_t r = 0; r < s.rows; r++) {
    float *row = s.data + r * s.stride;
    const float *mask = s.mask ? s.mask + r * s.mask_stride : NULL;
    float best = mask && s.mask_step ? prepare_scores(row, s.columns, s.scale, mask, true)
                                     : prepare_scores(row, s.columns, s.scale, mask, false);
    s.correction[r] = s.largest[r];
    /* Finite, so that a block that is wholly masked counts for nothing and gives no NaN. */
    best = best > -FLT_MAX ? best : -FLT_MAX;
    s.largest[r] = best > s.largest[r] ? best : s.largest[r];
  }
  for (int64_t r = 0; r < s.rows; r += LANES) {
    Vector factor = falling_power((load(s.correction + r) - load(s.largest + r)) * LOG2_E);
    store_within(s.correction + r, factor, s.rows - r);
  }
  int64_t padded = (s.columns + LANES - 1) / LANES * LANES;
  for (int64_t r = 0; r < s.rows; r++) {
    float *row = s.data + r * s.stride;
    s.total[r] = s.total[r] * s.correction[r] + exponentiate(row, row, padded, s.largest[r]);
  }
}
