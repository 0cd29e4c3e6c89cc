/* Chains of elementwise operators, alone or after a layer. */
#include "layer.h"

static const Axes no_axes = {.total = 1};

static const Chain *take_chain(Setup *setup, int64_t word_count) {
  const Chain *chain = (const Chain *)take_words(setup, word_count);
  require(setup, word_count > 3 && chain->length == (word_count - 3) / 4 && chain->length > 0);
  require(setup, (uint64_t)chain->strip_count < MOST_VALUES &&
                     (uint64_t)chain->scalar_count < MOST_VALUES);
  int64_t known = chain->strip_count + chain->scalar_count;
  require(setup, known + chain->length <= MOST_VALUES);
  for (const Instruction *at = chain->code; at < chain->code + chain->length; at++, known++) {
    require(setup, (uint64_t)at->function < FUNCTION_COUNT);
    for (int i = 0; i < 3; i++) require(setup, (uint64_t)at->arguments[i] < (uint64_t)known);
  }
  return chain;
}

Formula take_formula(Setup *setup, const Axes *axes, int64_t rows, int64_t columns) {
  int64_t word_count = take(setup);
  if (!word_count) return (Formula){0};
  const Chain *chain = take_chain(setup, word_count);
  float *scalars = keep(setup, chain->scalar_count, sizeof *scalars);
  View *views = keep(setup, chain->strip_count, sizeof *views);
  for (int64_t i = 0; i < chain->scalar_count; i++) scalars[i] = take_real(setup);
  for (int64_t i = 0; i < chain->strip_count; i++) views[i] = take_view(setup, axes);
  /* A single operator has nothing to gain from a compiler. */
  bool may_compile = setup->compiles_chains && chain->length > 1;
  ChainEntry *entry = may_compile ? intern_chain(setup->kernels, chain, word_count * 8) : NULL;
  if (entry) add_chain_use(setup, entry, axes->total * rows * columns);
  return (Formula){chain, entry, scalars, views};
}

void apply_formula(const Worker *worker, const Formula *formula, const Axes *axes, int64_t index,
                   const Block *block) {
  Strip strips[MOST_VALUES];
  for (int64_t i = 0; i < formula->chain->strip_count; i++) {
    const View *view = &formula->views[i];
    const float *data = locate(worker, view, axes, index);
    int64_t offset = block->rows.first * view->stride + block->columns.first * view->step;
    strips[i] = data ? (Strip){data + offset, view->stride, view->step}
                     : (Strip){block->data, block->stride, 1};
  }
  MapFunction *function = formula->entry ? atomic_load(&formula->entry->compiled) : NULL;
  if (!function) function = worker->kernels->interpret;
  function(&(Mapping){formula->chain, strips, formula->scalars, block->rows.count,
                      block->columns.count, block->data, block->stride});
}

Epilogue take_epilogue(Setup *setup, int64_t rows, int64_t columns) {
  Epilogue epilogue = {.columns = columns};
  epilogue.bias = take_operand(setup);
  epilogue.residual = take_operand(setup);
  epilogue.low = take_real(setup);
  epilogue.high = take_real(setup);
  epilogue.formula = take_formula(setup, &no_axes, rows, columns);
  return epilogue;
}

Finish finish_of(const Worker *worker, const Epilogue *epilogue, const Block *block) {
  const float *bias = address(worker, epilogue->bias);
  const float *residual = address(worker, epilogue->residual);
  int64_t column = block->columns.first, place = block->rows.first * epilogue->columns + column;
  return (Finish){bias ? bias + column : NULL, residual ? residual + place : NULL,
                  epilogue->columns, epilogue->low, epilogue->high};
}

void conclude(const Worker *worker, const Epilogue *epilogue, const Block *block) {
  if (epilogue->formula.chain) apply_formula(worker, &epilogue->formula, &no_axes, 0, block);
}
