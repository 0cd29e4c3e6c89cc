/* The extension "hotshoe.jit.supplier", version 1: a Supplier that the Python half fills in before
 * the first probe. Machine code comes from there, so a blob holds none. */
#ifndef HOTSHOE_JIT_SUPPLIER_H
#define HOTSHOE_JIT_SUPPLIER_H

#include "hotshoe/backend.h"
#include "kernels.h"

enum { ISA_NAME_SIZE = 16 };

/* A `message` has room for an HsError's. */
typedef struct Supplier {
  /* Writes the name of the instruction set that the option `isa` comes to. */
  HsStatus (*choose)(const char *isa, char name[ISA_NAME_SIZE], char *message);
  HsStatus (*kernels)(const char *isa, const Kernels **kernels, char *message);
  /* Gives NULL for a chain that has no code of its own. `size` is in bytes. */
  HsStatus (*chain)(const char *isa, const Chain *chain, int64_t size, MapFunction **function);
} Supplier;

extern Supplier supplier;

#endif
