/* The process's table of elementwise chains, for tiered execution. A chain starts in the
 * interpreter, which counts its work. The Python half polls for hot chains, compiles them in the
 * background and installs the code. Nothing here takes a lock, so a fork is safe at any time. */
#ifndef HOTSHOE_JIT_CHAIN_TABLE_H
#define HOTSHOE_JIT_CHAIN_TABLE_H

#include <stdatomic.h>

#include "kernels.h"

/* Equal chains share an entry, across steps and models. An entry is never changed or freed, apart
 * from its two atomic fields. */
typedef struct ChainEntry {
  const Kernels *kernels;
  int64_t size; /* The bytes of `chain`. */
  const Chain *chain;
  _Atomic(ChainFunction *) compiled; /* NULL while the chain is interpreted. */
  _Atomic uint32_t work;
} ChainEntry;

/* Finds or adds the entry of a valid chain. It gives NULL if the table or the memory is full. */
ChainEntry *intern_chain(const Kernels *kernels, const Chain *chain, int64_t size);
/* Counts one run of the chain over a tensor of `elements`. */
void count_chain_run(ChainEntry *entry, int64_t elements);

/* The extension "hotshoe.jit.chains", version 1, which hotshoe_jit/tiering.py calls. */
typedef struct ChainExtension {
  /* Gives the index of the first hot, interpreted chain from `first` on, or -1 if there is none. */
  int32_t (*find_hot)(int32_t first, const char **isa, const Chain **chain, int64_t *size);
  /* Steps use `code` from their next block on. It must stay loaded for the life of the process. */
  void (*install)(int32_t index, ChainFunction *code);
} ChainExtension;

extern const ChainExtension chain_extension;

#endif
