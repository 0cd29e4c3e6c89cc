/* What the layers share: weights in panels, and the work that follows a layer's sums. */
#ifndef HOTSHOE_JIT_LAYER_H
#define HOTSHOE_JIT_LAYER_H

#include <math.h>

#include "step.h"

#define NO_FINISH ((Finish){.low = -INFINITY, .high = INFINITY})

typedef struct Formula {
  const Chain *chain; /* NULL for none. */
  ChainEntry *entry;  /* NULL if the chain is never compiled. */
  const float *scalars;
  const View *views; /* One for each strip. One that is nowhere is the target itself. */
} Formula;

Formula take_formula(Setup *setup, const Axes *axes, int64_t rows, int64_t columns);

/* A part of a layer's result, which is a matrix with a row for each pixel or token. */
typedef struct Block {
  Range rows, columns;
  float *data; /* Its first float. */
  int64_t stride;
} Block;

void apply_formula(const Worker *worker, const Formula *formula, const Axes *axes, int64_t index,
                   const Block *block);

typedef struct Epilogue {
  int64_t columns;
  Operand bias, residual;
  float low, high;
  Formula formula;
} Epilogue;

Epilogue take_epilogue(Setup *setup, int64_t rows, int64_t columns);
/* The part that a kernel does in registers, and the rest, for when the block is stored. */
Finish finish_of(const Worker *worker, const Epilogue *epilogue, const Block *block);
void conclude(const Worker *worker, const Epilogue *epilogue, const Block *block);

typedef struct Layer Layer;

/* Some columns of a layer's weights: `depth` rows of whole vectors. */
typedef struct Panel {
  const Layer *layer;
  Range columns;
  const float *weights;
  int64_t stride;
  int64_t group_offset; /* Where its group's channels start in a pixel. */
} Panel;

struct Layer {
  int64_t depth, columns, panel_count;
  Panel *panels;
  Epilogue epilogue;
  Operand output;
};

int64_t count_panels(const Kernels *kernels, int64_t columns);
/* Panels are as even in width as whole vectors allow. */
Range panel_columns(const Kernels *kernels, int64_t columns, int64_t index);
/* From a matrix of [columns][depth] if it `is_transposed`, or else of [depth][columns]. */
void pack_panel(const Kernels *kernels, float *panel, const float *matrix, int64_t stride,
                bool is_transposed, int64_t depth, Range columns);

const Layer *take_layer(Setup *setup, int64_t rows, int64_t groups);

/* The left side of a product, as in `Product`. */
typedef struct Rows {
  const float *data;
  int64_t stride;
  const int64_t *offsets;
  int64_t runs;
  const int64_t *run_offsets;
} Rows;

static inline Rows plain_rows(const float *data, int64_t stride) {
  static const int64_t start = 0;
  return (Rows){data, stride, NULL, 1, &start};
}

/* A product with nothing to finish and nothing to fetch. */
Product bare_product(Rows a, int64_t depth, const float *b, int64_t b_stride, const Block *c);
/* The weights that a product with the panel starts on. NULL has none. */
Ahead opening_of(const Panel *panel);
/* The whole of a layer's work for a block. */
void multiply_panel(const Worker *worker, const Panel *panel, Rows rows, const Block *block,
                    Ahead next);

/* Adds a phase that applies a layer to each of `rows` rows. */
void add_pointwise(Setup *setup, const Layer *layer, Operand input, int64_t rows);

#endif
