/* Flash attention, on strided heads. A task takes a block of one head's queries through the keys, a
 * block at a time, with an online softmax, so the matrix of scores is never stored whole. */
#include "layer.h"

/* With fewer queries, packing a head's keys and values costs more than it saves. */
enum { MIN_QUERIES_TO_PACK = 4 };
enum { MAX_QUERIES = 66, MAX_KEYS = 256 };
/* A score this far below the largest has a weight of 0 in float32. */
enum { UNDERFLOW_GAP = 200 };

typedef struct Attention {
  Axes heads;
  View q, k, v, mask, output;
  int64_t queries, keys, depth, width;
  float scale;
  int64_t blocks, key_block, score_stride, padded_width;
  bool packs;
  int64_t keys_offset, values_offset, max_abs_offset;
  int64_t scores_offset, sums_offset, row_max_offset, total_offset, factors_offset;
} Attention;

static void pack_matrix(const Kernels *kernels, float *packed, const float *matrix, int64_t stride,
                        bool is_transposed, int64_t depth, int64_t count) {
  for (int64_t i = 0; i < count_panels(kernels, count); i++) {
    Range columns = panel_columns(kernels, count, i);
    pack_panel(kernels, packed + columns.first * depth, matrix, stride, is_transposed, depth,
               columns);
  }
}

static void pack_head(const Attention *a, const Worker *worker, const float *k, const float *v) {
  float *keys = worker->scratch + a->keys_offset;
  worker->scratch[a->max_abs_offset] = -1;
  for (int64_t key = 0; key < a->keys; key += a->key_block) {
    pack_matrix(worker->kernels, keys + key * a->depth, k + key * a->k.stride, a->k.stride, true,
                a->depth, min64(a->key_block, a->keys - key));
  }
  pack_matrix(worker->kernels, worker->scratch + a->values_offset, v, a->v.stride, false, a->keys,
              a->width);
}

static void compute_scores(const Attention *a, const Worker *worker, const float *q, const float *k,
                           Range rows, Range keys) {
  const Kernels *kernels = worker->kernels;
  float *scores = worker->scratch + a->scores_offset;
  if (!a->packs) {
    for (int64_t r = 0; r < rows.count; r++) {
      kernels->dot_rows(scores + r * a->score_stride, q + r * a->q.stride,
                        k + keys.first * a->k.stride, a->k.stride, keys.count, a->depth);
    }
    return;
  }
  for (int64_t i = 0, count = count_panels(kernels, keys.count); i < count; i++) {
    Range columns = panel_columns(kernels, keys.count, i);
    columns.count = round_up(columns.count, kernels->lanes);
    const float *panel = worker->scratch + a->keys_offset + (keys.first + columns.first) * a->depth;
    Block block = {rows, columns, scores + columns.first, a->score_stride};
    Gemm p = plain_gemm(plain_rows(q, a->q.stride), a->depth, panel, columns.count, &block);
    kernels->gemm(&p);
  }
}

static void add_values(const Attention *a, const Worker *worker, const float *v, Range rows,
                       Range keys) {
  const Kernels *kernels = worker->kernels;
  Rows weights = plain_rows(worker->scratch + a->scores_offset, a->score_stride);
  for (int64_t i = 0, count = count_panels(kernels, a->width); i < count; i++) {
    Range columns = panel_columns(kernels, a->width, i);
    const float *panel =
        a->packs ? worker->scratch + a->values_offset + columns.first * a->keys : v + columns.first;
    int64_t stride = a->packs ? round_up(columns.count, kernels->lanes) : a->v.stride;
    Block block = {rows, columns, worker->scratch + a->sums_offset + columns.first,
                   a->padded_width};
    Gemm p = plain_gemm(weights, keys.count, panel + keys.first * stride, stride, &block);
    p.accumulates = keys.first > 0;
    kernels->gemm(&p);
  }
}

/* Gives the largest magnitude, or NaN if there is one. */
static float max_abs(const Kernels *kernels, const float *data, int64_t count) {
  float high = kernels->reduce(data, count, REDUCE_MAX),
        low = -kernels->reduce(data, count, REDUCE_MIN);
  return low > high ? low : high;
}

/* Gives an upper bound on the scores of these queries. It is not finite if any key or value is not.
 */
static float score_bound(const Attention *a, const Worker *worker, const float *q, int64_t rows) {
  const Kernels *kernels = worker->kernels;
  float *of_head = worker->scratch + a->max_abs_offset, of_queries = 0;
  if (*of_head < 0) {
    int64_t key_floats = round_up(a->keys, kernels->lanes) * a->depth;
    *of_head = max_abs(kernels, worker->scratch + a->keys_offset, key_floats) +
               0 * max_abs(kernels, worker->scratch + a->values_offset, a->keys * a->padded_width);
  }
  for (int64_t r = 0; r < rows; r++) {
    float row = max_abs(kernels, q + r * a->q.stride, a->depth);
    of_queries = row > of_queries || isnan(row) ? row : of_queries;
  }
  return *of_head * of_queries * (float)a->depth * fabsf(a->scale);
}

/* Tells whether the mask gives every key of the block a weight of exactly 0, as a causal mask does
 * for half of the blocks. `bound` is negative until it has been computed. */
static bool is_masked_out(const Attention *a, const Worker *worker, const SoftmaxBlock *s,
                          const float *q, float *bound) {
  for (int64_t r = s->rows - 1; r >= 0; r--) {
    const float *mask = s->mask + r * s->mask_stride;
    float threshold = s->row_max[r] - UNDERFLOW_GAP;
    if (!(*mask < threshold)) return false;
    if (*bound < 0) *bound = score_bound(a, worker, q, s->rows);
    float highest =
        worker->kernels->reduce(mask, s->mask_column_stride ? s->columns : 1, REDUCE_MAX);
    if (!(highest + *bound < threshold)) return false;
  }
  return true;
}

static void run_attention(const void *params, const Worker *worker, int64_t index) {
  const Attention *a = params;
  const Kernels *kernels = worker->kernels;
  int64_t head = index / a->blocks;
  Range rows = part_of(a->queries, a->blocks, index % a->blocks);
  const float *q = locate(worker, &a->q, &a->heads, head) + rows.first * a->q.stride;
  const float *k = locate(worker, &a->k, &a->heads, head);
  const float *v = locate(worker, &a->v, &a->heads, head);
  const float *mask = locate(worker, &a->mask, &a->heads, head);
  if (a->packs && !is_cached(worker, head)) pack_head(a, worker, k, v);

  float *sums = worker->scratch + a->sums_offset, *factors = worker->scratch + a->factors_offset;
  SoftmaxBlock scores = {.rows = rows.count,
                         .stride = a->score_stride,
                         .data = worker->scratch + a->scores_offset,
                         .scale = a->scale,
                         .mask_stride = a->mask.stride,
                         .mask_column_stride = a->mask.column_stride,
                         .row_max = worker->scratch + a->row_max_offset,
                         .total = worker->scratch + a->total_offset,
                         .correction = factors};
  for (int64_t r = 0; r < rows.count; r++) scores.row_max[r] = -INFINITY, scores.total[r] = 0;
  float bound = -1;
  for (int64_t key = 0; key < a->keys; key += a->key_block) {
    Range keys = {key, min64(a->key_block, a->keys - key)};
    scores.columns = keys.count;
    scores.mask = mask ? mask + rows.first * a->mask.stride + key * a->mask.column_stride : NULL;
    if (mask && a->packs && is_masked_out(a, worker, &scores, q, &bound)) continue;
    compute_scores(a, worker, q, k, rows, keys);
    kernels->online_softmax(&scores);
    if (key) {
      kernels->copy(sums, a->padded_width, sums, a->padded_width, rows.count, a->width, factors);
    }
    add_values(a, worker, v, rows, keys);
  }
  for (int64_t r = 0; r < rows.count; r++) factors[r] = 1 / scores.total[r];
  float *output = locate(worker, &a->output, &a->heads, head) + rows.first * a->output.stride;
  kernels->copy(output, a->output.stride, sums, a->padded_width, rows.count, a->width, factors);
}

void init_attention(Setup *setup) {
  int64_t lanes = setup->kernels->lanes;
  Attention *a = step_calloc(setup, 1, sizeof *a);
  a->heads = read_axes(setup);
  int64_t *sizes[] = {&a->queries, &a->keys, &a->depth, &a->width};
  for (size_t i = 0; i < HS_COUNT(sizes); i++) *sizes[i] = read_size(setup);
  size_product(setup, a->keys, max64(a->depth, a->width));
  a->q = read_view(setup, DENSE_ROWS, &a->heads, a->queries, a->depth);
  a->k = read_view(setup, DENSE_ROWS, &a->heads, a->keys, a->depth);
  a->v = read_view(setup, DENSE_ROWS, &a->heads, a->keys, a->width);
  a->mask = read_view(setup, MAY_BE_ABSENT | DENSE_OR_BROADCAST, &a->heads, a->queries, a->keys);
  a->output = read_view(setup, WRITTEN | DENSE_ROWS, &a->heads, a->queries, a->width);
  a->scale = read_float(setup);

  a->packs = a->queries >= MIN_QUERIES_TO_PACK;
  a->key_block = round_up(divide_up(a->keys, divide_up(a->keys, MAX_KEYS)), lanes);
  a->score_stride = a->key_block;
  a->padded_width = round_up(a->width, lanes);
  a->blocks = block_count(setup, a->queries, MAX_QUERIES, a->heads.total,
                          2 * a->keys * (a->depth + a->width));
  int64_t rows = divide_up(a->queries, a->blocks), packed = a->packs ? a->keys + lanes : 0;
  a->keys_offset = reserve(setup, packed, a->depth);
  a->values_offset = reserve(setup, packed, a->padded_width);
  a->max_abs_offset = reserve(setup, 1, 1);
  a->scores_offset = reserve(setup, rows, a->score_stride);
  a->sums_offset = reserve(setup, rows, a->padded_width);
  a->row_max_offset = reserve(setup, rows, 1);
  a->total_offset = reserve(setup, rows, 1);
  a->factors_offset = reserve(setup, rows, 1);
  add_phase(setup, run_attention, a, a->heads.total * a->blocks);
}
