/* Attention, on strided heads. A task takes a block of one head's queries through the keys, a block
 * at a time, with a running softmax: the scores never leave the cache. */
#include "layer.h"

/* With fewer queries, packing a head's keys and values costs more than it saves. */
enum { FEWEST_QUERIES_TO_PACK = 4 };
enum { MOST_QUERIES = 66, MOST_KEYS = 256 };
/* A score this far below the largest has a weight of 0 in float32. */
enum { VANISHING = 200 };

typedef struct Attention {
  Axes heads;
  View q, k, v, mask, output;
  int64_t queries, keys, depth, width;
  float scale;
  int64_t blocks, key_block, score_stride, padded_width;
  bool packs;
  int64_t keys_room, values_room, extent_room;
  int64_t scores_room, sums_room, largest_room, total_room, factors_room;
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
  float *keys = worker->scratch + a->keys_room;
  worker->scratch[a->extent_room] = -1;
  for (int64_t key = 0; key < a->keys; key += a->key_block) {
    pack_matrix(worker->kernels, keys + key * a->depth, k + key * a->k.stride, a->k.stride, true,
                a->depth, smaller(a->key_block, a->keys - key));
  }
  pack_matrix(worker->kernels, worker->scratch + a->values_room, v, a->v.stride, false, a->keys,
              a->width);
}

static void score(const Attention *a, const Worker *worker, const float *q, const float *k,
                  Range rows, Range keys) {
  const Kernels *kernels = worker->kernels;
  float *scores = worker->scratch + a->scores_room;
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
    const float *panel = worker->scratch + a->keys_room + (keys.first + columns.first) * a->depth;
    Block block = {rows, columns, scores + columns.first, a->score_stride};
    Product p = bare_product(plain_rows(q, a->q.stride), a->depth, panel, columns.count, &block);
    kernels->multiply(&p);
  }
}

static void add_values(const Attention *a, const Worker *worker, const float *v, Range rows,
                       Range keys) {
  const Kernels *kernels = worker->kernels;
  Rows weights = plain_rows(worker->scratch + a->scores_room, a->score_stride);
  for (int64_t i = 0, count = count_panels(kernels, a->width); i < count; i++) {
    Range columns = panel_columns(kernels, a->width, i);
    const float *panel =
        a->packs ? worker->scratch + a->values_room + columns.first * a->keys : v + columns.first;
    int64_t stride = a->packs ? round_up(columns.count, kernels->lanes) : a->v.stride;
    Block block = {rows, columns, worker->scratch + a->sums_room + columns.first, a->padded_width};
    Product p = bare_product(weights, keys.count, panel + keys.first * stride, stride, &block);
    p.accumulates = keys.first > 0;
    kernels->multiply(&p);
  }
}

/* The largest magnitude, or NaN. */
static float extent(const Kernels *kernels, const float *data, int64_t count) {
  float high = kernels->reduce(data, count, LARGEST), low = -kernels->reduce(data, count, SMALLEST);
  return low > high ? low : high;
}

/* No score of these queries is larger than this. It is not finite if any key or value is not. */
static float score_limit(const Attention *a, const Worker *worker, const float *q, int64_t rows) {
  const Kernels *kernels = worker->kernels;
  float *of_head = worker->scratch + a->extent_room, of_queries = 0;
  if (*of_head < 0) {
    int64_t key_floats = round_up(a->keys, kernels->lanes) * a->depth;
    *of_head = extent(kernels, worker->scratch + a->keys_room, key_floats) +
               0 * extent(kernels, worker->scratch + a->values_room, a->keys * a->padded_width);
  }
  for (int64_t r = 0; r < rows; r++) {
    float row = extent(kernels, q + r * a->q.stride, a->depth);
    of_queries = row > of_queries || isnan(row) ? row : of_queries;
  }
  return *of_head * of_queries * (float)a->depth * fabsf(a->scale);
}

/* Whether the mask leaves every key of the block a weight of exactly 0, as a causal mask does for
 * half of them. `limit` is negative until it has been worked out. */
static bool is_masked_out(const Attention *a, const Worker *worker, const Scores *s, const float *q,
                          float *limit) {
  for (int64_t r = s->rows - 1; r >= 0; r--) {
    const float *mask = s->mask + r * s->mask_stride;
    float ceiling = s->largest[r] - VANISHING;
    if (!(*mask < ceiling)) return false;
    if (*limit < 0) *limit = score_limit(a, worker, q, s->rows);
    float highest = worker->kernels->reduce(mask, s->mask_step ? s->columns : 1, LARGEST);
    if (!(highest + *limit < ceiling)) return false;
  }
  return true;
}

static void run_attention(const void *plan, const Worker *worker, int64_t index) {
  const Attention *a = plan;
  const Kernels *kernels = worker->kernels;
  int64_t head = index / a->blocks;
  Range rows = part_of(a->queries, a->blocks, index % a->blocks);
  const float *q = locate(worker, &a->q, &a->heads, head) + rows.first * a->q.stride;
  const float *k = locate(worker, &a->k, &a->heads, head);
  const float *v = locate(worker, &a->v, &a->heads, head);
  const float *mask = locate(worker, &a->mask, &a->heads, head);
  if (a->packs && !holds(worker, head)) pack_head(a, worker, k, v);

  float *sums = worker->scratch + a->sums_room, *factors = worker->scratch + a->factors_room;
  Scores scores = {.rows = rows.count,
                   .stride = a->score_stride,
                   .data = worker->scratch + a->scores_room,
                   .scale = a->scale,
                   .mask_stride = a->mask.stride,
                   .mask_step = a->mask.step,
                   .largest = worker->scratch + a->largest_room,
                   .total = worker->scratch + a->total_room,
                   .correction = factors};
  for (int64_t r = 0; r < rows.count; r++) scores.largest[r] = -INFINITY, scores.total[r] = 0;
  float limit = -1;
  for (int64_t key = 0; key < a->keys; key += a->key_block) {
    Range keys = {key, smaller(a->key_block, a->keys - key)};
    scores.columns = keys.count;
    scores.mask = mask ? mask + rows.first * a->mask.stride + key * a->mask.step : NULL;
    if (mask && a->packs && is_masked_out(a, worker, &scores, q, &limit)) continue;
    score(a, worker, q, k, rows, keys);
    kernels->soften(&scores);
    if (key) {
      kernels->copy(sums, a->padded_width, sums, a->padded_width, rows.count, a->width, factors);
    }
    add_values(a, worker, v, rows, keys);
  }
  for (int64_t r = 0; r < rows.count; r++) factors[r] = 1 / scores.total[r];
  float *output = locate(worker, &a->output, &a->heads, head) + rows.first * a->output.stride;
  kernels->copy(output, a->output.stride, sums, a->padded_width, rows.count, a->width, factors);
}

void plan_attention(Setup *setup) {
  int64_t lanes = setup->kernels->lanes;
  Attention *a = keep(setup, 1, sizeof *a);
  a->heads = take_axes(setup);
  View *views[] = {&a->q, &a->k, &a->v, &a->mask, &a->output};
  for (size_t i = 0; i < HS_COUNT(views); i++) *views[i] = take_view(setup, &a->heads);
  int64_t *sizes[] = {&a->queries, &a->keys, &a->depth, &a->width};
  for (size_t i = 0; i < HS_COUNT(sizes); i++) *sizes[i] = take_count(setup, INT64_MAX);
  a->scale = take_real(setup);

  a->packs = a->queries >= FEWEST_QUERIES_TO_PACK;
  a->key_block = round_up(divide_up(a->keys, divide_up(a->keys, MOST_KEYS)), lanes);
  a->score_stride = a->key_block;
  a->padded_width = round_up(a->width, lanes);
  a->blocks = block_count(setup, a->queries, MOST_QUERIES, a->heads.total,
                          2 * a->keys * (a->depth + a->width));
  int64_t rows = divide_up(a->queries, a->blocks), packed = a->packs ? a->keys + lanes : 0;
  a->keys_room = reserve(setup, packed, a->depth);
  a->values_room = reserve(setup, packed, a->padded_width);
  a->extent_room = reserve(setup, 1, 1);
  a->scores_room = reserve(setup, rows, a->score_stride);
  a->sums_room = reserve(setup, rows, a->padded_width);
  a->largest_room = reserve(setup, rows, 1);
  a->total_room = reserve(setup, rows, 1);
  a->factors_room = reserve(setup, rows, 1);
  add_phase(setup, run_attention, a, a->heads.total * a->blocks);
}
