/* Reading the int64 words that plans and bundles are made of. */
#ifndef HOTSHOE_RUNTIME_WORDS_H
#define HOTSHOE_RUNTIME_WORDS_H

#include "hotshoe/plugin.h"

/* No size or offset is larger, so sums of a few of them cannot overflow. */
#define LARGEST_SIZE (INT64_C(1) << 56)

/* Once `damaged` is set every read gives its lowest value, and every count 0. */
typedef struct Reader {
  const int64_t *next, *end;
  bool damaged;
} Reader;

typedef struct Bytes {
  const void *data;
  uint64_t size;
} Bytes;

static inline int64_t words_left(const Reader *reader) { return reader->end - reader->next; }

static inline bool require(Reader *reader, bool condition) {
  if (!condition) reader->damaged = true;
  return !reader->damaged;
}

static inline int64_t take(Reader *reader, int64_t lowest, int64_t highest) {
  bool fits = words_left(reader) && *reader->next >= lowest && *reader->next <= highest;
  return require(reader, fits) ? *reader->next++ : lowest;
}

/* Of things that take a word or more each. A sum of a few counts fits 32 bits. */
static inline uint32_t take_count(Reader *reader) {
  enum { MOST = 1 << 28 };
  return (uint32_t)take(reader, 0, words_left(reader) < MOST ? words_left(reader) : MOST);
}

static inline Bytes take_bytes(Reader *reader) {
  int64_t size = take(reader, 0, (words_left(reader) - 1) * 8);
  Bytes bytes = {reader->next, (uint64_t)size};
  reader->next += (size + 7) / 8;
  return bytes;
}

/* Its shape points into the words. */
static inline HsTensor take_tensor(Reader *reader) {
  static const uint8_t widths[] = {[HS_TYPE_INT] = 8 | 16 | 32 | 64,
                                   [HS_TYPE_UINT] = 8 | 16 | 32 | 64,
                                   [HS_TYPE_FLOAT] = 16 | 32 | 64,
                                   [HS_TYPE_BOOL] = 8};
  HsTensor tensor = {.device_type = HS_DEVICE_CPU, .type_lanes = 1};
  tensor.type_code = (uint8_t)take(reader, 0, HS_COUNT(widths) - 1);
  int64_t bits = take(reader, 8, 64);
  require(reader, (widths[tensor.type_code] & bits) && !(bits & (bits - 1)));
  tensor.type_bits = (uint8_t)bits;
  tensor.rank = (int32_t)take(reader, 0, HS_MAX_RANK);
  tensor.shape = reader->next;
  for (int32_t axis = 0; axis < tensor.rank; axis++) {
    int64_t size = take(reader, 0, LARGEST_SIZE / bits);
    if (size) bits *= size;
  }
  if (reader->damaged) tensor.rank = 0;
  return tensor;
}

static inline bool is_same_type(const HsTensor *a, const HsTensor *b) {
  return a->type_code == b->type_code && a->type_bits == b->type_bits;
}

/* Whether two tensors have the same type and shape. */
static inline bool is_alike(const HsTensor *a, const HsTensor *b) {
  if (!is_same_type(a, b) || a->rank != b->rank) return false;
  for (int32_t axis = 0; axis < a->rank; axis++) {
    if (a->shape[axis] != b->shape[axis]) return false;
  }
  return true;
}

static inline size_t size_of(const HsTensor *tensor) { return (size_t)hs_byte_count(tensor); }

/* Whether `data` holds the values that a case states for a shape input, if it states any. */
static inline bool has_stated_values(const HsTensor *stated, const void *data) {
  if (!stated->data || !size_of(stated)) return true;
  return data && memcmp(data, stated->data, size_of(stated)) == 0;
}

#endif
