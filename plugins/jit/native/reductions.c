/* Pooling, reductions, softmax and layer norm. */
#include "step.h"

typedef struct Pooling {
  Operand input, output;
  Window window;
  Reduction reduction;
  int64_t tasks;
} Pooling;

static void run_pool(const void *plan, const Worker *worker, int64_t index) {
  const Pooling *p = plan;
  const Window *w = &p->window;
  int64_t channels = w->channels;
  Range lines = part_of(w->batch * w->output_height, p->tasks, index);
  float *output = address(worker, p->output) + lines.first * w->output_width * channels;
  const float *input = address(worker, p->input);
  Pool pool = {.reduction = p->reduction,
               .channels = channels,
               .row_stride = w->dilations[0] * w->width * channels,
               .column_stride = w->dilations[1] * channels};
  for (int64_t line = lines.first; line < lines.first + lines.count; line++) {
    int64_t y = line % w->output_height;
    Range down = taps_inside(w, 0, y);
    int64_t row = line / w->output_height * w->height + y * w->strides[0] - w->pads[0] +
                  down.first * w->dilations[0];
    for (int64_t x = 0; x < w->output_width; x++, output += channels) {
      Range across = taps_inside(w, 1, x);
      int64_t column = x * w->strides[1] - w->pads[1] + across.first * w->dilations[1];
      pool.rows = across.count ? down.count : 0, pool.columns = across.count;
      pool.factor = p->reduction == SUM ? 1 / (float)(down.count * across.count) : 1;
      worker->kernels->pool(output, input + (row * w->width + column) * channels, &pool);
    }
  }
}

void plan_pool(Setup *setup) {
  Pooling *p = keep(setup, 1, sizeof *p);
  const Window *w = &p->window;
  p->input = take_operand(setup);
  p->output = take_operand(setup);
  p->window = take_window(setup);
  p->reduction = (Reduction)take(setup);
  int64_t taps = smaller(w->size[0], w->height) * smaller(w->size[1], w->width);
  p->tasks = task_count(setup, w->batch * w->output_height, w->output_width * w->channels * taps);
  add_phase(setup, run_pool, p, p->tasks);
}

/* [rows][count][inner], along `count`. That goes in `parts`, each with a result of its own. */
typedef struct Lines {
  Operand input, output, gain, bias;
  int64_t rows, count, inner, parts, cuts, tasks;
  Reduction reduction;
  float number; /* A reduction's factor, or a layer norm's epsilon. */
} Lines;

enum { CUT_FLOATS = 256, PART_COUNT = 256, PART_FLOATS = 4096 };

static Lines take_lines(Setup *setup) {
  Lines l = {.parts = 1};
  l.input = take_operand(setup);
  l.output = take_operand(setup);
  l.rows = take_count(setup, INT64_MAX);
  l.count = take_count(setup, INT64_MAX);
  l.inner = take_count(setup, INT64_MAX);
  return l;
}

static void add_lines(Setup *setup, Task *task, Lines lines) {
  Lines *l = keep(setup, 1, sizeof *l);
  *l = lines;
  l->cuts = divide_up(l->inner, CUT_FLOATS);
  l->tasks = task_count(setup, l->rows * l->parts * l->cuts,
                        l->count / l->parts * smaller(l->inner, CUT_FLOATS));
  add_phase(setup, task, l, l->tasks);
}

static void run_reduce(const void *plan, const Worker *worker, int64_t index) {
  const Lines *l = plan;
  const Kernels *kernels = worker->kernels;
  const float *input = address(worker, l->input);
  float *output = address(worker, l->output);
  Range pieces = part_of(l->rows * l->parts * l->cuts, l->tasks, index);
  for (int64_t i = pieces.first; i < pieces.first + pieces.count; i++) {
    if (l->inner == 1 && l->parts == 1) {
      output[i] = kernels->reduce(input + i * l->count, l->count, l->reduction) * l->number;
      continue;
    }
    int64_t line = i / l->cuts, first = i % l->cuts * CUT_FLOATS;
    Range part = part_of(l->count, l->parts, line % l->parts);
    const float *source = input + (line / l->parts * l->count + part.first) * l->inner + first;
    if (l->inner == 1) {
      output[i] = kernels->reduce(source, part.count, l->reduction);
      continue;
    }
    Pool pool = {.reduction = l->reduction,
                 .channels = smaller(CUT_FLOATS, l->inner - first),
                 .rows = 1,
                 .columns = part.count,
                 .column_stride = l->inner,
                 .factor = l->number};
    kernels->pool(output + line * l->inner + first, source, &pool);
  }
}

/* A long axis goes in parts, which threads can share and which round less. */
void plan_reduce(Setup *setup) {
  Lines l = take_lines(setup);
  l.reduction = (Reduction)take(setup);
  l.number = take_real(setup);
  for (int64_t most = l.inner == 1 ? PART_FLOATS : PART_COUNT; l.count > most;) {
    Lines first = l;
    first.parts = l.count = divide_up(l.count, most);
    first.number = 1;
    first.output = l.input = reserve_shared(setup, l.rows * l.count * l.inner);
    add_lines(setup, run_reduce, first);
  }
  add_lines(setup, run_reduce, l);
}

static void run_softmax(const void *plan, const Worker *worker, int64_t index) {
  const Lines *l = plan;
  const float *input = address(worker, l->input);
  float *output = address(worker, l->output);
  Range rows = part_of(l->rows, l->tasks, index);
  for (int64_t r = rows.first; r < rows.first + rows.count; r++) {
    worker->kernels->softmax(output + r * l->count, input + r * l->count, l->count);
  }
}

void plan_softmax(Setup *setup) { add_lines(setup, run_softmax, take_lines(setup)); }

static void run_layer_norm(const void *plan, const Worker *worker, int64_t index) {
  const Lines *l = plan;
  const float *input = address(worker, l->input);
  const float *gain = address(worker, l->gain), *bias = address(worker, l->bias);
  float *output = address(worker, l->output);
  Range rows = part_of(l->rows, l->tasks, index);
  for (int64_t r = rows.first; r < rows.first + rows.count; r++) {
    worker->kernels->layer_norm(output + r * l->count, input + r * l->count, l->count, gain, bias,
                                l->number);
  }
}

void plan_layer_norm(Setup *setup) {
  Lines l = take_lines(setup);
  l.gain = take_operand(setup);
  l.bias = take_operand(setup);
  l.number = take_real(setup);
  add_lines(setup, run_layer_norm, l);
}
