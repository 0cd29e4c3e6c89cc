/* What the files that read a bundle share. */
#ifndef HOTSHOE_BUNDLE_INTERNAL_H
#define HOTSHOE_BUNDLE_INTERNAL_H

#include "../runtime/memory.h"
#include "../runtime/words.h"
#include "bundle.h"

enum { PORTABLE = 0 };

static inline char *data_of(const HsTensor *tensor) {
  return tensor->data ? (char *)tensor->data + tensor->byte_offset : NULL;
}

/* ---- cases.c ---- */

/* Appends a tensor's type and shape to the message. */
void hs_append_tensor(HsError *error, const HsTensor *tensor);

/* ---- checksum.c ---- */

/* XXH64 with a seed of 0, for a whole number of words. */
uint64_t hs_checksum(const uint64_t *words, uint64_t count);

/* ---- index.c ---- */

/* Zeroed, and freed with the bundle. NULL if memory ran out. */
void *hs_bundle_allocate(HsBundle *bundle, uint64_t count, size_t item_size);
/* The weights' data may lie from `index->end` to `data_end` bytes after `file`. */
HsStatus hs_read_index(HsBundle *bundle, Reader *index, const char *file, uint64_t data_end,
                       HsError *error);

/* ---- plans.c ---- */

/* Checks each plan and derivation against the index, and each step of `portable` against its rule.
 */
HsStatus hs_check_plans(HsBundle *bundle, HsError *error);

/* ---- stored_backends.c ---- */

/* Registers it at the first call. NULL if memory ran out. */
const HsBackend *hs_portable(void);
HsStatus hs_stored_option(const HsStoredOption *stored, HsOption *option, HsError *error);

#endif
