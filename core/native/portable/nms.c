/* Greedy non-maximum suppression. This file is compiled without fused multiply-adds, so that an
 * overlap at the threshold falls as it does in ONNX Runtime. */
#include "sorting.h"

enum { BOXES, SCORES, MOST_PER_CLASS, IOU_THRESHOLD, SCORE_THRESHOLD };
enum { CAPACITY, IS_CENTERED };
enum { LOW_0, LOW_1, HIGH_0, HIGH_1, AREA, FIELDS };

/* The kept boxes are stored field by field in tiles, so that one test covers a whole tile. */
enum { TILE = 16 };
typedef struct Tile {
  float fields[FIELDS][TILE];
} Tile;

typedef struct Suppression {
  const Call *call;
  int64_t box_count, lines, shares, capacity, share_bytes;
} Suppression;

static Suppression suppression_of(const Call *call) {
  const HsTensor *scores = &call->inputs[SCORES];
  int64_t box_count = scores->shape[2], lines = span(scores, 0, 2);
  int64_t capacity = call->attributes[CAPACITY].integer;
  int64_t bytes = 2 * box_count * (int64_t)sizeof(Entry);
  bytes += divide_up(capacity, TILE) * (int64_t)sizeof(Tile);
  return (Suppression){call,     box_count, lines, share_count(call, lines, box_count),
                       capacity, bytes};
}

static float scalar(const Call *call, int operand) { return *(float *)call->inputs[operand].data; }
static float lower(float a, float b) { return a < b ? a : b; }
static float higher(float a, float b) { return a > b ? a : b; }

static void read_box(const float *given, bool is_centered, float box[FIELDS]) {
  for (int axis = 0; axis < 2; axis++) {
    float a = given[axis], b = given[axis + 2];
    box[LOW_0 + axis] = is_centered ? a - b / 2 : lower(a, b);
    box[HIGH_0 + axis] = is_centered ? a + b / 2 : higher(a, b);
  }
  box[AREA] = (box[HIGH_0] - box[LOW_0]) * (box[HIGH_1] - box[LOW_1]);
}

/* The unused places of a tile hold empty boxes, which overlap nothing. */
static bool overlaps(const Tile *tile, const float box[FIELDS], float threshold) {
  int found = 0;
  for (int i = 0; i < TILE; i++) {
    float height =
        lower(tile->fields[HIGH_0][i], box[HIGH_0]) - higher(tile->fields[LOW_0][i], box[LOW_0]);
    float width =
        lower(tile->fields[HIGH_1][i], box[HIGH_1]) - higher(tile->fields[LOW_1][i], box[LOW_1]);
    float shared = height * width, joined = tile->fields[AREA][i] + box[AREA] - shared;
    found |= (height > 0) & (width > 0) & (shared / joined > threshold);
  }
  return found;
}

/* Lists the boxes whose scores pass the threshold, best first, and gives their count. */
static int64_t find_candidates(const Suppression *s, int64_t line, Entry *candidates) {
  const HsTensor *scores = &s->call->inputs[SCORES];
  const float *values = (const float *)scores->data + line * s->box_count;
  bool takes_all = s->call->input_count == SCORE_THRESHOLD;
  float threshold = takes_all ? 0 : scalar(s->call, SCORE_THRESHOLD);
  int64_t count = 0;
  /* Few scores pass as a rule, so one vector test rules out most tiles. */
  for (int64_t start = 0; start < s->box_count; start += TILE) {
    int64_t length = smaller(TILE, s->box_count - start);
    int has_any = takes_all;
    for (int64_t i = 0; i < length; i++) has_any |= values[start + i] > threshold;
    if (!has_any) continue;
    uint64_t keys[TILE];
    load_keys(scores, line * s->box_count + start, 1, length, true, keys);
    for (int64_t i = 0; i < length; i++) {
      candidates[count] = (Entry){keys[i], start + i};
      count += takes_all | (values[start + i] > threshold);
    }
  }
  sort_entries(candidates, candidates + s->box_count, count);
  return count;
}

/* Writes the positions of one class's boxes to its own part of the output, and gives their count.
 */
static int64_t suppress_line(const Suppression *s, int64_t line, char *scratch) {
  const Call *call = s->call;
  Entry *candidates = (Entry *)scratch;
  Tile *tiles = (Tile *)(candidates + 2 * s->box_count);
  int64_t batch = line / call->inputs[SCORES].shape[1];
  const float *boxes = (const float *)call->inputs[BOXES].data + batch * s->box_count * 4;
  int64_t *positions = (int64_t *)call->output.data + line * s->capacity, kept = 0;
  int64_t most = smaller(s->capacity, *(const int64_t *)call->inputs[MOST_PER_CLASS].data);
  int64_t count = most > 0 ? find_candidates(s, line, candidates) : 0;
  float threshold = scalar(call, IOU_THRESHOLD);
  for (int64_t i = 0; i < count && kept < most; i++) {
    float box[FIELDS];
    read_box(boxes + candidates[i].index * 4, call->attributes[IS_CENTERED].integer, box);
    int64_t tested = 0;
    while (tested < kept && !overlaps(&tiles[tested / TILE], box, threshold)) tested += TILE;
    if (tested < kept) continue;
    if (kept % TILE == 0) tiles[kept / TILE] = (Tile){{{0}}};
    for (int field = 0; field < FIELDS; field++)
      tiles[kept / TILE].fields[field][kept % TILE] = box[field];
    positions[kept++] = line * s->box_count + candidates[i].index;
  }
  return kept;
}

/* The scratch holds each share's memory, and then each line's count. */
static int64_t *counts_of(const Suppression *s) {
  return (int64_t *)(s->call->scratch + s->shares * s->share_bytes);
}

static int64_t nms_scratch(const Call *call) {
  Suppression s = suppression_of(call);
  return s.shares * s.share_bytes + s.lines * (int64_t)sizeof(int64_t);
}

static void suppress_share(void *argument, int64_t share, int32_t worker) {
  (void)worker;
  const Suppression *s = argument;
  for (int64_t line = share; line < s->lines; line += s->shares)
    counts_of(s)[line] = suppress_line(s, line, s->call->scratch + share * s->share_bytes);
}

static HsStatus nms(const Call *call) {
  float threshold = scalar(call, IOU_THRESHOLD);
  if (!(threshold >= 0 && threshold <= 1)) {
    return hs_fail(call->error, HS_BAD_DATA, "iou_threshold is %g, and must be from 0 to 1",
                   (double)threshold);
  }
  Suppression s = suppression_of(call);
  portable_host->parallel_for(call->session, s.shares, suppress_share, &s);
  int64_t *positions = call->output.data, length = s.lines * s.capacity, count = 0;
  for (int64_t line = 0; line < s.lines; count += counts_of(&s)[line++]) {
    memmove(positions + count, positions + line * s.capacity,
            (size_t)counts_of(&s)[line] * sizeof *positions);
  }
  memset(positions + count, 0, (size_t)(length - count) * sizeof *positions);
  positions[length] = count;
  return HS_OK;
}

const Kernel nms_kernels[] = {{"nms", .run = nms, .scratch_size = nms_scratch}, {0}};
