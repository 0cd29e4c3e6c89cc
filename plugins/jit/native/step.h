/* A step is a few phases, each one parallel loop. Its blob is words, which hotshoe_jit/lowering.py
 * writes in the order that the planners take them. All sizes count floats. */
#ifndef HOTSHOE_JIT_STEP_H
#define HOTSHOE_JIT_STEP_H

#include <setjmp.h>

#include "chain_table.h"
#include "hotshoe/plugin.h"

extern const HsHost *host;

static inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }

typedef struct Range {
  int64_t first, count;
} Range;

/* One of `parts` nearly equal parts of `total`. */
static inline Range part_of(int64_t total, int64_t parts, int64_t index) {
  int64_t first = total * index / parts;
  return (Range){first, total * (index + 1) / parts - first};
}

/* ---- Running ---- */

typedef enum Place { NOWHERE, INPUT, OUTPUT, WEIGHT, SHARED_SCRATCH } Place;

typedef struct Operand {
  Place place;
  int64_t index, offset;
  const float *data; /* Of a weight. */
} Operand;

/* Weights to fetch into the cache while others are in use. */
typedef struct Ahead {
  const float *data;
  int64_t count;
} Ahead;

typedef struct Worker {
  const Kernels *kernels;
  const HsExecuteArgs *args;
  float *scratch; /* Its own. */
  int64_t *held;  /* A task's note of what it left in that scratch. Each phase starts it at -1. */
  /* In the last task of the worker's share: what it will start on in the next layer. */
  const Ahead *upcoming;
} Worker;

typedef void Task(const void *plan, const Worker *worker, int64_t index);

static inline float *address(const Worker *worker, Operand operand) {
  const HsExecuteArgs *args = worker->args;
  switch (operand.place) {
  case INPUT: return (float *)args->inputs[operand.index].data + operand.offset;
  case OUTPUT: return (float *)args->outputs[operand.index].data + operand.offset;
  case WEIGHT: return (float *)operand.data + operand.offset;
  case SHARED_SCRATCH: return (float *)args->scratch + operand.offset;
  default: return NULL;
  }
}

/* Whether the worker's scratch holds `what`. From now on it counts as doing so. */
static inline bool holds(const Worker *worker, int64_t what) {
  bool does = *worker->held == what;
  *worker->held = what;
  return does;
}

/* ---- Planning. A function that cannot do its job ends `init`, and does not return. ---- */

typedef struct Setup {
  HsInitArgs *args;
  HsError *error;
  HsExecutable *step;
  const Kernels *kernels;
  bool compiles_chains;
  int64_t threads;
  const HsWord *word, *end;
  int64_t worker_floats; /* What the phase being planned has reserved. */
  HsStatus status;
  jmp_buf exit;
} Setup;

void require(Setup *setup, bool is_sound);
void check(Setup *setup, HsStatus status);

const HsWord *take_words(Setup *setup, int64_t count);
int64_t take(Setup *setup);
/* A number from 1 to `most`. */
int64_t take_count(Setup *setup, int64_t most);
float take_real(Setup *setup);
Operand take_operand(Setup *setup);

/* Zeroed memory that lasts as long as the step. */
void *keep(Setup *setup, int64_t count, size_t size);
/* Room in each worker's scratch, for the next phase that is added. Returns its offset. */
int64_t reserve(Setup *setup, int64_t rows, int64_t columns);
/* Room that passes a tensor from one phase to the next. */
Operand reserve_shared(Setup *setup, int64_t floats);
void add_phase(Setup *setup, Task *task, const void *plan, int64_t count);
/* Makes each run of the step count toward compiling the chain. */
void add_chain_use(Setup *setup, ChainEntry *entry, int64_t elements);
/* For a phase with weights. `opening` gives those that a task reads first. */
void add_layer_phase(Setup *setup, Task *task, const void *plan, int64_t count,
                     Ahead (*opening)(const void *plan, int64_t index));

/* `pack` gets zeros to write on, with `spare_floats` more after them for its own use. */
typedef struct Packing {
  void (*pack)(const Kernels *kernels, const int64_t *recipe, const float *weight, float *packed);
  int64_t
      recipe[5]; /* All that decides the packed floats. The first word tells the packers apart. */
  int64_t weight_floats, packed_floats, spare_floats;
} Packing;

enum { PANELS_RECIPE, DEPTHWISE_RECIPE, WINOGRAD_RECIPE };

/* Takes a weight's index, and finds or makes its packed form. */
const float *take_packed(Setup *setup, const Packing *packing);

/* How many tasks to cut `rows` into, when each row costs about `cost` floats of work. */
int64_t task_count(const Setup *setup, int64_t rows, int64_t cost);
/* How many blocks to cut `rows` into, so that `panels` tasks for each keep all threads busy. */
int64_t block_count(const Setup *setup, int64_t rows, int64_t most_rows, int64_t panels,
                    int64_t row_flops);

/* A window that slides over [batch, height, width, channels]. */
typedef struct Window {
  int64_t batch, height, width, channels, output_height, output_width;
  int64_t size[2], strides[2], dilations[2], pads[2]; /* Down, then across. Pads are leading. */
} Window;

Window take_window(Setup *setup);
/* Which of the window's places along an axis lie in the image, for the output at `position`. */
Range taps_inside(const Window *window, int axis, int64_t position);

/* The outer axes of a loop, and one operand's strides along them. */
typedef struct Axes {
  int64_t rank, total;
  const HsWord *sizes;
} Axes;

typedef struct View {
  Operand operand;
  const HsWord *outer_strides;
  int64_t stride, step; /* Of its rows and its columns. */
} View;

Axes take_axes(Setup *setup);
View take_view(Setup *setup, const Axes *axes);
float *locate(const Worker *worker, const View *view, const Axes *axes, int64_t index);

/* In the order of `Kind` in hotshoe_jit/blob.py. */
// clang-format off
#define EACH_PLANNER(X)                                                                            \
  X(dense) X(winograd) X(separable) X(matmul) X(attention) X(map) X(copy) X(pool) X(reduce)        \
  X(softmax) X(layer_norm)
// clang-format on
#define DECLARE_PLANNER(name) void plan_##name(Setup *setup);
EACH_PLANNER(DECLARE_PLANNER)

extern const HsBackend backend;

HsStatus create_step(HsInitArgs *args, const Kernels *kernels, bool compiles_chains,
                     HsExecutable **step, HsError *error);
void run_step(HsExecutable *step, const HsExecuteArgs *args);
void destroy_step(HsExecutable *step);

#endif
