#ifndef HOTSHOE_RUNTIME_MEMORY_H
#define HOTSHOE_RUNTIME_MEMORY_H

#include <stdint.h>

/* Aligned to HS_ALIGNMENT, with HS_PADDING readable bytes after it. NULL if memory ran out. */
void *hs_allocate(uint64_t size);
void hs_deallocate(void *memory);

#endif
