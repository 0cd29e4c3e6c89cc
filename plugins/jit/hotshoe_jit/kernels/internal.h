/* What the kernels' files share. */
#ifndef HOTSHOE_JIT_INTERNAL_H
#define HOTSHOE_JIT_INTERNAL_H

#include "kernels.h"
#include "vector.h"

/* A tile of sums, a row of the panel and one float of `a` must fit the registers. */
#define PANEL_VECTORS (REGISTERS == 32 ? 4 : 2)
#define TILE_ROWS 6
#define NARROW_TILE_ROWS 8

INLINE bool clamps(const Finish *finish) {
  return finish->low != -INFINITY || finish->high != INFINITY;
}

INLINE Vector clamped(Vector x, Vector low, Vector high) { return at_most(at_least(x, low), high); }

void multiply(const Product *product);
void dot_rows(float *target, const float *x, const float *rows, int64_t stride, int64_t count,
              int64_t depth);
void depthwise(const Depthwise *row);
void to_points(const Patch *patch);
bool from_points(const Patch *patch, const Finish *finish);
void pool(float *target, const float *source, const Pool *pool);
float reduce(const float *row, int64_t count, Reduction reduction);
void soften(const Scores *scores);
void softmax(float *target, const float *row, int64_t count);
void layer_norm(float *target, const float *row, int64_t count, const float *gain,
                const float *bias, float epsilon);
void copy(float *target, int64_t target_stride, const float *source, int64_t stride, int64_t rows,
          int64_t columns, const float *factors);
void transpose(float *target, int64_t target_stride, const float *source, int64_t stride,
               int64_t rows, int64_t columns);
MapFunction interpret;

#endif
