#include "gemm.h"
#include "vector_math.h"

enum { TRANSPOSE_B, LOW, HIGH };

typedef struct Matmul {
  const Call *call;
  int64_t count, rows, depth, columns;
  int64_t depth_stride, column_stride; /* These are the right operand's. */
  const float *right;
  float *panels;
} Matmul;

static int64_t matrix_count(const HsTensor *tensor) { return span(tensor, 0, tensor->rank - 2); }

static Matmul matmul_of(const Call *call) {
  const HsTensor *output = &call->output;
  int64_t depth = size_at(&call->inputs[0], -1), columns = size_at(output, -1);
  bool transposed = call->attributes[TRANSPOSE_B].integer;
  Matmul matmul = {.call = call,
                   .count = matrix_count(output),
                   .rows = size_at(output, -2),
                   .depth = depth,
                   .columns = columns,
                   .depth_stride = transposed ? 1 : columns,
                   .column_stride = transposed ? depth : 1};
  if (matrix_count(&call->inputs[1]) == 1) {
    matmul.rows *= matmul.count;
    matmul.count = 1;
  }
  return matmul;
}

static int64_t packed_size(const Call *call, int64_t layout[8]) {
  if (type_of(&call->output) != F32) return 0;
  Matmul matmul = matmul_of(call);
  layout[0] = TILE_COLUMNS;
  layout[1] = call->attributes[TRANSPOSE_B].integer;
  return matrix_count(&call->inputs[1]) * panel_floats(matmul.depth, matmul.columns) * 4;
}

static void pack_range(const void *context, int64_t first, int64_t end) {
  const Matmul *matmul = context;
  int64_t per_matrix = divide_up(matmul->columns, TILE_COLUMNS);
  for (int64_t panel = first; panel < end; panel++) {
    int64_t column = panel % per_matrix * TILE_COLUMNS;
    const float *matrix = matmul->right + panel / per_matrix * matmul->depth * matmul->columns;
    pack_panels(matrix + column * matmul->column_stride, matmul->depth,
                smaller(TILE_COLUMNS, matmul->columns - column), matmul->depth_stride,
                matmul->column_stride, matmul->panels + panel * matmul->depth * TILE_COLUMNS);
  }
}

static void pack(const Call *call, const float *source, float *packed) {
  Matmul matmul = matmul_of(call);
  matmul.right = source;
  matmul.panels = packed;
  int64_t panels = matrix_count(&call->inputs[1]) * divide_up(matmul.columns, TILE_COLUMNS);
  for_ranges(call, panels, matmul.depth * TILE_COLUMNS, pack_range, &matmul);
}

static void describe(const void *context, int64_t product, int64_t first_row, Block *block,
                     const float **left) {
  const Matmul *matmul = context;
  const Call *call = matmul->call;
  int64_t row = matrix_of(&call->inputs[0], &call->output, product) * matmul->rows + first_row;
  for (int64_t i = 0; i < block->rows; i++) {
    left[i] = (const float *)call->inputs[0].data + (row + i) * matmul->depth;
  }
  block->panels = call->packed + matrix_of(&call->inputs[1], &call->output, product) *
                                     panel_floats(matmul->depth, matmul->columns);
  block->output =
      (float *)call->output.data + (product * matmul->rows + first_row) * matmul->columns;
}

/* Plain loops serve the types that models seldom multiply. */
#define PLAIN_ROWS(T)                                                                              \
  static void rows_of_##T(const void *context, int64_t first, int64_t end) {                       \
    const Matmul *m = context;                                                                     \
    const Call *call = m->call;                                                                    \
    for (int64_t row = first; row < end; row++) {                                                  \
      int64_t left_matrix = matrix_of(&call->inputs[0], &call->output, row / m->rows);             \
      int64_t right_matrix = matrix_of(&call->inputs[1], &call->output, row / m->rows);            \
      const T *left =                                                                              \
          (const T *)call->inputs[0].data + (left_matrix * m->rows + row % m->rows) * m->depth;    \
      const T *right = (const T *)call->inputs[1].data + right_matrix * m->depth * m->columns;     \
      T *restrict output = (T *)call->output.data + row * m->columns;                              \
      memset(output, 0, (size_t)m->columns * sizeof(T));                                           \
      for (int64_t k = 0; k < m->depth; k++) {                                                     \
        for (int64_t j = 0; j < m->columns; j++) {                                                 \
          output[j] += left[k] * right[k * m->depth_stride + j * m->column_stride];                \
        }                                                                                          \
      }                                                                                            \
    }                                                                                              \
  }

PLAIN_ROWS(double)
PLAIN_ROWS(int32_t)
PLAIN_ROWS(int64_t)

static HsStatus run(const Call *call) {
  static const Range plain[] = {
      [F64] = rows_of_double, [I32] = rows_of_int32_t, [I64] = rows_of_int64_t};
  Matmul matmul = matmul_of(call);
  Type type = type_of(&call->output);
  if (type != F32) {
    for_ranges(call, matmul.count * matmul.rows, matmul.depth * matmul.columns, plain[type],
               &matmul);
    return HS_OK;
  }
  Block block = {.columns = matmul.columns,
                 .taps = 1,
                 .depth = matmul.depth,
                 .bias = call->input_count > 2 ? call->inputs[2].data : NULL,
                 .low = (float)call->attributes[LOW].real,
                 .high = (float)call->attributes[HIGH].real,
                 .output_stride = matmul.columns};
  multiply_all(call, &(Products){matmul.count, matmul.rows, block, describe, &matmul});
  return HS_OK;
}

static int64_t scratch_size(const Call *call) { return pointer_bytes(call, 1); }

const Kernel PER_ISA(matmul_kernels)[] = {
    {"matmul", .run = run, .scratch_size = scratch_size, .packed_size = packed_size, .pack = pack},
    {0},
};
