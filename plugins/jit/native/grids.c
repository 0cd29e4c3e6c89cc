/* Chains and copies over strided tensors. Each is some outer axes of rows of columns. */
#include "layer.h"

/* Cuts fall on cache lines, and on the squares of a transpose. */
enum { GRAIN = 16 };

typedef struct Grid {
  Axes axes;
  int64_t rows, columns;
  int64_t tasks, row_cuts, column_cuts;
  View target, source;
  Formula formula;
  void (*visit)(const struct Grid *, const Worker *, int64_t outer, const Block *);
} Grid;

static Range grains_of(int64_t total, int64_t cuts, int64_t index) {
  Range grains = part_of(divide_up(total, GRAIN), cuts, index);
  return (Range){grains.first * GRAIN, smaller(grains.count * GRAIN, total - grains.first * GRAIN)};
}

static void run_grid(const void *plan, const Worker *worker, int64_t index) {
  const Grid *g = plan;
  int64_t cuts = g->row_cuts * g->column_cuts;
  Range pieces = part_of(g->axes.total * cuts, g->tasks, index);
  for (int64_t i = pieces.first; i < pieces.first + pieces.count; i++) {
    Range rows = grains_of(g->rows, g->row_cuts, i % cuts / g->column_cuts);
    Range columns = grains_of(g->columns, g->column_cuts, i % g->column_cuts);
    float *target = locate(worker, &g->target, &g->axes, i / cuts);
    target += rows.first * g->target.stride + columns.first * g->target.step;
    g->visit(g, worker, i / cuts, &(Block){rows, columns, target, g->target.stride});
  }
}

static Grid *take_grid(Setup *setup) {
  Grid *g = keep(setup, 1, sizeof *g);
  g->axes = take_axes(setup);
  g->rows = take_count(setup, INT64_MAX / g->axes.total);
  g->columns = take_count(setup, INT64_MAX / g->axes.total / g->rows);
  g->target = take_view(setup, &g->axes);
  int64_t wanted = task_count(setup, g->axes.total * g->rows * g->columns, 1);
  int64_t cuts = divide_up(wanted, g->axes.total);
  g->row_cuts = smaller(cuts, divide_up(g->rows, GRAIN));
  g->column_cuts = smaller(cuts / g->row_cuts, divide_up(g->columns, GRAIN));
  g->tasks = smaller(wanted, g->axes.total * g->row_cuts * g->column_cuts);
  add_phase(setup, run_grid, g, g->tasks);
  return g;
}

static void map_block(const Grid *g, const Worker *worker, int64_t outer, const Block *block) {
  apply_formula(worker, &g->formula, &g->axes, outer, block);
}

void plan_map(Setup *setup) {
  Grid *g = take_grid(setup);
  g->formula = take_formula(setup, &g->axes, g->rows, g->columns);
  require(setup, g->formula.chain);
  g->visit = map_block;
}

static void copy_block(const Grid *g, const Worker *worker, int64_t outer, const Block *block) {
  int64_t stride = g->source.stride, step = g->source.step;
  int64_t rows = block->rows.count, columns = block->columns.count;
  const float *source = locate(worker, &g->source, &g->axes, outer) + block->rows.first * stride +
                        block->columns.first * step;
  if (step == 1 && g->target.step == 1) {
    worker->kernels->copy(block->data, block->stride, source, stride, rows, columns, NULL);
  } else if (stride == 1 && step && g->target.step == 1) {
    worker->kernels->transpose(block->data, block->stride, source, step, columns, rows);
  } else if (step == 0 && g->target.step == 1) {
    for (int64_t r = 0; r < rows; r++) {
      float *target = block->data + r * block->stride, value = source[r * stride];
      for (int64_t i = 0; i < columns; i++) target[i] = value;
    }
  } else {
    for (int64_t r = 0; r < rows; r++) {
      float *target = block->data + r * block->stride;
      for (int64_t i = 0; i < columns; i++)
        target[i * g->target.step] = source[r * stride + i * step];
    }
  }
}

void plan_copy(Setup *setup) {
  Grid *g = take_grid(setup);
  g->source = take_view(setup, &g->axes);
  g->visit = copy_block;
}
