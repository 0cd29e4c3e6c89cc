/* Matmul, convolution and attention share this indirect GEMM (XNNPACK calls it IGEMM).
 *
 * The right operand is packed into panels of TILE_COLUMNS columns. The left one is read in place,
 * through a pointer for each row and tap: a convolution has a tap for each position of its window,
 * and a plain product has one. A tile's sums stay in registers from start to finish. */
#ifndef HOTSHOE_PORTABLE_GEMM_H
#define HOTSHOE_PORTABLE_GEMM_H

#include "kernel.h"

#if defined(__AVX512F__)
enum { VECTOR_FLOATS = 16, TILE_VECTORS = 2, TILE_ROWS = 8 };
#elif defined(__AVX__)
enum { VECTOR_FLOATS = 8, TILE_VECTORS = 2, TILE_ROWS = 6 };
#elif defined(__aarch64__)
enum { VECTOR_FLOATS = 4, TILE_VECTORS = 4, TILE_ROWS = 5 };
#else
enum { VECTOR_FLOATS = 4, TILE_VECTORS = 2, TILE_ROWS = 4 };
#endif

enum { TILE_COLUMNS = VECTOR_FLOATS * TILE_VECTORS, BLOCK_ROWS = 8 * TILE_ROWS };

typedef float Vector __attribute__((vector_size(VECTOR_FLOATS * 4), aligned(4), may_alias));

/* A block is up to BLOCK_ROWS rows of a product. */
typedef struct Block {
  int64_t rows, columns, taps, depth;
  const float *const *left; /* left[tap * BLOCK_ROWS + row] points at `depth` floats. */
  const float *panels;
  const float *bias; /* May be NULL. */
  float low, high;
  float *output;
  int64_t output_stride;
} Block;

/* This is a batch of products of one size. `describe` fills in the pointers of one product's block.
 */
typedef struct Products {
  int64_t count, rows;
  Block block; /* The caller sets its bounds, and its sizes except `rows`. */
  void (*describe)(const void *context, int64_t product, int64_t first_row, Block *block,
                   const float **left);
  const void *context;
} Products;

#define pack_panels PER_ISA(pack_panels)
#define multiply_block PER_ISA(multiply_block)
#define multiply_all PER_ISA(multiply_all)

static inline int64_t panel_floats(int64_t depth, int64_t columns) {
  return divide_up(columns, TILE_COLUMNS) * TILE_COLUMNS * depth;
}

/* Gives the bytes of scratch that multiply_all needs. */
static inline int64_t pointer_bytes(const Call *call, int64_t taps) {
  int64_t bytes =
      portable_host->thread_budget(call->session) * taps * BLOCK_ROWS * (int64_t)sizeof(float *);
  return divide_up(bytes, HS_ALIGNMENT) * HS_ALIGNMENT;
}

/* Element (k, column) of the matrix is at source[k * depth_stride + column * column_stride]. */
void pack_panels(const float *source, int64_t depth, int64_t columns, int64_t depth_stride,
                 int64_t column_stride, float *panels);
void multiply_block(const Block *block);
/* Multiplies on all threads. It uses the first pointer_bytes of the call's scratch. */
void multiply_all(const Call *call, const Products *products);

/* Gives the matrix of `operand` that is broadcast to matrix `index` of `output`. */
static inline int64_t matrix_of(const HsTensor *operand, const HsTensor *output, int64_t index) {
  int64_t matrix = 0, stride = 1;
  for (int back = 3; back <= operand->rank; back++) {
    if (size_at(operand, -back) != 1) matrix += index % size_at(output, -back) * stride;
    index /= size_at(output, -back);
    stride *= size_at(operand, -back);
  }
  return matrix;
}

#endif
