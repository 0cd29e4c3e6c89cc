/* 3x3 convolutions by Winograd's method. A task takes a block of patches to their points, unless
 * its worker holds those already, multiplies each point by a panel, and brings the sums back. */
#include "layer.h"

enum { TAPS = 9, MOST_POINTS = 36, MOST_PATCHES = 30, LINE_FLOATS = 16 };

typedef struct Winograd {
  const Kernels *kernels;
  Operand input, output;
  Window window;
  int64_t side, point_count, columns, panel_count;
  const float *weights; /* [panel][point][channel][column] */
  Epilogue epilogue;
  int64_t down, across, blocks; /* Patches in an image, and blocks of them in all. */
  int64_t padded_channels, point_stride, sum_stride;
  int64_t points_room, sums_room, taps_room, square_room;
} Winograd;

/* The matrices along one axis: from three taps to the points, and back. */
static void find_matrices(int64_t side, double forth[6][6], double back[6][6]) {
  const double small[] = {0, 1, -1, 2},
               large[] = {0, WINOGRAD_P, -WINOGRAD_P, WINOGRAD_Q, -WINOGRAD_Q};
  const double *at = side < 4 ? small : large;
  for (int64_t i = 0; i <= side; i++) {
    double divisor = 1;
    for (int64_t j = 0; j <= side; j++) divisor *= i == j ? 1 : at[i] - at[j];
    forth[i][0] = 1 / divisor, forth[i][1] = at[i] / divisor, forth[i][2] = at[i] * at[i] / divisor;
  }
  forth[side + 1][2] = back[2][side + 1] = 1;
  back[0][0] = 1 / forth[0][0];
  back[1][1] = 0.5 / forth[1][1], back[1][2] = 0.5 / forth[2][1];
}

/* Takes [9][length] weights to [points][length], or back. */
static void transform_weights(const Kernels *kernels, int64_t side, bool goes_back, float *target,
                              const float *source, int64_t length) {
  double forth[6][6] = {{0}}, back[6][6] = {{0}};
  find_matrices(side, forth, back);
  double (*line)[6] = goes_back ? back : forth;
  int64_t to = goes_back ? 3 : side + 2, from = goes_back ? side + 2 : 3;
  float matrix[TAPS * MOST_POINTS], *entry = matrix;
  for (int64_t i = 0; i < to * to; i++) {
    for (int64_t j = 0; j < from * from; j++) {
      *entry++ = (float)(line[i / to][j / from] * line[i % to][j % from]);
    }
  }
  int64_t width = kernels->lanes * kernels->panel_vectors;
  for (int64_t i = 0; i < length; i += width) {
    Block block = {{0, to * to}, {i, smaller(width, length - i)}, target + i, length};
    Product p =
        bare_product(plain_rows(matrix, from * from), from * from, source + i, length, &block);
    kernels->multiply(&p);
  }
}

static void pack_winograd(const Kernels *kernels, const int64_t *recipe, const float *weight,
                          float *packed) {
  int64_t side = recipe[1], channels = recipe[2], count = recipe[3];
  int64_t points = (side + 2) * (side + 2);
  float *taps = packed + points * channels * round_up(count, kernels->lanes);
  for (int64_t i = 0; i < count_panels(kernels, count); i++) {
    Range columns = panel_columns(kernels, count, i);
    int64_t width = round_up(columns.count, kernels->lanes), length = channels * width;
    pack_panel(kernels, taps, weight, TAPS * channels, true, TAPS * channels, columns);
    transform_weights(kernels, side, false, packed + columns.first * points * channels, taps,
                      length);
  }
}

/* The input under patch `number`. */
static Patch input_patch(const Winograd *g, const Worker *worker, int64_t number) {
  const Window *w = &g->window;
  int64_t line = number / g->across, size = g->side + 2;
  int64_t y = line % g->down * g->side - w->pads[0], x = number % g->across * g->side - w->pads[1];
  int64_t top = larger(-y, 0), left = larger(-x, 0);
  int64_t pixel = (line / g->down * w->height + y + top) * w->width + x + left;
  return (Patch){.side = g->side,
                 .channels = w->channels,
                 .pixels = address(worker, g->input) + pixel * w->channels,
                 .pixel_stride = w->channels,
                 .row_stride = w->width * w->channels,
                 .top = top,
                 .bottom = smaller(size, w->height - y),
                 .left = left,
                 .right = smaller(size, w->width - x),
                 .point_stride = g->point_stride};
}

/* The transforms smear a NaN or an infinity over the whole patch, so such a patch is done again
 * the direct way, with `taps` that are recovered from the points. */
static void convolve_directly(const Winograd *g, const Worker *worker, int64_t number,
                              const float *taps, const Patch *output, Finish finish) {
  const Kernels *kernels = worker->kernels;
  Patch input = input_patch(g, worker, number);
  int64_t channels = input.channels, size = g->side + 2, line = size * channels;
  float *square = worker->scratch + g->square_room;
  memset(square, 0, (size_t)(size * line) * sizeof *square);
  kernels->copy(square + input.top * line + input.left * channels, line, input.pixels,
                input.row_stride, input.bottom - input.top, (input.right - input.left) * channels,
                NULL);
  const int64_t run_offsets[] = {0, line, 2 * line};
  for (int64_t y = 0; y < output->bottom; y++) {
    Rows windows = {square + y * line, channels, NULL, 3, run_offsets};
    Block block = {{0, output->right},
                   {0, output->channels},
                   output->pixels + y * output->row_stride,
                   output->pixel_stride};
    int64_t width = round_up(output->channels, kernels->lanes);
    Product p = bare_product(windows, 3 * channels, taps, width, &block);
    p.finish = finish;
    if (finish.residual) p.finish.residual += y * output->row_stride;
    kernels->multiply(&p);
  }
}

static void store_patches(const Winograd *g, const Worker *worker, Range patches, Range columns,
                          const float *weights) {
  const Window *w = &g->window;
  const Kernels *kernels = worker->kernels;
  int64_t width = round_up(columns.count, kernels->lanes);
  float *taps = NULL;
  for (int64_t i = 0; i < patches.count; i++) {
    int64_t number = patches.first + i, line = number / g->across;
    int64_t y = line % g->down * g->side, x = number % g->across * g->side;
    int64_t pixel = (line / g->down * w->output_height + y) * w->output_width + x;
    Patch patch = {.side = g->side,
                   .channels = columns.count,
                   .pixels = address(worker, g->output) + pixel * g->columns + columns.first,
                   .pixel_stride = g->columns,
                   .row_stride = w->output_width * g->columns,
                   .bottom = smaller(g->side, w->output_height - y),
                   .right = smaller(g->side, w->output_width - x),
                   .points = worker->scratch + g->sums_room + i * width,
                   .point_stride = g->sum_stride};
    Block block = {{pixel, patch.right}, columns, patch.pixels, g->columns};
    Finish finish = finish_of(worker, &g->epilogue, &block);
    if (!kernels->from_points(&patch, &finish)) {
      if (!taps) {
        taps = worker->scratch + g->taps_room;
        transform_weights(kernels, g->side, true, taps, weights, w->channels * width);
      }
      convolve_directly(g, worker, number, taps, &patch, finish);
    }
    for (int64_t row = 0; row < patch.bottom; row++) {
      conclude(worker, &g->epilogue, &block);
      block.rows.first += w->output_width;
      block.data += patch.row_stride;
    }
  }
}

static Ahead winograd_opening(const void *plan, int64_t index) {
  const Winograd *g = plan;
  Range columns = panel_columns(g->kernels, g->columns, index % g->panel_count);
  int64_t channels = g->window.channels;
  return (Ahead){g->weights + columns.first * g->point_count * channels,
                 channels * round_up(columns.count, g->kernels->lanes)};
}

static void run_winograd(const void *plan, const Worker *worker, int64_t index) {
  const Winograd *g = plan;
  const Kernels *kernels = worker->kernels;
  int64_t block = index / g->panel_count, number = index % g->panel_count;
  int64_t channels = g->window.channels;
  Range patches = part_of(g->window.batch * g->down * g->across, g->blocks, block);
  float *points = worker->scratch + g->points_room, *sums = worker->scratch + g->sums_room;
  if (!holds(worker, block)) {
    for (int64_t i = 0; i < patches.count; i++) {
      Patch patch = input_patch(g, worker, patches.first + i);
      patch.points = points + i * g->padded_channels;
      kernels->to_points(&patch);
    }
  }
  Range columns = panel_columns(kernels, g->columns, number);
  int64_t width = round_up(columns.count, kernels->lanes), length = channels * width;
  const float *weights = g->weights + columns.first * g->point_count * channels;
  Block result = {patches, {0, width}, sums, width};
  Product p =
      bare_product(plain_rows(points, g->padded_channels), channels, weights, width, &result);
  for (int64_t point = 0; point < g->point_count; point++) {
    Ahead next = {p.b + length, length};
    if (point + 1 == g->point_count) {
      next = worker->upcoming ? *worker->upcoming : winograd_opening(g, index + 1);
    }
    p.ahead = next.data, p.ahead_count = next.count;
    kernels->multiply(&p);
    p.a += g->point_stride, p.b += length, p.c += g->sum_stride;
  }
  store_patches(g, worker, patches, columns, weights);
}

void plan_winograd(Setup *setup) {
  const Kernels *kernels = setup->kernels;
  Winograd *g = keep(setup, 1, sizeof *g);
  const Window *w = &g->window;
  g->kernels = kernels;
  g->input = take_operand(setup);
  g->window = take_window(setup);
  g->side = 1 + take_count(setup, 3);
  g->columns = take_count(setup, INT32_MAX);
  g->point_count = (g->side + 2) * (g->side + 2);
  int64_t width = kernels->lanes * kernels->panel_vectors, taps = TAPS * w->channels;
  int64_t padded_columns = round_up(g->columns, kernels->lanes);
  Packing packing = {.pack = pack_winograd,
                     .recipe = {WINOGRAD_RECIPE, g->side, w->channels, g->columns},
                     .weight_floats = taps * g->columns,
                     .packed_floats = g->point_count * w->channels * padded_columns,
                     .spare_floats = taps * width};
  g->weights = take_packed(setup, &packing);
  int64_t pixels = w->batch * w->output_height * w->output_width;
  g->epilogue = take_epilogue(setup, pixels, g->columns);
  g->output = take_operand(setup);

  g->panel_count = count_panels(kernels, g->columns);
  g->down = divide_up(w->output_height, g->side);
  g->across = divide_up(w->output_width, g->side);
  g->padded_channels = round_up(w->channels, kernels->lanes);
  int64_t patches = w->batch * g->down * g->across;
  g->blocks = block_count(setup, patches, MOST_PATCHES, g->panel_count,
                          2 * g->point_count * w->channels * width);
  /* With the extra line, a patch's points fall in different sets of the cache. */
  int64_t rows = divide_up(patches, g->blocks);
  g->point_stride = round_up(rows * g->padded_channels, 2 * LINE_FLOATS) + LINE_FLOATS;
  g->sum_stride = round_up(rows * width, 2 * LINE_FLOATS) + LINE_FLOATS;
  g->points_room = reserve(setup, g->point_count, g->point_stride);
  g->sums_room = reserve(setup, g->point_count, g->sum_stride);
  g->square_room = reserve(setup, g->point_count, w->channels);
  g->taps_room = reserve(setup, taps, width);
  add_layer_phase(setup, run_winograd, g, g->blocks * g->panel_count, winograd_opening);
}
