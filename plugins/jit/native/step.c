/* Making, running and destroying a step. */
#include "step.h"

#include <stddef.h>
#include <stdlib.h>

enum { MAGIC = 0x3174696a, LINE_FLOATS = 16, PADDING_FLOATS = HS_PADDING / sizeof(float) };
#define MOST_FLOATS (INT64_C(1) << 44)

typedef struct Phase {
  struct Phase *next;
  Task *task;
  const void *plan;
  int64_t count, worker_floats;
  Ahead *upcoming; /* For each seat, or NULL. */
} Phase;

typedef struct ChainUse {
  struct ChainUse *next;
  ChainEntry *entry;
  int64_t elements;
} ChainUse;

typedef struct Kept {
  struct Kept *next;
  max_align_t data[];
} Kept;

/* A cache line for each worker. */
typedef struct Note {
  uint64_t loop; /* The one that `held` was written in. */
  int64_t held, unused[6];
} Note;

/* A session plans its steps in the order that they run. */
typedef struct Sequence {
  const HsExecutable *step;
  Ahead *upcoming; /* Of the last phase with weights, which is in `step`. */
} Sequence;

struct HsExecutable {
  Sequence *sequence;
  int64_t threads;
  const Kernels *kernels;
  Phase *phases, **last_phase;
  ChainUse *chain_uses;
  Kept *kept;
  int64_t shared_floats, worker_floats;
  uint64_t loops;
  Note *notes;
};

void check(Setup *setup, HsStatus status) {
  if (status == HS_OK) return;
  setup->status = status;
  longjmp(setup->exit, 1);
}

void require(Setup *setup, bool is_sound) {
  if (!is_sound) check(setup, hs_fail(setup->error, HS_INVALID_ARGUMENT, "the blob is damaged"));
}

static void require_memory(Setup *setup, bool has_it) {
  if (!has_it) check(setup, hs_fail(setup->error, HS_OUT_OF_MEMORY, "out of memory"));
}

void *keep(Setup *setup, int64_t count, size_t size) {
  require_memory(setup, count >= 0 && count < MOST_FLOATS);
  Kept *kept = calloc(1, sizeof *kept + (size_t)count * size);
  require_memory(setup, kept);
  kept->next = setup->step->kept;
  setup->step->kept = kept;
  setup->args->retained_size += (size_t)count * size;
  return kept->data;
}

int64_t reserve(Setup *setup, int64_t rows, int64_t columns) {
  require_memory(setup, rows >= 0 && columns >= 0 && rows < MOST_FLOATS / (columns + 1));
  int64_t offset = setup->worker_floats;
  setup->worker_floats += round_up(rows * columns, LINE_FLOATS) + PADDING_FLOATS;
  return offset;
}

Operand reserve_shared(Setup *setup, int64_t floats) {
  Operand room = {.place = SHARED_SCRATCH, .offset = setup->step->shared_floats};
  setup->step->shared_floats += round_up(floats, LINE_FLOATS);
  return room;
}

void add_phase(Setup *setup, Task *task, const void *plan, int64_t count) {
  HsExecutable *step = setup->step;
  Phase *phase = *step->last_phase = keep(setup, 1, sizeof *phase);
  *phase = (Phase){NULL, task, plan, count, setup->worker_floats, NULL};
  step->last_phase = &phase->next;
  step->worker_floats = larger(step->worker_floats, setup->worker_floats);
  setup->worker_floats = 0;
}

void add_chain_use(Setup *setup, ChainEntry *entry, int64_t elements) {
  ChainUse *use = keep(setup, 1, sizeof *use);
  *use = (ChainUse){setup->step->chain_uses, entry, elements};
  setup->step->chain_uses = use;
}

static Sequence *sequence_of(Setup *setup) {
  HsSession *session = setup->args->session;
  Sequence *sequence = host->session_state(session, &backend);
  if (sequence) return sequence;
  sequence = calloc(1, sizeof *sequence);
  bool is_kept = sequence && host->set_session_state(session, &backend, sequence, free) == HS_OK;
  if (!is_kept) free(sequence);
  require_memory(setup, is_kept);
  return sequence;
}

void add_layer_phase(Setup *setup, Task *task, const void *plan, int64_t count,
                     Ahead (*opening)(const void *plan, int64_t index)) {
  Phase **phase = setup->step->last_phase;
  add_phase(setup, task, plan, count);
  Sequence *sequence = setup->step->sequence = sequence_of(setup);
  int64_t seats = smaller(setup->threads, count);
  for (int64_t seat = 0; seat < seats && sequence->step; seat++) {
    sequence->upcoming[seat] = opening(plan, part_of(count, seats, seat).first);
  }
  (*phase)->upcoming = keep(setup, setup->threads, sizeof(Ahead));
  *sequence = (Sequence){setup->step, (*phase)->upcoming};
}

const float *take_packed(Setup *setup, const Packing *packing) {
  const HsInitArgs *args = setup->args;
  HsWeights *store = args->weight_store;
  HsError *error = setup->error;
  uint32_t index = (uint32_t)take(setup);
  require(setup, index < args->weight_count &&
                     hs_element_count(&args->weights[index]) == packing->weight_floats);
  HsPackKey key = {sizeof key, 1, sizeof packing->recipe, &index, packing->recipe};
  const void *stored = NULL;
  uint64_t size = (uint64_t)packing->packed_floats * sizeof(float), stored_size;
  HsStatus status = host->find_packed(store, &key, &stored, &stored_size, error);
  if (status == HS_NOT_FOUND) {
    float *weight = host->allocate((uint64_t)packing->weight_floats * sizeof(float));
    float *packed = host->allocate(size + (uint64_t)packing->spare_floats * sizeof(float));
    status = weight && packed ? host->read_weight(store, index, weight, error)
                              : hs_fail(error, HS_OUT_OF_MEMORY, "no memory to pack a weight");
    if (status == HS_OK) {
      memset(packed, 0, size);
      packing->pack(setup->kernels, packing->recipe, weight, packed);
      status = host->store_packed(store, &key, packed, size, &stored, error);
    }
    host->deallocate(weight);
    host->deallocate(packed);
  }
  check(setup, status);
  return stored;
}

#define NAME_PLANNER(name) plan_##name,
static void (*const planners[])(Setup *) = {EACH_PLANNER(NAME_PLANNER)};

static void plan_step(Setup *setup) {
  if (setjmp(setup->exit)) return;
  HsExecutable *step = setup->step;
  require(setup, take(setup) == MAGIC);
  do {
    planners[take_count(setup, HS_COUNT(planners)) - 1](setup);
  } while (setup->word < setup->end);
  char *notes = keep(setup, setup->threads + 1, sizeof(Note));
  step->notes = (Note *)(notes + -(uintptr_t)notes % sizeof(Note));
  int64_t floats = step->shared_floats + setup->threads * step->worker_floats;
  setup->args->scratch_size = (uint64_t)floats * sizeof(float);
}

HsStatus create_step(HsInitArgs *args, const Kernels *kernels, bool compiles_chains,
                     HsExecutable **step, HsError *error) {
  const HsWord *words = args->blob;
  Setup setup = {.args = args,
                 .error = error,
                 .step = calloc(1, sizeof **step),
                 .kernels = kernels,
                 .compiles_chains = compiles_chains,
                 .threads = host->thread_budget(args->session),
                 .word = words,
                 .end = words + args->blob_size / sizeof *words};
  if (!setup.step) return hs_fail(error, HS_OUT_OF_MEMORY, "out of memory");
  *setup.step = (HsExecutable){
      .kernels = kernels, .threads = setup.threads, .last_phase = &setup.step->phases};
  plan_step(&setup);
  if (setup.status == HS_OK) {
    *step = setup.step;
  } else {
    destroy_step(setup.step);
  }
  return setup.status;
}

typedef struct Loop {
  Phase phase;
  const Kernels *kernels;
  const HsExecuteArgs *args;
  float *scratch;
  Note *notes;
  uint64_t number;
  int64_t seats;
} Loop;

static void run_task(void *argument, int64_t index, int32_t seat) {
  const Loop *loop = argument;
  Note *note = &loop->notes[seat];
  if (note->loop != loop->number) note->loop = loop->number, note->held = -1;
  const Phase *phase = &loop->phase;
  bool is_last = phase->upcoming && index + 1 == phase->count * (seat + 1) / loop->seats;
  Worker worker = {loop->kernels, loop->args, loop->scratch + seat * phase->worker_floats,
                   &note->held, is_last ? &phase->upcoming[seat] : NULL};
  phase->task(phase->plan, &worker, index);
}

void run_step(HsExecutable *step, const HsExecuteArgs *args) {
  float *scratch = (float *)args->scratch + step->shared_floats;
  for (const Phase *phase = step->phases; phase; phase = phase->next) {
    Loop loop = {*phase,
                 step->kernels,
                 args,
                 scratch,
                 step->notes,
                 ++step->loops,
                 smaller(step->threads, phase->count)};
    host->parallel_for(args->session, phase->count, run_task, &loop);
  }
  for (const ChainUse *use = step->chain_uses; use; use = use->next) {
    count_chain_run(use->entry, use->elements);
  }
}

void destroy_step(HsExecutable *step) {
  if (step->sequence && step->sequence->step == step) step->sequence->step = NULL;
  for (Kept *kept = step->kept, *next; kept; kept = next) {
    next = kept->next;
    free(kept);
  }
  free(step);
}
