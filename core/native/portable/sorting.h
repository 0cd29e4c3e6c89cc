/* Sorts elements of any type by unsigned keys. NaN is the largest value, and -0 equals 0. */
#ifndef HOTSHOE_PORTABLE_SORTING_H
#define HOTSHOE_PORTABLE_SORTING_H

#include "kernel.h"

typedef struct Entry {
  uint64_t key;
  int64_t index;
} Entry;

/* A loop over a long line loads this many keys at a time, into an array on the stack. */
enum { KEY_BLOCK = 256 };

/* Gives keys that ascend as the elements `first`, `first + stride` and so on do, or as they
 * descend. */
void load_keys(const HsTensor *tensor, int64_t first, int64_t stride, int64_t count,
               bool is_descending, uint64_t *keys);

/* Inserts into the first `place` entries, which are sorted, after those with the same key. */
static inline void insert_entry(Entry *entries, int64_t place, Entry entry) {
  for (; place && entries[place - 1].key > entry.key; place--) entries[place] = entries[place - 1];
  entries[place] = entry;
}

/* A stable sort by key. `spare` has room for `count` entries. */
void sort_entries(Entry *entries, Entry *spare, int64_t count);

/* Work on `count` lines of `length` elements is cut into this many shares. Each has its own
 * scratch, so there is at most one for each thread. */
int64_t share_count(const Call *call, int64_t count, int64_t length);

#endif
