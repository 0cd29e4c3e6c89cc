#include "walk.h"

typedef struct Split {
  int64_t count, chunk;
  Range range;
  const void *context;
} Split;

static void run_chunk(void *argument, int64_t index, int32_t worker) {
  (void)worker;
  const Split *split = argument;
  int64_t first = index * split->chunk;
  split->range(split->context, first, smaller(first + split->chunk, split->count));
}

void for_ranges(const Call *call, int64_t count, int64_t cost, Range range, const void *context) {
  /* A few chunks for each thread even out one that starts late. */
  int64_t share = divide_up(count, 4 * portable_host->thread_budget(call->session));
  Split split = {count, larger(share, divide_up(GRAIN, larger(cost, 1))), range, context};
  portable_host->parallel_for(call->session, divide_up(count, split.chunk), run_chunk, &split);
}

Walk walk_over(const HsTensor *tensor) {
  Walk walk = {.rank = tensor->rank};
  for (int axis = 0; axis < tensor->rank; axis++) walk.shape[axis] = tensor->shape[axis];
  return walk;
}

void walk_add(Walk *walk, const HsTensor *tensor) {
  int operand = walk->operand_count++;
  walk->data[operand] = tensor->data;
  int64_t stride = item_size(tensor);
  for (int back = 1; back <= tensor->rank; back++) {
    int64_t size = size_at(tensor, -back);
    walk->strides[operand][walk->rank - back] = size == 1 ? 0 : stride;
    stride *= size;
  }
}

/* Drops axes of size 1 and joins neighbours that every operand crosses evenly: rows get longer. */
static void merge_axes(Walk *walk) {
  int rank = 0;
  for (int axis = 0; axis < walk->rank; axis++) {
    int64_t size = walk->shape[axis];
    if (size == 1) continue;
    bool joins = rank > 0;
    for (int i = 0; joins && i < walk->operand_count; i++) {
      joins = walk->strides[i][rank - 1] == walk->strides[i][axis] * size;
    }
    if (joins) size *= walk->shape[--rank];
    walk->shape[rank] = size;
    for (int i = 0; i < walk->operand_count; i++) walk->strides[i][rank] = walk->strides[i][axis];
    rank++;
  }
  if (rank == 0) walk->shape[rank++] = 1;
  walk->rank = rank;
}

static void walk_range(const void *context, int64_t first, int64_t end) {
  const Walk *walk = context;
  int last = walk->rank - 1;
  int64_t index[HS_MAX_RANK], strides[MAX_OPERANDS], offsets[MAX_OPERANDS] = {0}, rest = first;
  for (int axis = last; axis >= 0; axis--) {
    index[axis] = rest % walk->shape[axis];
    rest /= walk->shape[axis];
    for (int i = 0; i < MAX_OPERANDS; i++) offsets[i] += index[axis] * walk->strides[i][axis];
  }
  for (int i = 0; i < MAX_OPERANDS; i++) strides[i] = walk->strides[i][last];

  while (first < end) {
    int64_t count = smaller(walk->shape[last] - index[last], end - first);
    char *data[MAX_OPERANDS];
    for (int i = 0; i < walk->operand_count; i++) data[i] = walk->data[i] + offsets[i];
    walk->row(count, data, strides, walk->attributes);
    first += count;
    for (int axis = last; axis >= 0; axis--) {
      bool wraps = axis == last || index[axis] + 1 == walk->shape[axis];
      int64_t move = wraps ? -index[axis] : 1;
      index[axis] += move;
      for (int i = 0; i < MAX_OPERANDS; i++) offsets[i] += move * walk->strides[i][axis];
      if (!wraps) break;
    }
  }
}

void walk_run(const Call *call, Walk *walk, Row row) {
  merge_axes(walk);
  walk->row = row;
  walk->attributes = call->attributes;
  int64_t count = 1;
  for (int axis = 0; axis < walk->rank; axis++) count *= walk->shape[axis];
  for_ranges(call, count, 1, walk_range, walk);
}

HsStatus walk_operands(const Call *call, Row row) {
  Walk walk = walk_over(&call->output);
  walk_add(&walk, &call->output);
  for (int64_t i = 0; i < call->input_count; i++) walk_add(&walk, &call->inputs[i]);
  walk_run(call, &walk, row);
  return HS_OK;
}

#define COPY_ROW(size)                                                                             \
  static void copy_##size(int64_t count, char *const *data, const int64_t *strides,                \
                          const HsWord *attributes) {                                              \
    (void)attributes;                                                                              \
    char *to = data[0];                                                                            \
    const char *from = data[1];                                                                    \
    int64_t to_stride = strides[0], from_stride = strides[1];                                      \
    if (to_stride == size && from_stride == size) {                                                \
      memcpy(to, from, (size_t)count * size);                                                      \
      return;                                                                                      \
    }                                                                                              \
    for (int64_t i = 0; i < count; i++) memcpy(to + i * to_stride, from + i * from_stride, size);  \
  }

COPY_ROW(1)
COPY_ROW(2)
COPY_ROW(4)
COPY_ROW(8)

Row copy_row(const HsTensor *tensor) {
  static const Row rows[] = {[1] = copy_1, [2] = copy_2, [4] = copy_4, [8] = copy_8};
  return rows[item_size(tensor)];
}
