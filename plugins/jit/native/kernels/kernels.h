/* The table of kernels, of which the plugin holds one for each instruction set.
 * A kernel runs on one thread. Sizes are arguments, and strides count floats. */
#ifndef HOTSHOE_JIT_KERNELS_H
#define HOTSHOE_JIT_KERNELS_H

#include <stdbool.h>
#include <stdint.h>

/* What happens to a layer's sums while they are in registers, in this order. */
typedef struct Finish {
  const float *bias;     /* Or NULL. */
  const float *residual; /* Or NULL. A row for each row of the result. */
  int64_t residual_stride;
  float low, high;
} Finish;

/* c = a b, where b is one panel: at most `panel_vectors` vectors wide. */
typedef struct Product {
  int64_t rows, columns;
  const float *a;
  int64_t a_stride;
  const int64_t *row_offsets; /* If not NULL, where each row starts, in place of the stride. */
  /* A row of `a` is `runs` runs of `depth` floats, as the pixels under a window are. */
  int64_t runs, depth;
  const int64_t *run_offsets;
  const float *b;
  int64_t b_stride;
  float *c;
  int64_t c_stride;
  bool accumulates; /* Adds to what is in `c`. */
  Finish finish;
  /* What the next product will read. It is fetched into the cache, evenly, during this one. */
  const float *ahead;
  int64_t ahead_count;
} Product;

/* One output row of a depthwise convolution. */
typedef struct Depthwise {
  int64_t channels, width, output_width;
  int64_t window_width, stride, dilation, left;
  int64_t row_count;        /* Of the window, less those in the padding. */
  const float *const *rows; /* The input under each. */
  int64_t pixel_stride;
  const float *weights; /* [vector of channels][row][column][lane], from the first of `rows`. */
  int64_t weight_stride;
  float *output;
  int64_t output_stride;
  Finish finish;
} Depthwise;

#define WINOGRAD_P 0.625f
#define WINOGRAD_Q 1.5f

/* A square of pixels, and its points in Winograd's domain. It gives `side` x `side` outputs. */
typedef struct Patch {
  int64_t side, channels;
  float *pixels; /* The first that lies in the image. */
  int64_t pixel_stride, row_stride;
  int64_t top, bottom, left, right; /* The part of the square that lies in the image. */
  float *points;
  int64_t point_stride;
} Patch;

typedef enum Reduction { SUM, LARGEST, SMALLEST } Reduction;

/* Reduces a grid of pixels to one, channel by channel, and multiplies it by `factor`. A grid
 * without columns must have no rows. */
typedef struct Pool {
  Reduction reduction;
  int64_t channels, rows, columns, row_stride, column_stride;
  float factor;
} Pool;

/* Turns rows of scores into weights, a block of keys at a time: see `soften`. */
typedef struct Scores {
  int64_t rows, columns, stride;
  float *data;
  float scale;
  const float *mask; /* Or NULL. */
  int64_t mask_stride, mask_step;
  float *largest, *total; /* For each row, over the blocks so far. */
  float *correction;      /* Out: for each row, the factor for what the earlier blocks gave. */
} Scores;

/* An operand of a chain. With a step of 0, each of its rows is one float. */
typedef struct Strip {
  const float *data;
  int64_t stride, step;
} Strip;

/* Each elementwise operator and its number of arguments, in the order of hotshoe_jit.support. */
// clang-format off
#define EACH_FUNCTION(X)                                                                           \
  X(abs, 1) X(neg, 1) X(floor, 1) X(ceil, 1) X(round, 1) X(sqrt, 1) X(exp, 1) X(tanh, 1) X(erf, 1) \
  X(sigmoid, 1) X(gelu, 1) X(gelu_tanh, 1) X(hardswish, 1) X(leaky_relu, 2) X(elu, 2) X(clamp, 3)  \
  X(add, 2) X(sub, 2) X(mul, 2) X(div, 2) X(max, 2) X(min, 2)
// clang-format on
#define COUNT_ONE(name, arguments) +1
enum { FUNCTION_COUNT = 0 EACH_FUNCTION(COUNT_ONE), MOST_VALUES = 48 };

typedef struct Instruction {
  int64_t function, arguments[3];
} Instruction;

/* Elementwise operators in a row. Its values are the strips, the scalars, and then each result. */
typedef struct Chain {
  int64_t strip_count, scalar_count, length;
  Instruction code[];
} Chain;

/* The target may be one of the strips. */
typedef struct Mapping {
  const Chain *chain;
  const Strip *strips;
  const float *scalars;
  int64_t rows, columns;
  float *target;
  int64_t stride;
} Mapping;

typedef void MapFunction(const Mapping *mapping);

typedef struct Kernels {
  const char *isa;
  int64_t lanes, panel_vectors;
  int64_t tile_rows; /* The rows that `multiply` takes at once on a whole panel. */
  void (*multiply)(const Product *product);
  /* target[i] is the product of `x` and row i. */
  void (*dot_rows)(float *target, const float *x, const float *rows, int64_t stride, int64_t count,
                   int64_t depth);
  void (*depthwise)(const Depthwise *row);
  void (*to_points)(const Patch *patch);
  /* The residual is laid out as the pixels are. Returns whether every sum was finite. */
  bool (*from_points)(const Patch *patch, const Finish *finish);
  void (*pool)(float *target, const float *source, const Pool *pool);
  float (*reduce)(const float *row, int64_t count, Reduction reduction);
  /* Replaces each score by exp(score * scale + mask - the largest of those so far). */
  void (*soften)(const Scores *scores);
  void (*softmax)(float *target, const float *row, int64_t count);
  void (*layer_norm)(float *target, const float *row, int64_t count, const float *gain,
                     const float *bias, float epsilon);
  /* Copies rows, each times its factor unless `factors` is NULL. */
  void (*copy)(float *target, int64_t target_stride, const float *source, int64_t stride,
               int64_t rows, int64_t columns, const float *factors);
  /* `rows` and `columns` are the source's. */
  void (*transpose)(float *target, int64_t target_stride, const float *source, int64_t stride,
                    int64_t rows, int64_t columns);
  MapFunction *interpret;
} Kernels;

#endif
