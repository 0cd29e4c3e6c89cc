/* Operators that select elements by their values. hotshoe/graph/ops/selection.py describes the
 * padded results of those whose count depends on the data. */
#include "sorting.h"

/* ---- top_k ---- */

enum { AXIS, COUNT, LARGEST };

/* A list of up to this many entries is kept sorted, and so always has the tightest threshold. */
enum { SHORT_LIST = 24 };

typedef struct Selection {
  const Call *call;
  int64_t length, inner, lines, shares, count, capacity;
} Selection;

static Selection selection_of(const Call *call) {
  const HsTensor *input = call->inputs;
  int64_t axis = call->attributes[AXIS].integer, count = call->attributes[COUNT].integer;
  int64_t length = input->shape[axis], lines = hs_element_count(input) / length;
  return (Selection){.call = call,
                     .length = length,
                     .inner = span(input, axis + 1, input->rank),
                     .lines = lines,
                     .shares = share_count(call, lines, length),
                     .count = count,
                     .capacity = smaller(length, 2 * count)};
}

/* Candidates gather in a buffer. When it is full it is sorted and cut to `count` entries, whose
 * worst is the threshold for later candidates. The time is linear, whatever the input's order. */
static void select_line(const Selection *s, int64_t first, Entry *best) {
  bool is_descending = s->call->attributes[LARGEST].integer, is_short = s->count <= SHORT_LIST;
  uint64_t keys[KEY_BLOCK], threshold = 0;
  int64_t held = 0, unfiltered = is_short ? s->count : s->capacity;
  for (int64_t start = 0; start < s->length; start += KEY_BLOCK) {
    int64_t count = smaller(KEY_BLOCK, s->length - start);
    load_keys(s->call->inputs, first + start * s->inner, s->inner, count, is_descending, keys);
    for (int64_t i = 0; i < count; i++) {
      if (keys[i] >= threshold && start + i >= unfiltered) continue;
      Entry entry = {keys[i], start + i};
      if (is_short) {
        held += held < s->count;
        insert_entry(best, held - 1, entry);
        threshold = best[held - 1].key;
        continue;
      }
      best[held++] = entry;
      if (held == s->capacity) {
        sort_entries(best, best + s->capacity, held);
        held = s->count, threshold = best[held - 1].key;
      }
    }
  }
  if (held > s->count) sort_entries(best, best + s->capacity, held);
}

static void select_share(void *argument, int64_t share, int32_t worker) {
  (void)worker;
  const Selection *s = argument;
  Entry *best = (Entry *)s->call->scratch + share * 2 * s->capacity;
  for (int64_t line = s->lines * share / s->shares; line < s->lines * (share + 1) / s->shares;
       line++) {
    int64_t outer = line / s->inner * s->inner, column = line - outer;
    select_line(s, outer * s->length + column, best);
    int64_t *indices = (int64_t *)s->call->output.data + outer * s->count + column;
    for (int64_t i = 0; i < s->count; i++) indices[i * s->inner] = best[i].index;
  }
}

static int64_t top_k_scratch(const Call *call) {
  Selection s = selection_of(call);
  return s.shares * 2 * s.capacity * (int64_t)sizeof(Entry);
}

static HsStatus top_k(const Call *call) {
  Selection s = selection_of(call);
  portable_host->parallel_for(call->session, s.shares, select_share, &s);
  return HS_OK;
}

/* ---- nonzero ---- */

static HsStatus nonzero(const Call *call) {
  const uint8_t *mask = call->inputs[0].data;
  int64_t *positions = call->output.data, length = call->output.shape[0] - 1, count = 0;
  for (int64_t i = 0; i < length; i++) {
    /* Writing every position, and keeping some, leaves no branch to mispredict. */
    positions[count] = i;
    count += mask[i] != 0;
  }
  memset(positions + count, 0, (size_t)(length - count) * sizeof *positions);
  positions[length] = count;
  return HS_OK;
}

/* ---- unique ---- */

static uint64_t key_at(const HsTensor *matrix, int64_t row, int64_t column) {
  uint64_t key;
  load_keys(matrix, row * matrix->shape[1] + column, 1, 1, false, &key);
  return key;
}

/* Stable sorts by each column, from the last, order the rows lexicographically. The entries are
 * left with the keys of the first column. */
static void sort_rows(const HsTensor *matrix, Entry *rows) {
  int64_t count = matrix->shape[0];
  for (int64_t i = 0; i < count; i++) rows[i] = (Entry){0, i};
  for (int64_t column = count ? matrix->shape[1] : 0; column--;) {
    uint64_t *keys = (uint64_t *)(rows + count);
    load_keys(matrix, column, matrix->shape[1], count, false, keys);
    for (int64_t i = 0; i < count; i++) rows[i].key = keys[rows[i].index];
    sort_entries(rows, rows + count, count);
  }
}

static bool are_rows_equal(const HsTensor *matrix, Entry a, Entry b) {
  if (a.key != b.key) return false;
  for (int64_t column = 1; column < matrix->shape[1]; column++) {
    if (key_at(matrix, a.index, column) != key_at(matrix, b.index, column)) return false;
  }
  return true;
}

static int64_t unique_scratch(const Call *call) {
  return 2 * call->inputs[0].shape[0] * (int64_t)sizeof(Entry);
}

static HsStatus unique(const Call *call) {
  const HsTensor *matrix = call->inputs;
  int64_t length = matrix->shape[0], count = 0;
  int64_t *firsts = call->output.data, *inverse = firsts + length, *counts = inverse + length;
  Entry *rows = (Entry *)call->scratch;
  sort_rows(matrix, rows);
  memset(firsts, 0, (size_t)hs_byte_count(&call->output));
  /* At first `inverse` holds the first row that equals each row. */
  for (int64_t i = 0, first = 0; i < length; i++) {
    if (!i || !are_rows_equal(matrix, rows[i - 1], rows[i])) first = rows[i].index;
    inverse[rows[i].index] = first;
  }
  /* In either order a first row comes before its repeats, which then find its number. */
  for (int64_t i = 0; i < length; i++) {
    int64_t row = call->attributes[0].integer ? rows[i].index : i, first = inverse[row];
    if (first == row) firsts[count++] = row;
    inverse[row] = first == row ? count - 1 : inverse[first];
    counts[inverse[row]]++;
  }
  counts[length] = count;
  return HS_OK;
}

const Kernel selection_kernels[] = {
    {"top_k", .run = top_k, .scratch_size = top_k_scratch},
    {"nonzero", .run = nonzero},
    {"unique", .run = unique, .scratch_size = unique_scratch},
    {0},
};
