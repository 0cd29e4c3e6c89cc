/* A block of queries at a time, so that the scores never leave the cache. */
#include "gemm.h"
#include "vector_math.h"

typedef struct Attention {
  const Call *call;
  int64_t heads, queries, keys, depth, width;
  int64_t parts; /* Each head's queries are split into this many tasks. */
  int64_t key_floats, value_floats, worker_floats;
} Attention;

static Attention attention_of(const Call *call) {
  const HsTensor *output = &call->output;
  Attention a = {.call = call,
                 .heads = span(output, 0, output->rank - 2),
                 .queries = size_at(output, -2),
                 .keys = size_at(&call->inputs[1], -2),
                 .depth = size_at(&call->inputs[1], -1),
                 .width = size_at(output, -1)};
  int64_t wanted_tasks = 2 * portable_host->thread_budget(call->session);
  a.parts = smaller(divide_up(wanted_tasks, a.heads), divide_up(a.queries, BLOCK_ROWS));
  a.key_floats = panel_floats(a.depth, a.keys);
  a.value_floats = panel_floats(a.keys, a.width);
  a.worker_floats = a.key_floats + a.value_floats + panel_floats(BLOCK_ROWS, a.keys);
  return a;
}

static void scale_and_mask(const Attention *a, int64_t head, int64_t query, float *scores) {
  const Call *call = a->call;
  float scale = (float)call->attributes[0].real;
  for (int64_t key = 0; key < a->keys; key++) scores[key] *= scale;
  if (call->input_count < 4) return;
  const HsTensor *mask = &call->inputs[3];
  int64_t rows = size_at(mask, -2), columns = size_at(mask, -1);
  const float *row = (const float *)mask->data +
                     (matrix_of(mask, &call->output, head) * rows + query % rows) * columns;
  for (int64_t key = 0; key < a->keys; key++) scores[key] += row[columns == 1 ? 0 : key];
}

static void attend(void *argument, int64_t index, int32_t worker) {
  const Attention *a = argument;
  const Call *call = a->call;
  int64_t head = index / a->parts;
  float *keys = (float *)call->scratch + worker * a->worker_floats;
  float *values = keys + a->key_floats, *scores = values + a->value_floats;
  pack_panels((const float *)call->inputs[1].data + head * a->keys * a->depth, a->depth, a->keys, 1,
              a->depth, keys);
  pack_panels((const float *)call->inputs[2].data + head * a->keys * a->width, a->keys, a->width,
              a->width, 1, values);

  const float *left[BLOCK_ROWS];
  for (int64_t first = index % a->parts * BLOCK_ROWS; first < a->queries;
       first += a->parts * BLOCK_ROWS) {
    int64_t rows = smaller(BLOCK_ROWS, a->queries - first), row = head * a->queries + first;
    for (int64_t i = 0; i < rows; i++)
      left[i] = (const float *)call->inputs[0].data + (row + i) * a->depth;
    multiply_block(&(Block){rows, a->keys, 1, a->depth, left, keys, NULL, -INFINITY, INFINITY,
                            scores, a->keys});
    for (int64_t i = 0; i < rows; i++) {
      float *line = scores + i * a->keys;
      scale_and_mask(a, head, first + i, line);
      softmax_row(line, line, a->keys);
      left[i] = line;
    }
    float *output = (float *)call->output.data + row * a->width;
    multiply_block(&(Block){rows, a->width, 1, a->keys, left, values, NULL, -INFINITY, INFINITY,
                            output, a->width});
  }
}

static HsStatus run(const Call *call) {
  Attention attention = attention_of(call);
  if (attention.keys == 0) {
    memset(call->output.data, 0, (size_t)hs_byte_count(&call->output));
  } else {
    portable_host->parallel_for(call->session, attention.heads * attention.parts, attend,
                                &attention);
  }
  return HS_OK;
}

static int64_t scratch_size(const Call *call) {
  return attention_of(call).worker_floats * 4 * portable_host->thread_budget(call->session);
}

const Kernel PER_ISA(attention_kernels)[] = {
    {"attention", .run = run, .scratch_size = scratch_size},
    {0},
};
