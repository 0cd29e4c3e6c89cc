/* Batched products whose right side is not packed beforehand: a worker packs a panel as it comes
 * to it, or reads it in place if too few rows would use it. */
#include "layer.h"

enum { MOST_ROWS = 256, FEWEST_ROWS_TO_PACK = 16 };

typedef struct Matmul {
  Axes batch;
  View a, b;
  int64_t rows, blocks, panel_room;
  bool is_transposed;
  Layer layer;
} Matmul;

static void run_matmul(const void *plan, const Worker *worker, int64_t index) {
  const Matmul *m = plan;
  const Layer *layer = &m->layer;
  const Kernels *kernels = worker->kernels;
  int64_t number = index / m->blocks, matrix = number / layer->panel_count;
  Range columns = panel_columns(kernels, layer->columns, number % layer->panel_count);
  const float *b = locate(worker, &m->b, &m->batch, matrix);
  Panel panel = {layer, columns, b + columns.first, m->b.stride, 0};
  if (m->is_transposed || m->rows >= FEWEST_ROWS_TO_PACK) {
    float *packed = worker->scratch + m->panel_room;
    if (!holds(worker, number)) {
      pack_panel(kernels, packed, b, m->b.stride, m->is_transposed, layer->depth, columns);
    }
    panel.weights = packed;
    panel.stride = round_up(columns.count, kernels->lanes);
  }
  Range rows = part_of(m->rows, m->blocks, index % m->blocks);
  const float *a = locate(worker, &m->a, &m->batch, matrix) + rows.first * m->a.stride;
  rows.first += matrix * m->rows;
  float *output = address(worker, layer->output) + rows.first * layer->columns + columns.first;
  Block result = {rows, columns, output, layer->columns};
  multiply_panel(worker, &panel, plain_rows(a, m->a.stride), &result, opening_of(NULL));
}

void plan_matmul(Setup *setup) {
  const Kernels *kernels = setup->kernels;
  Matmul *m = keep(setup, 1, sizeof *m);
  Layer *layer = &m->layer;
  m->batch = take_axes(setup);
  m->a = take_view(setup, &m->batch);
  m->b = take_view(setup, &m->batch);
  m->is_transposed = take(setup);
  m->rows = take_count(setup, INT64_MAX);
  layer->depth = take_count(setup, INT64_MAX);
  layer->columns = take_count(setup, INT64_MAX);
  layer->epilogue = take_epilogue(setup, m->batch.total * m->rows, layer->columns);
  layer->output = take_operand(setup);
  layer->panel_count = count_panels(kernels, layer->columns);
  int64_t panels = m->batch.total * layer->panel_count;
  int64_t width = kernels->lanes * kernels->panel_vectors;
  m->blocks = block_count(setup, m->rows, MOST_ROWS, panels, 2 * layer->depth * width);
  m->panel_room = reserve(setup, layer->depth, width);
  add_phase(setup, run_matmul, m, panels * m->blocks);
}
