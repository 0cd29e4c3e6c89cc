/* Weights are [output channels, height, width, input channels of a group]. */
#include "gemm.h"
#include "vector_math.h"
#include "window.h"

enum { GROUPS = AFTER_WINDOW, LOW, HIGH };

typedef struct Convolution {
  const Call *call;
  int64_t groups, depth, columns; /* Input and output channels of one group. */
  int64_t window_width, taps;
  bool transposed, depthwise;
  const float *zeros; /* Stands for a pixel of padding. */
} Convolution;

static HsStatus run_transposed(const Call *call);

static Convolution convolution_of(const Call *call) {
  const int64_t *weight = call->inputs[1].shape;
  int64_t groups = call->attributes[GROUPS].integer;
  bool transposed = call->kernel->run == run_transposed;
  return (Convolution){.call = call,
                       .groups = groups,
                       .depth = weight[3],
                       .columns = weight[0] / groups,
                       .window_width = weight[2],
                       .taps = weight[1] * weight[2],
                       .transposed = transposed,
                       .depthwise = !transposed && weight[3] == 1 && weight[0] == groups};
}

static int64_t packed_size(const Call *call, int64_t layout[8]) {
  Convolution c = convolution_of(call);
  layout[0] = c.depthwise ? 0 : TILE_COLUMNS;
  layout[1] = c.groups;
  layout[2] = 'c'; /* This sets the key apart from a matmul's with the same weight. */
  return 4 * c.groups * (c.depthwise ? c.taps : panel_floats(c.taps * c.depth, c.columns));
}

static void pack(const Call *call, const float *source, float *packed) {
  Convolution c = convolution_of(call);
  int64_t depth = c.taps * c.depth;
  for (int64_t group = 0; group < c.groups; group++, source += c.columns * depth) {
    if (c.depthwise) {
      for (int64_t tap = 0; tap < c.taps; tap++) packed[tap * c.groups + group] = source[tap];
    } else {
      pack_panels(source, depth, c.columns, 1, depth,
                  packed + group * panel_floats(depth, c.columns));
    }
  }
}

/* Gives the input pixel that a position of the window spreads onto an output pixel, or NULL. */
static const float *spread_onto(const Call *call, Pixel pixel, int64_t row, int64_t column) {
  const HsWord *a = call->attributes;
  int64_t y = pixel.y + a[TOP].integer - row * a[DILATION_Y].integer;
  int64_t x = pixel.x + a[LEFT].integer - column * a[DILATION_X].integer;
  if (y % a[STRIDE_Y].integer || x % a[STRIDE_X].integer) return NULL;
  return input_at(call, pixel.image, y / a[STRIDE_Y].integer, x / a[STRIDE_X].integer);
}

/* Points each tap at an input pixel's channel. Returns whether none lies in the padding. */
static bool find_taps(const Convolution *c, Pixel pixel, int64_t channel, const float **taps,
                      int64_t stride) {
  bool inside = true;
  for (int64_t tap = 0, row = 0; tap < c->taps; row++) {
    for (int64_t column = 0; column < c->window_width; column++, tap++) {
      const float *input = c->transposed ? spread_onto(c->call, pixel, row, column)
                                         : under_window(c->call, pixel, row, column);
      taps[tap * stride] = input ? input + channel : c->zeros;
      inside &= input != NULL;
    }
  }
  return inside;
}

static void describe(const void *context, int64_t group, int64_t first_row, Block *block,
                     const float **left) {
  const Convolution *c = context;
  const Call *call = c->call;
  Pixel pixel = output_pixel(call, first_row);
  for (int64_t i = 0; i < block->rows; i++, next_pixel(call, &pixel)) {
    find_taps(c, pixel, group * c->depth, left + i, BLOCK_ROWS);
  }
  block->panels = call->packed + group * panel_floats(c->taps * c->depth, c->columns);
  block->output =
      (float *)call->output.data + first_row * block->output_stride + group * c->columns;
  if (block->bias) block->bias += group * c->columns;
}

/* `count` is a constant at each call, which keeps the sums in registers. */
ALWAYS_INLINE void depthwise_vectors(const Convolution *c, const float *const *inputs,
                                     const float *bias, int64_t first, const int count,
                                     float *output) {
  Vector sums[4];
  for (int j = 0; j < count; j++) sums[j] = ((const Vector *)(bias + first))[j];
  const float *weight = c->call->packed + first;
  for (int64_t tap = 0; tap < c->taps; tap++, weight += c->groups) {
    const Vector *input = (const Vector *)(inputs[tap] + first);
    for (int j = 0; j < count; j++) sums[j] += input[j] * ((const Vector *)weight)[j];
  }
  for (int j = 0; j < count; j++) ((Vector *)(output + first))[j] = sums[j];
}

static void depthwise_pixel(const Convolution *c, const float *const *inputs, float *output) {
  const float *bias = c->call->input_count > 2 ? c->call->inputs[2].data : c->zeros;
  int64_t first = 0, channels = c->groups;
  for (; first + 4 * VECTOR_FLOATS <= channels; first += 4 * VECTOR_FLOATS) {
    depthwise_vectors(c, inputs, bias, first, 4, output);
  }
  for (; first + VECTOR_FLOATS <= channels; first += VECTOR_FLOATS) {
    depthwise_vectors(c, inputs, bias, first, 1, output);
  }
  for (; first < channels; first++) {
    float sum = bias[first];
    for (int64_t tap = 0; tap < c->taps; tap++) {
      sum += inputs[tap][first] * c->call->packed[tap * channels + first];
    }
    output[first] = sum;
  }
}

/* Computes one row of an output image. */
static void depthwise_task(void *argument, int64_t index, int32_t worker) {
  const Convolution *c = argument;
  const Call *call = c->call;
  const float **inputs = (const float **)call->scratch + worker * c->taps * BLOCK_ROWS;
  int64_t width = call->output.shape[2], channels = c->groups;
  int64_t stride = call->attributes[STRIDE_X].integer * channels;
  float *output = (float *)call->output.data + index * width * channels;
  bool was_inside = false;
  for (Pixel pixel = output_pixel(call, index * width); pixel.x < width; pixel.x++) {
    if (was_inside && under_window(call, pixel, 0, c->window_width - 1)) {
      for (int64_t tap = 0; tap < c->taps; tap++) inputs[tap] += stride;
    } else {
      was_inside = find_taps(c, pixel, 0, inputs, 1);
    }
    depthwise_pixel(c, inputs, output + pixel.x * channels);
  }
  float low = (float)call->attributes[LOW].real, high = (float)call->attributes[HIGH].real;
  for (int64_t i = 0; i < width * channels; i++) output[i] = CLAMP(output[i], low, high);
}

static int64_t scratch_size(const Call *call) {
  return pointer_bytes(call, convolution_of(call).taps) + call->inputs[0].shape[3] * 4;
}

static HsStatus convolve(const Call *call, float low, float high) {
  Convolution c = convolution_of(call);
  c.zeros =
      memset(call->scratch + pointer_bytes(call, c.taps), 0, (size_t)call->inputs[0].shape[3] * 4);
  if (c.depthwise) {
    portable_host->parallel_for(call->session, span(&call->output, 0, 2), depthwise_task, &c);
    return HS_OK;
  }
  Block block = {.columns = c.columns,
                 .taps = c.taps,
                 .depth = c.depth,
                 .bias = call->input_count > 2 ? call->inputs[2].data : NULL,
                 .low = low,
                 .high = high,
                 .output_stride = call->output.shape[3]};
  multiply_all(call, &(Products){c.groups, span(&call->output, 0, 3), block, describe, &c});
  return HS_OK;
}

static HsStatus run(const Call *call) {
  return convolve(call, (float)call->attributes[LOW].real, (float)call->attributes[HIGH].real);
}

static HsStatus run_transposed(const Call *call) { return convolve(call, -INFINITY, INFINITY); }

const Kernel PER_ISA(convolution_kernels)[] = {
    {"conv", .run = run, .scratch_size = scratch_size, .packed_size = packed_size, .pack = pack},
    {"conv_transpose", .run = run_transposed, .scratch_size = scratch_size,
     .packed_size = packed_size, .pack = pack},
    {0},
};
