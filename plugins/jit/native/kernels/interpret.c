/* Runs a chain that has no code of its own, one operator at a time, with the same results. */
#include "functions.h"
#include "internal.h"

enum { BUFFER = 256 };

typedef void Apply(const ChainInput *arguments, int64_t rows, int64_t columns, float *target,
                   int64_t stride);

INLINE Vector fetch(ChainInput input, int64_t row, int64_t column) {
  const float *data = input.data + row * input.stride;
  return input.column_stride ? load(data + column) : splat(*data);
}

#define ARGUMENTS_1 fetch(a, r, i)
#define ARGUMENTS_2 ARGUMENTS_1, fetch(b, r, i)
#define ARGUMENTS_3 ARGUMENTS_2, fetch(c, r, i)
#define DEFINE_APPLY(name, count)                                                                  \
  static void apply_##name(const ChainInput *arguments, int64_t rows, int64_t columns,             \
                           float *target, int64_t stride) {                                        \
    const ChainInput a = arguments[0], b = arguments[1], c = arguments[2];                         \
    (void)b, (void)c;                                                                              \
    for (int64_t r = 0; r < rows; r++, target += stride) {                                         \
      for (int64_t i = 0; i < columns; i += LANES) {                                               \
        store_partial(target + i, op_##name(ARGUMENTS_##count), columns - i);                      \
      }                                                                                            \
    }                                                                                              \
  }
#define NAME_APPLY(name, count) apply_##name,

EACH_FUNCTION(DEFINE_APPLY)
static Apply *const functions[] = {EACH_FUNCTION(NAME_APPLY)};

static void interpret_block(const ChainArgs *m, int64_t row, int64_t rows, int64_t column,
                            int64_t columns, int64_t stride) {
  const Chain *chain = m->chain;
  _Alignas(64) float buffers[MAX_VALUES][BUFFER];
  ChainInput values[MAX_VALUES], *value = values;
  for (int64_t s = 0; s < chain->input_count; s++, value++) {
    *value = m->inputs[s];
    value->data += row * value->stride + column * value->column_stride;
  }
  for (int64_t s = 0; s < chain->scalar_count; s++) *value++ = (ChainInput){m->scalars + s, 0, 0};
  for (int64_t i = 0; i < chain->length; i++) {
    const int64_t *indices = chain->code[i].arguments;
    ChainInput arguments[] = {values[indices[0]], values[indices[1]], values[indices[2]]};
    bool is_last = i == chain->length - 1;
    float *target = is_last ? m->target + row * m->stride + column : buffers[i];
    functions[chain->code[i].function](arguments, rows, columns, target,
                                       is_last ? m->stride : stride);
    *value++ = (ChainInput){target, stride, 1};
  }
}

void KERNEL(interpret)(const ChainArgs *m) {
  if (m->chain->length == 1) {
    interpret_block(m, 0, m->rows, 0, m->columns, 0);
    return;
  }
  int64_t width = min64((m->columns + LANES - 1) / LANES * LANES, BUFFER);
  for (int64_t row = 0, height = BUFFER / width; row < m->rows; row += height) {
    for (int64_t column = 0; column < m->columns; column += width) {
      interpret_block(m, row, min64(height, m->rows - row), column,
                      min64(width, m->columns - column), width);
    }
  }
}
