/* Quantizing and dequantizing, and the quantized operators that have no weights. */
#include "quantized.h"

#include "walk.h"
#include "window.h"

#define CONVERSIONS(type, lowest)                                                                  \
  static void quantize_##type(int64_t count, char *const *data, const int64_t *strides,            \
                              const HsWord *attributes) {                                          \
    (void)strides;                                                                                 \
    Quantization to = quantization_at(attributes);                                                 \
    float inverse = 1 / to.scale, low = (lowest) - (float)to.zero_point;                           \
    type *restrict output = (type *)data[0];                                                       \
    const float *restrict input = (const float *)data[1];                                          \
    for (int64_t i = 0; i < count; i++)                                                            \
      output[i] = (type)(rounded(input[i] * inverse, low, low + 255) + to.zero_point);             \
  }                                                                                                \
  static void dequantize_##type(int64_t count, char *const *data, const int64_t *strides,          \
                                const HsWord *attributes) {                                        \
    (void)strides;                                                                                 \
    Quantization from = quantization_at(attributes);                                               \
    float *restrict output = (float *)data[0];                                                     \
    const type *restrict input = (const type *)data[1];                                            \
    for (int64_t i = 0; i < count; i++)                                                            \
      output[i] = (float)(input[i] - from.zero_point) * from.scale;                                \
  }

CONVERSIONS(int8_t, -128)
CONVERSIONS(uint8_t, 0)

#define PAIR(name, operator)                                                                       \
  static void name##_row(int64_t count, char *const *data, const int64_t *strides,                 \
                         const HsWord *attributes) {                                               \
    Quantization a = quantization_at(attributes), b = quantization_at(attributes + 2);             \
    Target target = target_of(attributes + 4, attributes + 6);                                     \
    int64_t stride_a = strides[1], stride_b = strides[2];                                          \
    int8_t *restrict output = (int8_t *)data[0];                                                   \
    const int8_t *first = (const int8_t *)data[1], *second = (const int8_t *)data[2];              \
    for (int64_t i = 0; i < count; i++) {                                                          \
      float x = (float)(first[i * stride_a] - a.zero_point) * a.scale;                             \
      float y = (float)(second[i * stride_b] - b.zero_point) * b.scale;                            \
      output[i] = to_int8((x operator y) * target.inverse, target);                                \
    }                                                                                              \
  }

PAIR(add, +)
PAIR(mul, *)

static bool is_signed(const HsTensor *tensor) { return tensor->type_code == HS_TYPE_INT; }

static HsStatus quantize(const Call *call) {
  return walk_operands(call, is_signed(&call->output) ? quantize_int8_t : quantize_uint8_t);
}

static HsStatus dequantize(const Call *call) {
  return walk_operands(call, is_signed(call->inputs) ? dequantize_int8_t : dequantize_uint8_t);
}

static HsStatus add(const Call *call) { return walk_operands(call, add_row); }
static HsStatus mul(const Call *call) { return walk_operands(call, mul_row); }

static int64_t row_length(const Call *call) {
  return span(&call->output, call->attributes[0].integer, call->output.rank);
}

static void round_range(const void *context, int64_t first, int64_t end) {
  const Call *call = context;
  int64_t length = row_length(call);
  for (int64_t row = first; row < end; row++) {
    const float *input = (const float *)call->inputs[0].data + row * length;
    float *output = (float *)call->output.data + row * length;
    Levels levels = levels_spanning(input, length);
    for (int64_t i = 0; i < length; i++)
      output[i] = (float)level_of(input[i], levels) / levels.inverse;
  }
}

static HsStatus round_to_int8(const Call *call) {
  int64_t length = row_length(call);
  for_ranges(call, hs_element_count(&call->output) / length, length, round_range, call);
  return HS_OK;
}

static void max_pool_range(const void *context, int64_t first, int64_t end) {
  const Call *call = context;
  const HsWord *window = call->attributes + AFTER_WINDOW;
  int64_t channels = call->output.shape[3];
  Pixel pixel = output_pixel(call, first);
  for (int64_t index = first; index < end; index++, next_pixel(call, &pixel)) {
    int8_t *restrict output = (int8_t *)call->output.data + index * channels;
    memset(output, INT8_MIN, (size_t)channels);
    for (int64_t row = 0; row < window[0].integer; row++) {
      for (int64_t column = 0; column < window[1].integer; column++) {
        const int8_t *restrict input = under_window(call, pixel, row, column);
        for (int64_t c = 0; input && c < channels; c++)
          output[c] = input[c] > output[c] ? input[c] : output[c];
      }
    }
  }
}

static HsStatus max_pool(const Call *call) {
  for_ranges(call, span(&call->output, 0, 3), call->output.shape[3], max_pool_range, call);
  return HS_OK;
}

const Kernel PER_ISA(quantized_kernels)[] = {
    {"quantize", .run = quantize},
    {"dequantize", .run = dequantize},
    {"quantized_add", .run = add},
    {"quantized_mul", .run = mul},
    {"round_to_int8", .run = round_to_int8},
    {"quantized_max_pool", .run = max_pool},
    {0},
};
