/* `attention` and `masked_attention`. A task works on one block of queries at a time, so that their
 * scores never leave the cache. */
#include "gemm.h"
#include "vector_math.h"

enum { SCALE, FILL, ZERO_ROWS };
enum { NO_ROWS, MASKED_ROWS, NAN_ROWS };

typedef struct Attention {
  const Call *call;
  const HsTensor *keep, *bias; /* Each may be NULL. */
  int64_t zero_rows;
  float query_scale, score_scale;
  int64_t heads, queries, keys, depth, width;
  int64_t parts; /* Each head's queries are split into this many tasks. */
  int64_t key_floats, value_floats, query_floats, worker_floats;
} Attention;

static Attention attention_of(const Call *call) {
  const HsTensor *output = &call->output;
  Attention a = {.call = call,
                 .heads = span(output, 0, output->rank - 2),
                 .queries = size_at(output, -2),
                 .keys = size_at(&call->inputs[1], -2),
                 .depth = size_at(&call->inputs[1], -1),
                 .width = size_at(output, -1)};
  for (const HsTensor *mask = call->inputs + 3; mask < call->inputs + call->input_count; mask++)
    *(mask->type_code == HS_TYPE_BOOL ? &a.keep : &a.bias) = mask;
  a.zero_rows = call->attribute_count > ZERO_ROWS ? call->attributes[ZERO_ROWS].integer : NO_ROWS;
  /* Scaling first where that shrinks, and last where it grows, overflows only if the result does.
   */
  float scale = (float)call->attributes[SCALE].real;
  a.query_scale = fabsf(scale) <= 1 ? scale : 1;
  a.score_scale = fabsf(scale) <= 1 ? 1 : scale;
  int64_t wanted_tasks = 2 * portable_host->thread_budget(call->session);
  a.parts = smaller(divide_up(wanted_tasks, a.heads), divide_up(a.queries, BLOCK_ROWS));
  a.key_floats = panel_floats(a.depth, a.keys);
  a.value_floats = panel_floats(a.keys, a.width);
  a.query_floats = panel_floats(BLOCK_ROWS, a.depth);
  a.worker_floats =
      a.key_floats + a.value_floats + a.query_floats + panel_floats(BLOCK_ROWS, a.keys);
  return a;
}

/* Where the row of a broadcast mask starts, in elements. */
static int64_t mask_row(const Attention *a, const HsTensor *mask, int64_t head, int64_t query) {
  int64_t rows = size_at(mask, -2);
  return (matrix_of(mask, &a->call->output, head) * rows + query % rows) * size_at(mask, -1);
}

static void scale_and_mask(const Attention *a, int64_t head, int64_t query,
                           float *restrict scores) {
  int64_t keys = a->keys;
  float scale = a->score_scale;
  if (scale != 1) {
    for (int64_t key = 0; key < keys; key++) scores[key] *= scale;
  }
  if (a->bias) {
    const float *row = (const float *)a->bias->data + mask_row(a, a->bias, head, query);
    bool repeats = size_at(a->bias, -1) == 1;
    for (int64_t key = 0; key < keys; key++) scores[key] += row[repeats ? 0 : key];
  }
  if (a->keep) {
    const uint8_t *row = (const uint8_t *)a->keep->data + mask_row(a, a->keep, head, query);
    float fill = (float)a->call->attributes[FILL].real;
    if (size_at(a->keep, -1) > 1) {
      for (int64_t key = 0; key < keys; key++) scores[key] = row[key] ? scores[key] : fill;
    } else if (!row[0]) {
      for (int64_t key = 0; key < keys; key++) scores[key] = fill;
    }
  }
}

static bool is_all_masked(const float *logits, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    if (logits[i] != -INFINITY) return false;
  }
  return true;
}

/* Turns a row of logits into weights. A softmax is NaN either everywhere or nowhere. */
static void weigh(const Attention *a, float *row) {
  bool is_masked = a->zero_rows == MASKED_ROWS && is_all_masked(row, a->keys);
  softmax_row(row, row, a->keys);
  if (is_masked || (a->zero_rows == NAN_ROWS && isnan(row[0])))
    memset(row, 0, (size_t)a->keys * sizeof *row);
}

static void attend(void *argument, int64_t index, int32_t worker) {
  const Attention *a = argument;
  const Call *call = a->call;
  int64_t head = index / a->parts;
  float *keys = (float *)call->scratch + worker * a->worker_floats;
  float *values = keys + a->key_floats, *queries = values + a->value_floats;
  float *scores = queries + a->query_floats;
  pack_panels((const float *)call->inputs[1].data + head * a->keys * a->depth, a->depth, a->keys, 1,
              a->depth, keys);
  pack_panels((const float *)call->inputs[2].data + head * a->keys * a->width, a->keys, a->width,
              a->width, 1, values);

  const float *left[BLOCK_ROWS];
  for (int64_t first = index % a->parts * BLOCK_ROWS; first < a->queries;
       first += a->parts * BLOCK_ROWS) {
    int64_t rows = smaller(BLOCK_ROWS, a->queries - first), row = head * a->queries + first;
    const float *given = (const float *)call->inputs[0].data + row * a->depth;
    float scale = a->query_scale;
    for (int64_t i = 0; i < rows * a->depth; i++) queries[i] = given[i] * scale;
    for (int64_t i = 0; i < rows; i++) left[i] = queries + i * a->depth;
    multiply_block(&(Block){rows, a->keys, 1, a->depth, left, keys, NULL, -INFINITY, INFINITY,
                            scores, a->keys});
    for (int64_t i = 0; i < rows; i++) {
      float *line = scores + i * a->keys;
      scale_and_mask(a, head, first + i, line);
      weigh(a, line);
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
    {"masked_attention", .run = run, .scratch_size = scratch_size},
    {0},
};
