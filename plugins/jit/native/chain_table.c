/* An append-only array, whose slots are claimed by compare-and-swap. */
#include "chain_table.h"

#include <stdlib.h>
#include <string.h>

/* Work counts operators times elements. A chain is hot after some tens of milliseconds of it. The
 * interpreter's setup for one run costs about as much as RUN_WORK. */
enum { CAPACITY = 1024, HOT_WORK = 1 << 27, RUN_WORK = 1 << 10 };

static _Atomic(ChainEntry *) table[CAPACITY];

ChainEntry *intern_chain(const Kernels *kernels, const Chain *chain, int64_t size) {
  ChainEntry *added = calloc(1, sizeof *added + (size_t)size), *found = NULL;
  if (!added) return NULL;
  added->kernels = kernels;
  added->size = size;
  added->chain = memcpy(added + 1, chain, (size_t)size);
  for (int i = 0; i < CAPACITY && !found; i++) {
    ChainEntry *entry = atomic_load(&table[i]);
    if (!entry && atomic_compare_exchange_strong(&table[i], &entry, added)) return added;
    bool is_same = entry->kernels == kernels && entry->size == size &&
                   memcmp(entry->chain, chain, (size_t)size) == 0;
    if (is_same) found = entry;
  }
  free(added);
  return found;
}

/* Threads that race may lose a count, which only delays the compilation. */
void count_chain_run(ChainEntry *entry, int64_t elements) {
  int64_t work = atomic_load_explicit(&entry->work, memory_order_relaxed);
  if (work == HOT_WORK) return;
  work += RUN_WORK + elements * entry->chain->length;
  atomic_store_explicit(&entry->work, work < HOT_WORK ? (uint32_t)work : HOT_WORK,
                        memory_order_relaxed);
}

static int32_t find_hot(int32_t first, const char **isa, const Chain **chain, int64_t *size) {
  ChainEntry *entry;
  for (int32_t i = first; i < CAPACITY && (entry = atomic_load(&table[i])); i++) {
    if (atomic_load(&entry->work) < HOT_WORK || atomic_load(&entry->compiled)) continue;
    *isa = entry->kernels->isa, *chain = entry->chain, *size = entry->size;
    return i;
  }
  return -1;
}

static void install(int32_t index, ChainFunction *code) {
  atomic_store(&atomic_load(&table[index])->compiled, code);
}

const ChainExtension chain_extension = {find_hot, install};
