#include "sorting.h"

/* Insertion sort is faster than a radix sort up to about this many entries. */
enum { SHORT_SORT = 48 };

#define UNSIGNED_KEY(bits, sign, infinity) (bits)
#define SIGNED_KEY(bits, sign, infinity) ((bits) ^ (sign))
/* The magnitudes of floats are ordered as their bits are, and those above infinity are NaN. */
#define FLOAT_KEY(bits, sign, infinity)                                                            \
  (((bits) & ((sign) - 1)) > (infinity) ? (sign) + (infinity) + 1                                  \
   : (bits) & (sign)                    ? (sign) - ((bits) & ((sign) - 1))                         \
                                        : (sign) + (bits))

#define LOADER(name, T, Wide, key_of, infinity)                                                    \
  static void name(const void *data, int64_t stride, int64_t count, uint64_t flip,                 \
                   uint64_t *keys) {                                                               \
    for (int64_t i = 0; i < count; i++) {                                                          \
      T narrow;                                                                                    \
      memcpy(&narrow, (const char *)data + i * stride * (int64_t)sizeof(T), sizeof(T));            \
      Wide bits = narrow;                                                                          \
      keys[i] = key_of(bits, (Wide)1 << (8 * sizeof(T) - 1), infinity) ^ flip;                     \
    }                                                                                              \
  }

LOADER(load_u8, uint8_t, uint32_t, UNSIGNED_KEY, 0)
LOADER(load_u16, uint16_t, uint32_t, UNSIGNED_KEY, 0)
LOADER(load_u32, uint32_t, uint32_t, UNSIGNED_KEY, 0)
LOADER(load_u64, uint64_t, uint64_t, UNSIGNED_KEY, 0)
LOADER(load_i8, uint8_t, uint32_t, SIGNED_KEY, 0)
LOADER(load_i16, uint16_t, uint32_t, SIGNED_KEY, 0)
LOADER(load_i32, uint32_t, uint32_t, SIGNED_KEY, 0)
LOADER(load_i64, uint64_t, uint64_t, SIGNED_KEY, 0)
LOADER(load_f16, uint16_t, uint32_t, FLOAT_KEY, 0x7c00u)
LOADER(load_f32, uint32_t, uint32_t, FLOAT_KEY, 0x7f800000u)
LOADER(load_f64, uint64_t, uint64_t, FLOAT_KEY, UINT64_C(0x7ff) << 52)

void load_keys(const HsTensor *tensor, int64_t first, int64_t stride, int64_t count,
               bool is_descending, uint64_t *keys) {
  static void (*const loaders[][9])(const void *, int64_t, int64_t, uint64_t, uint64_t *) = {
      [HS_TYPE_INT] = {[1] = load_i8, [2] = load_i16, [4] = load_i32, [8] = load_i64},
      [HS_TYPE_UINT] = {[1] = load_u8, [2] = load_u16, [4] = load_u32, [8] = load_u64},
      [HS_TYPE_FLOAT] = {[2] = load_f16, [4] = load_f32, [8] = load_f64},
      [HS_TYPE_BOOL] = {[1] = load_u8},
  };
  const char *data = (const char *)tensor->data + first * item_size(tensor);
  loaders[tensor->type_code][item_size(tensor)](data, stride, count, is_descending ? UINT64_MAX : 0,
                                                keys);
}

/* This is a least-significant-digit radix sort, which skips the bytes that all keys share. */
static void radix_sort(Entry *entries, Entry *spare, int64_t count) {
  uint64_t varying = 0;
  for (int64_t i = 1; i < count; i++) varying |= entries[i].key ^ entries[0].key;
  Entry *from = entries, *to = spare;
  for (int shift = 0; shift < 64; shift += 8) {
    if (!(varying >> shift & 0xff)) continue;
    int64_t starts[257] = {0};
    for (int64_t i = 0; i < count; i++) starts[(from[i].key >> shift & 0xff) + 1]++;
    for (int digit = 1; digit < 256; digit++) starts[digit] += starts[digit - 1];
    for (int64_t i = 0; i < count; i++) to[starts[from[i].key >> shift & 0xff]++] = from[i];
    Entry *sorted = to;
    to = from, from = sorted;
  }
  if (from != entries) memcpy(entries, from, (size_t)count * sizeof *entries);
}

void sort_entries(Entry *entries, Entry *spare, int64_t count) {
  if (count <= SHORT_SORT) {
    for (int64_t i = 1; i < count; i++) insert_entry(entries, i, entries[i]);
  } else {
    radix_sort(entries, spare, count);
  }
}

int64_t share_count(const Call *call, int64_t count, int64_t length) {
  int64_t most = smaller(count, portable_host->thread_budget(call->session));
  return larger(smaller(most, count * length / GRAIN), 1);
}
