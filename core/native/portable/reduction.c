/* Operators that run along one axis, or along neighbouring axes taken as one. */
#include "vector_math.h"

enum { COLUMNS = 64 };

/* The input as [outer, length, inner]. A piece of work is up to COLUMNS of the inner positions. */
typedef struct Lines Lines;
typedef void (*Piece)(const Lines *lines, int64_t outer, int64_t column, int64_t width);
struct Lines {
  const Call *call;
  int64_t length, inner;
  Piece piece;
};

static void run_pieces(const void *context, int64_t first, int64_t end) {
  const Lines *lines = context;
  int64_t pieces = divide_up(lines->inner, COLUMNS);
  for (int64_t i = first; i < end; i++) {
    int64_t column = i % pieces * COLUMNS;
    lines->piece(lines, i / pieces, column, smaller(COLUMNS, lines->inner - column));
  }
}

static HsStatus along(const Call *call, int64_t first_axis, int64_t end_axis, Piece piece) {
  const HsTensor *input = &call->inputs[0];
  Lines lines = {call, span(input, first_axis, end_axis), span(input, end_axis, input->rank),
                 piece};
  int64_t count = span(input, 0, first_axis) * divide_up(lines.inner, COLUMNS);
  for_ranges(call, count, lines.length * smaller(lines.inner, COLUMNS), run_pieces, &lines);
  return HS_OK;
}

#define PIECE(name)                                                                                \
  static void name(const Lines *lines, int64_t outer, int64_t column, int64_t width)
#define START_OF(tensor, T, length) ((T *)(tensor).data + outer * (length) * lines->inner + column)

/* A contiguous line is folded as if it were rows of LANES columns, and those are then combined. */
#define REDUCE(name, T, Total, start, combine, finish)                                             \
  PIECE(name) {                                                                                    \
    int64_t length = lines->length;                                                                \
    const T *input = START_OF(lines->call->inputs[0], const T, length);                            \
    T *output = START_OF(lines->call->output, T, 1);                                               \
    bool contiguous = lines->inner == 1;                                                           \
    int64_t rows = contiguous ? length / LANES : length, lanes = contiguous ? LANES : width;       \
    int64_t stride = contiguous ? LANES : lines->inner;                                            \
    Total totals[COLUMNS];                                                                         \
    for (int64_t j = 0; j < lanes; j++) totals[j] = start;                                         \
    for (int64_t i = 0; i < rows; i++) {                                                           \
      for (int64_t j = 0; j < lanes; j++) totals[j] = combine(totals[j], input[i * stride + j]);   \
    }                                                                                              \
    if (contiguous) {                                                                              \
      for (int64_t j = 1; j < LANES && rows; j++) totals[0] = combine(totals[0], totals[j]);       \
      for (int64_t i = rows * LANES; i < length; i++) totals[0] = combine(totals[0], input[i]);    \
    }                                                                                              \
    for (int64_t j = 0; j < width; j++) output[j] = (T)finish(totals[j]);                          \
  }

#define ARG_REDUCE(name, T, beats)                                                                 \
  PIECE(name) {                                                                                    \
    const T *input = START_OF(lines->call->inputs[0], const T, lines->length);                     \
    int64_t *output = START_OF(lines->call->output, int64_t, 1);                                   \
    T best[COLUMNS];                                                                               \
    for (int64_t j = 0; j < width; j++) best[j] = input[j], output[j] = 0;                         \
    for (int64_t i = 1; i < lines->length; i++) {                                                  \
      for (int64_t j = 0; j < width; j++) {                                                        \
        T x = input[i * lines->inner + j];                                                         \
        bool first_nan = isnan((double)x) && !isnan((double)best[j]);                              \
        if (x beats best[j] || first_nan) best[j] = x, output[j] = i;                              \
      }                                                                                            \
    }                                                                                              \
  }

#define CUMSUM(name, T, Total)                                                                     \
  PIECE(name) {                                                                                    \
    const T *input = START_OF(lines->call->inputs[0], const T, lines->length);                     \
    T *output = START_OF(lines->call->output, T, lines->length);                                   \
    Total totals[COLUMNS] = {0};                                                                   \
    for (int64_t i = 0; i < lines->length * lines->inner; i += lines->inner) {                     \
      for (int64_t j = 0; j < width; j++) output[i + j] = (T)(totals[j] += input[i + j]);          \
    }                                                                                              \
  }

#define PLUS(a, b) ((a) + (b))
#define TIMES(a, b) ((a) * (b))
#define HIGHER(a, b) ((a) > (b) ? (a) : (b))
#define LOWER(a, b) ((a) < (b) ? (a) : (b))
#define AS_IS(total) (total)
#define FLOAT_MEAN(total) ((total) / (double)length)
#define INTEGER_MEAN(total) ((total) / larger(length, 1))

#define PIECES(suffix, T, Total, lowest, highest, higher, lower, mean)                             \
  REDUCE(reduce_sum_##suffix, T, Total, 0, PLUS, AS_IS)                                            \
  REDUCE(reduce_mean_##suffix, T, Total, 0, PLUS, mean)                                            \
  REDUCE(reduce_prod_##suffix, T, Total, 1, TIMES, AS_IS)                                          \
  REDUCE(reduce_max_##suffix, T, T, lowest, higher, AS_IS)                                         \
  REDUCE(reduce_min_##suffix, T, T, highest, lower, AS_IS)                                         \
  ARG_REDUCE(argmax_##suffix, T, >)                                                                \
  ARG_REDUCE(argmin_##suffix, T, <)                                                                \
  CUMSUM(cumsum_##suffix, T, Total)

PIECES(f32, float, double, -INFINITY, INFINITY, MAXIMUM, MINIMUM, FLOAT_MEAN)
PIECES(f64, double, double, -INFINITY, INFINITY, MAXIMUM, MINIMUM, FLOAT_MEAN)
PIECES(i32, int32_t, int64_t, INT32_MIN, INT32_MAX, HIGHER, LOWER, INTEGER_MEAN)
PIECES(i64, int64_t, int64_t, INT64_MIN, INT64_MAX, HIGHER, LOWER, INTEGER_MEAN)

/* The attributes are the axes, one after another. */
#define KERNEL(op)                                                                                 \
  static HsStatus op(const Call *call) {                                                           \
    static const Piece pieces[] = {op##_f32, op##_f64, op##_i32, op##_i64};                        \
    int64_t first = call->attributes[0].integer;                                                   \
    return along(call, first, first + call->attribute_count, pieces[type_of(&call->inputs[0])]);   \
  }

KERNEL(reduce_sum)
KERNEL(reduce_mean)
KERNEL(reduce_prod)
KERNEL(reduce_max)
KERNEL(reduce_min)
KERNEL(argmax)
KERNEL(argmin)
KERNEL(cumsum)

PIECE(softmax_piece) {
  const float *input = START_OF(lines->call->inputs[0], const float, lines->length);
  float *output = START_OF(lines->call->output, float, lines->length);
  if (lines->inner == 1) {
    softmax_row(input, output, lines->length);
    return;
  }
  int64_t end = lines->length * lines->inner;
  float largest[COLUMNS];
  double totals[COLUMNS] = {0};
  for (int64_t j = 0; j < width; j++) largest[j] = -INFINITY;
  for (int64_t i = 0; i < end; i += lines->inner) {
    for (int64_t j = 0; j < width; j++) largest[j] = HIGHER(input[i + j], largest[j]);
  }
  for (int64_t i = 0; i < end; i += lines->inner) {
    for (int64_t j = 0; j < width; j++)
      totals[j] += output[i + j] = exp_f32(input[i + j] - largest[j]);
  }
  for (int64_t i = 0; i < end; i += lines->inner) {
    for (int64_t j = 0; j < width; j++) output[i + j] /= (float)totals[j];
  }
}

static HsStatus softmax(const Call *call) {
  int64_t axis = call->attributes[0].integer;
  return along(call, axis, axis + 1, softmax_piece);
}

/* Normalizes a row whose squares overflow or underflow in float32. */
static void layer_norm_in_double(const Call *call, const float *input, float *output, double mean) {
  int64_t length = size_at(&call->output, -1);
  double squares = 0;
  for (int64_t i = 0; i < length; i++) squares += (input[i] - mean) * (input[i] - mean);
  double scale = 1 / sqrt(squares / (double)length + call->attributes[0].real);
  for (int64_t i = 0; i < length; i++) output[i] = (float)((input[i] - mean) * scale);
  if (call->input_count == 1) return;
  const float *gain = call->inputs[1].data, *bias = call->inputs[2].data;
  for (int64_t i = 0; i < length; i++) output[i] = output[i] * gain[i] + bias[i];
}

PIECE(layer_norm_piece) {
  (void)width;
  const Call *call = lines->call;
  int64_t length = lines->length;
  const float *input = START_OF(call->inputs[0], const float, length);
  float *restrict output = START_OF(call->output, float, length);
  double sum = 0, squares = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < length; i++) sum += input[i];
  float mean = (float)(sum / (double)length);
#pragma omp simd reduction(+ : squares)
  for (int64_t i = 0; i < length; i++) squares += (input[i] - mean) * (input[i] - mean);
  double variance = squares / (double)length + call->attributes[0].real;
  if (variance < 1e-30 || isinf(variance)) {
    layer_norm_in_double(call, input, output, sum / (double)length);
    return;
  }
  float scale = (float)(1 / sqrt(variance));
  if (call->input_count == 1) {
    for (int64_t i = 0; i < length; i++) output[i] = (input[i] - mean) * scale;
    return;
  }
  const float *gain = call->inputs[1].data, *bias = call->inputs[2].data;
  for (int64_t i = 0; i < length; i++) output[i] = (input[i] - mean) * scale * gain[i] + bias[i];
}

static HsStatus layer_norm(const Call *call) {
  return along(call, call->output.rank - 1, call->output.rank, layer_norm_piece);
}

#define NAMED(op) {#op, .run = op}

const Kernel PER_ISA(reduction_kernels)[] = {
    NAMED(reduce_sum),
    NAMED(reduce_mean),
    NAMED(reduce_prod),
    NAMED(reduce_max),
    NAMED(reduce_min),
    NAMED(argmax),
    NAMED(argmin),
    NAMED(cumsum),
    NAMED(softmax),
    NAMED(layer_norm),
    {0},
};
