/* Elementwise chains and copies over strided tensors, seen as a batch of matrices. */
#include "layer.h"

/* Splits fall on cache lines, and on the tiles of a transpose. */
enum { GRANULE = 16 };

typedef struct StridedLoop {
  Axes axes;
  int64_t rows, columns;
  int64_t tasks, row_splits, column_splits;
  View target, source;
  BoundChain bound;
  void (*visit)(const struct StridedLoop *, const Worker *, int64_t outer, const Block *);
} StridedLoop;

static Range aligned_part(int64_t total, int64_t splits, int64_t index) {
  Range granules = part_of(divide_up(total, GRANULE), splits, index);
  return (Range){granules.first * GRANULE,
                 min64(granules.count * GRANULE, total - granules.first * GRANULE)};
}

static void run_loop(const void *params, const Worker *worker, int64_t index) {
  const StridedLoop *g = params;
  int64_t splits = g->row_splits * g->column_splits;
  Range pieces = part_of(g->axes.total * splits, g->tasks, index);
  for (int64_t i = pieces.first; i < pieces.first + pieces.count; i++) {
    Range rows = aligned_part(g->rows, g->row_splits, i % splits / g->column_splits);
    Range columns = aligned_part(g->columns, g->column_splits, i % g->column_splits);
    float *target = locate(worker, &g->target, &g->axes, i / splits);
    target += rows.first * g->target.stride + columns.first * g->target.column_stride;
    g->visit(g, worker, i / splits, &(Block){rows, columns, target, g->target.stride});
  }
}

static StridedLoop *read_loop(Setup *setup, int target_usage) {
  StridedLoop *g = step_calloc(setup, 1, sizeof *g);
  g->axes = read_axes(setup);
  g->rows = read_size(setup);
  g->columns = read_size(setup);
  g->target = read_view(setup, target_usage, &g->axes, g->rows, g->columns);
  int64_t wanted = task_count(setup, g->axes.total * g->rows * g->columns, 1);
  int64_t splits = divide_up(wanted, g->axes.total);
  g->row_splits = min64(splits, divide_up(g->rows, GRANULE));
  g->column_splits = min64(splits / g->row_splits, divide_up(g->columns, GRANULE));
  g->tasks = min64(wanted, g->axes.total * g->row_splits * g->column_splits);
  add_phase(setup, run_loop, g, g->tasks);
  return g;
}

static void map_block(const StridedLoop *g, const Worker *worker, int64_t outer,
                      const Block *block) {
  run_chain(worker, &g->bound, &g->axes, outer, block);
}

void init_map(Setup *setup) {
  StridedLoop *g = read_loop(setup, WRITTEN | DENSE_ROWS);
  g->bound = read_bound_chain(setup, READ, &g->axes, g->rows, g->columns);
  require(setup, g->bound.chain);
  g->visit = map_block;
}

static void copy_block(const StridedLoop *g, const Worker *worker, int64_t outer,
                       const Block *block) {
  int64_t stride = g->source.stride, column_stride = g->source.column_stride;
  int64_t rows = block->rows.count, columns = block->columns.count;
  const float *source = locate(worker, &g->source, &g->axes, outer) + block->rows.first * stride +
                        block->columns.first * column_stride;
  if (column_stride == 1 && g->target.column_stride == 1) {
    worker->kernels->copy(block->data, block->stride, source, stride, rows, columns, NULL);
  } else if (stride == 1 && column_stride && g->target.column_stride == 1) {
    worker->kernels->transpose(block->data, block->stride, source, column_stride, columns, rows);
  } else if (column_stride == 0 && g->target.column_stride == 1) {
    for (int64_t r = 0; r < rows; r++) {
      float *target = block->data + r * block->stride, value = source[r * stride];
      for (int64_t i = 0; i < columns; i++) target[i] = value;
    }
  } else {
    for (int64_t r = 0; r < rows; r++) {
      float *target = block->data + r * block->stride;
      for (int64_t i = 0; i < columns; i++)
        target[i * g->target.column_stride] = source[r * stride + i * column_stride];
    }
  }
}

void init_copy(Setup *setup) {
  StridedLoop *g = read_loop(setup, WRITTEN);
  g->source = read_view(setup, READ, &g->axes, g->rows, g->columns);
  g->visit = copy_block;
}
