#include "gemm.h"

#include "vector_math.h"

void pack_panels(const float *source, int64_t depth, int64_t columns, int64_t depth_stride,
                 int64_t column_stride, float *panels) {
  for (int64_t first = 0; first < columns; first += TILE_COLUMNS) {
    int64_t width = smaller(TILE_COLUMNS, columns - first);
    for (int64_t k = 0; k < depth; k++, panels += TILE_COLUMNS) {
      const float *from = source + k * depth_stride + first * column_stride;
      if (column_stride == 1 && width == TILE_COLUMNS) {
        memcpy(panels, from, sizeof(float[TILE_COLUMNS]));
        continue;
      }
      for (int64_t j = 0; j < width; j++) panels[j] = from[j * column_stride];
      for (int64_t j = width; j < TILE_COLUMNS; j++) panels[j] = 0;
    }
  }
}

/* `height` is a constant at each call, which lets the compiler unroll the rows into registers. */
ALWAYS_INLINE void multiply_tile(const Block *block, int64_t row, int64_t column, const float *bias,
                                 const int height) {
  Vector sums[TILE_ROWS][TILE_VECTORS];
#pragma GCC unroll 8
  for (int i = 0; i < height; i++) {
    for (int j = 0; j < TILE_VECTORS; j++) sums[i][j] = ((const Vector *)bias)[j];
  }
  int64_t depth = block->depth;
  const Vector *panel = (const Vector *)(block->panels + column * block->taps * depth);
  for (int64_t tap = 0; tap < block->taps; tap++) {
    const float *const *left = block->left + tap * BLOCK_ROWS + row;
    for (int64_t k = 0; k < depth; k++, panel += TILE_VECTORS) {
#pragma GCC unroll 8
      for (int i = 0; i < height; i++) {
        for (int j = 0; j < TILE_VECTORS; j++) sums[i][j] += left[i][k] * panel[j];
      }
    }
  }
  float tile[TILE_ROWS][TILE_COLUMNS], low = block->low, high = block->high;
#pragma GCC unroll 8
  for (int i = 0; i < height; i++) {
    for (int j = 0; j < TILE_VECTORS; j++) ((Vector *)tile[i])[j] = sums[i][j];
  }
  int64_t width = smaller(TILE_COLUMNS, block->columns - column);
  for (int i = 0; i < height; i++) {
    float *restrict output = block->output + (row + i) * block->output_stride + column;
    if (width == TILE_COLUMNS) {
#pragma omp simd
      for (int j = 0; j < TILE_COLUMNS; j++) output[j] = CLAMP(tile[i][j], low, high);
    } else {
      for (int64_t j = 0; j < width; j++) output[j] = CLAMP(tile[i][j], low, high);
    }
  }
}

void multiply_block(const Block *block) {
  for (int64_t column = 0; column < block->columns; column += TILE_COLUMNS) {
    float bias[TILE_COLUMNS] = {0};
    size_t width = (size_t)smaller(TILE_COLUMNS, block->columns - column);
    if (block->bias) memcpy(bias, block->bias + column, width * sizeof(float));
    int64_t row = 0;
    for (; row + TILE_ROWS <= block->rows; row += TILE_ROWS)
      multiply_tile(block, row, column, bias, TILE_ROWS);
    for (; row + 4 <= block->rows; row += 4) multiply_tile(block, row, column, bias, 4);
    for (; row + 2 <= block->rows; row += 2) multiply_tile(block, row, column, bias, 2);
    if (row < block->rows) multiply_tile(block, row, column, bias, 1);
  }
}

typedef struct Grid {
  const Products *products;
  int64_t row_blocks, column_blocks, block_width;
  const float **pointers;
} Grid;

/* Neighbouring tasks share a block of columns of the right operand, which then stays in cache. */
static void multiply_task(void *argument, int64_t index, int32_t worker) {
  const Grid *grid = argument;
  const Products *products = grid->products;
  int64_t row = index % grid->row_blocks * BLOCK_ROWS, column_block = index / grid->row_blocks;
  int64_t column = column_block % grid->column_blocks * grid->block_width;
  Block block = products->block;
  const float **left = grid->pointers + worker * block.taps * BLOCK_ROWS;
  block.left = left;
  block.rows = smaller(BLOCK_ROWS, products->rows - row);
  products->describe(products->context, column_block / grid->column_blocks, row, &block, left);
  block.columns = smaller(grid->block_width, block.columns - column);
  block.panels += column * block.taps * block.depth;
  block.output += column;
  if (block.bias) block.bias += column;
  multiply_block(&block);
}

void multiply_all(const Call *call, const Products *products) {
  enum { BLOCK_BYTES = 256 << 10, SMALLEST_SHARED = 1 << 18 };
  const Block *block = &products->block;
  int64_t depth = larger(block->taps * block->depth, 1);
  int64_t row_blocks = divide_up(products->rows, BLOCK_ROWS);
  int64_t panels = divide_up(block->columns, TILE_COLUMNS);
  int64_t wanted_tasks = 8 * portable_host->thread_budget(call->session);
  int64_t block_panels =
      smaller(divide_up(BLOCK_BYTES, depth * (int64_t)sizeof(float[TILE_COLUMNS])),
              divide_up(panels * row_blocks * products->count, wanted_tasks));
  Grid grid = {products, row_blocks, divide_up(panels, block_panels), block_panels * TILE_COLUMNS,
               (const float **)call->scratch};
  int64_t tasks = products->count * grid.column_blocks * row_blocks;
  if (products->count * products->rows * block->columns >= SMALLEST_SHARED / depth) {
    portable_host->parallel_for(call->session, tasks, multiply_task, &grid);
    return;
  }
  for (int64_t task = 0; task < tasks; task++) multiply_task(&grid, task, 0);
}
