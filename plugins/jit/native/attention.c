/* Flash attention, on strided heads. A task takes a block of one head's queries through the keys, a
 * block at a time, with an online softmax, so the matrix of scores is never stored whole. */
#include "layer.h"

/* With fewer queries, packing a head's keys and values costs more than it saves. */
enum { MIN_QUERIES_TO_PACK = 4 };
enum { MAX_QUERIES = 66, MAX_KEYS = 256 };
/* A score this far below the largest has a weight of 0 in float32. */
enum { UNDERFLOW_GAP = 200 };

/* Which rows get weights of 0 in place of NaN, as in hotshoe/graph/ops/network.py. */
enum { NO_ROWS, MASKED_ROWS, NAN_ROWS };

typedef struct Attention {
  Axes heads;
  View q, k, v, keep, mask, output;
  int64_t queries, keys, depth, width;
  float query_scale, score_scale, fill;
  int64_t zero_rows;
  int64_t blocks, key_block, score_stride, padded_width;
  bool packs;
  int64_t queries_offset, keys_offset, values_offset, bounds_offset;
  int64_t scores_offset, sums_offset, row_max_offset, total_offset, corrections_offset;
  int64_t factors_offset;
} Attention;

/* The largest magnitudes in a packed head. Each is negative until it has been computed. */
typedef struct HeadBounds {
  float keys, values;
} HeadBounds;

/* One task: some queries of one head. */
typedef struct QueryBlock {
  Range rows;
  const float *q; /* Dense, and already scaled. */
  const float *k, *v, *mask;
  const uint8_t *keep;
  float score_bound; /* It is negative until it has been computed. */
  SoftmaxBlock scores;
} QueryBlock;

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
  *(HeadBounds *)(worker->scratch + a->bounds_offset) = (HeadBounds){-1, -1};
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
      kernels->dot_rows(scores + r * a->score_stride, q + r * a->depth,
                        k + keys.first * a->k.stride, a->k.stride, keys.count, a->depth);
    }
    return;
  }
  for (int64_t i = 0, count = count_panels(kernels, keys.count); i < count; i++) {
    Range columns = panel_columns(kernels, keys.count, i);
    columns.count = round_up(columns.count, kernels->lanes);
    const float *panel = worker->scratch + a->keys_offset + (keys.first + columns.first) * a->depth;
    Block block = {rows, columns, scores + columns.first, a->score_stride};
    Gemm p = plain_gemm(plain_rows(q, a->depth), a->depth, panel, columns.count, &block);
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

/* Tells whether the boolean mask drops every key of the block, in favour of a negligible `fill`. */
static bool is_dropped(const SoftmaxBlock *s) {
  for (int64_t r = s->rows - 1; r >= 0; r--) {
    const uint8_t *keep = s->keep + r * s->keep_stride;
    if (*keep || !(s->fill < s->row_max[r] - UNDERFLOW_GAP)) return false;
    /* The first byte is 0, so all are if each equals the next. */
    if (s->keep_column_stride && memcmp(keep, keep + 1, (size_t)s->columns - 1) != 0) return false;
  }
  return true;
}

/* Tells whether the added mask is so low that no score could outweigh it. */
static bool is_outweighed(const Attention *a, const Worker *worker, QueryBlock *b) {
  const Kernels *kernels = worker->kernels;
  const SoftmaxBlock *s = &b->scores;
  HeadBounds *head = (HeadBounds *)(worker->scratch + a->bounds_offset);
  for (int64_t r = s->rows - 1; r >= 0; r--) {
    const float *mask = s->mask + r * s->mask_stride;
    float threshold = s->row_max[r] - UNDERFLOW_GAP;
    if (!(*mask < threshold) || (s->keep && !(s->fill < threshold))) return false;
    if (head->keys < 0) {
      int64_t floats = round_up(a->keys, kernels->lanes) * a->depth;
      head->keys = max_abs(kernels, worker->scratch + a->keys_offset, floats);
    }
    if (b->score_bound < 0) {
      float queries = max_abs(kernels, b->q, s->rows * a->depth);
      b->score_bound = head->keys * queries * (float)a->depth * fabsf(a->score_scale);
    }
    float highest = kernels->reduce(mask, s->mask_column_stride ? s->columns : 1, REDUCE_MAX);
    if (!(highest + b->score_bound < threshold)) return false;
  }
  return true;
}

/* A block of keys can be skipped if all its weights are exactly 0, as a causal mask makes them in
 * half of the blocks. The values must be finite too, since 0 times infinity is NaN. */
static bool can_skip(const Attention *a, const Worker *worker, QueryBlock *b) {
  if (!(b->keep && is_dropped(&b->scores)) && !(b->mask && is_outweighed(a, worker, b)))
    return false;
  HeadBounds *head = (HeadBounds *)(worker->scratch + a->bounds_offset);
  if (head->values < 0) {
    const float *values = worker->scratch + a->values_offset;
    head->values = max_abs(worker->kernels, values, a->keys * a->padded_width);
  }
  return head->values < INFINITY;
}

/* Points the masks at the block of keys from `key` on, and returns that block. */
static Range select_keys(const Attention *a, QueryBlock *b, int64_t key) {
  b->scores.columns = min64(a->key_block, a->keys - key);
  if (b->mask) b->scores.mask = b->mask + key * a->mask.column_stride;
  if (b->keep) b->scores.keep = b->keep + key * a->keep.column_stride;
  return (Range){key, b->scores.columns};
}

static QueryBlock begin_block(const Attention *a, const Worker *worker, int64_t head, Range rows) {
  float *scratch = worker->scratch, *factors = scratch + a->factors_offset;
  QueryBlock b = {.rows = rows,
                  .q = scratch + a->queries_offset,
                  .k = locate(worker, &a->k, &a->heads, head),
                  .v = locate(worker, &a->v, &a->heads, head),
                  .mask = locate(worker, &a->mask, &a->heads, head),
                  .score_bound = -1,
                  .scores = {.rows = rows.count,
                             .stride = a->score_stride,
                             .data = scratch + a->scores_offset,
                             .scale = a->score_scale,
                             .mask_stride = a->mask.stride,
                             .mask_column_stride = a->mask.column_stride,
                             .keep_stride = a->keep.stride,
                             .keep_column_stride = a->keep.column_stride,
                             .fill = a->fill,
                             .row_max = scratch + a->row_max_offset,
                             .total = scratch + a->total_offset,
                             .correction = scratch + a->corrections_offset}};
  if (b.mask) b.mask += rows.first * a->mask.stride;
  if (a->keep.operand.location != ABSENT) {
    b.keep = (const uint8_t *)tensor_data(worker, a->keep.operand) + a->keep.operand.offset +
             outer_offset(&a->keep, &a->heads, head) + rows.first * a->keep.stride;
  }
  for (int64_t r = 0; r < rows.count; r++) {
    factors[r] = a->query_scale, b.scores.row_max[r] = -INFINITY, b.scores.total[r] = 0;
  }
  const float *q = locate(worker, &a->q, &a->heads, head) + rows.first * a->q.stride;
  worker->kernels->copy(scratch + a->queries_offset, a->depth, q, a->q.stride, rows.count, a->depth,
                        factors);
  if (a->padded_width > a->width) {
    memset(scratch + a->sums_offset, 0, (size_t)(rows.count * a->padded_width) * sizeof *scratch);
  }
  return b;
}

/* The online softmax sums the values before it normalizes, so that sum can overflow where the
 * result does not. This second pass normalizes the weights first, and replaces the outputs that are
 * not finite. It also gives a row whose factor is 0 weights of 0, whatever its scores are. */
static void redo_normalized(const Attention *a, const Worker *worker, QueryBlock *b,
                            float *output) {
  const SoftmaxBlock *s = &b->scores;
  const float *factors = worker->scratch + a->factors_offset;
  for (int64_t key = 0; key < a->keys; key += a->key_block) {
    Range keys = select_keys(a, b, key);
    compute_scores(a, worker, b->q, b->k, b->rows, keys);
    worker->kernels->online_softmax(s);
    worker->kernels->copy(s->data, s->stride, s->data, s->stride, s->rows, keys.count, factors);
    for (int64_t r = 0; r < s->rows; r++) {
      if (factors[r] == 0) memset(s->data + r * s->stride, 0, (size_t)keys.count * sizeof(float));
    }
    add_values(a, worker, b->v, b->rows, keys);
  }
  const float *sums = worker->scratch + a->sums_offset;
  for (int64_t r = 0; r < s->rows; r++, output += a->output.stride, sums += a->padded_width) {
    for (int64_t i = 0; i < a->width; i++) {
      if (!isfinite(output[i])) output[i] = sums[i];
    }
  }
}

static void run_attention(const void *params, const Worker *worker, int64_t index) {
  const Attention *a = params;
  const Kernels *kernels = worker->kernels;
  int64_t head = index / a->blocks, stride = a->padded_width;
  Range rows = part_of(a->queries, a->blocks, index % a->blocks);
  QueryBlock b = begin_block(a, worker, head, rows);
  if (a->packs && !is_cached(worker, head)) pack_head(a, worker, b.k, b.v);

  float *sums = worker->scratch + a->sums_offset, *factors = worker->scratch + a->factors_offset;
  for (int64_t key = 0; key < a->keys; key += a->key_block) {
    Range keys = select_keys(a, &b, key);
    if (key && a->packs && can_skip(a, worker, &b)) continue;
    compute_scores(a, worker, b.q, b.k, rows, keys);
    kernels->online_softmax(&b.scores);
    if (key) kernels->copy(sums, stride, sums, stride, rows.count, a->width, b.scores.correction);
    add_values(a, worker, b.v, rows, keys);
  }
  for (int64_t r = 0; r < rows.count; r++) {
    /* The total is 0 only if all the row's scores are -infinity. */
    float total = b.scores.total[r];
    bool is_zeroed =
        total == 0 ? a->zero_rows != NO_ROWS : isnan(total) && a->zero_rows == NAN_ROWS;
    factors[r] = is_zeroed ? 0 : 1 / total;
  }
  float *output = locate(worker, &a->output, &a->heads, head) + rows.first * a->output.stride;
  kernels->copy(output, a->output.stride, sums, stride, rows.count, a->width, factors);
  if (!isfinite(kernels->reduce(sums, rows.count * stride, REDUCE_SUM))) {
    redo_normalized(a, worker, &b, output);
  }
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
  int mask_usage = MAY_BE_ABSENT | DENSE_OR_BROADCAST;
  a->keep = read_view(setup, mask_usage | BOOLEAN, &a->heads, a->queries, a->keys);
  a->mask = read_view(setup, mask_usage, &a->heads, a->queries, a->keys);
  a->output = read_view(setup, WRITTEN | DENSE_ROWS, &a->heads, a->queries, a->width);
  /* A scale that shrinks goes on the queries, so that their products overflow no sooner than the
   * scaled scores would. */
  float scale = read_float(setup);
  a->query_scale = fabsf(scale) <= 1 ? scale : 1;
  a->score_scale = fabsf(scale) <= 1 ? 1 : scale;
  a->fill = read_float(setup);
  a->zero_rows = read_int(setup);
  require(setup, a->zero_rows >= NO_ROWS && a->zero_rows <= NAN_ROWS);

  a->packs = a->queries >= MIN_QUERIES_TO_PACK;
  a->key_block = round_up(divide_up(a->keys, divide_up(a->keys, MAX_KEYS)), lanes);
  a->score_stride = a->key_block;
  a->padded_width = round_up(a->width, lanes);
  a->blocks = block_count(setup, a->queries, MAX_QUERIES, a->heads.total,
                          2 * a->keys * (a->depth + a->width));
  int64_t rows = divide_up(a->queries, a->blocks), packed = a->packs ? a->keys + lanes : 0;
  a->keys_offset = reserve(setup, packed, a->depth);
  a->values_offset = reserve(setup, packed, a->padded_width);
  a->queries_offset = reserve(setup, rows, a->depth);
  a->bounds_offset = reserve(setup, 1, sizeof(HeadBounds) / sizeof(float));
  a->corrections_offset = reserve(setup, rows, 1);
  a->scores_offset = reserve(setup, rows, a->score_stride);
  a->sums_offset = reserve(setup, rows, a->padded_width);
  a->row_max_offset = reserve(setup, rows, 1);
  a->total_offset = reserve(setup, rows, 1);
  a->factors_offset = reserve(setup, rows, 1);
  add_phase(setup, run_attention, a, a->heads.total * a->blocks);
}
