/* The rules of operators that work element by element, or along axes. */
#include "rules.h"

static bool unary(const Call *call) { return keeps_type(call, 0) && keeps_shape(call); }

static bool test(const Call *call) { return has_type(&call->output, IS_BOOL) && keeps_shape(call); }

static bool operands_broadcast(const Call *call) {
  Axes parts[3];
  for (int64_t i = 0; i < call->input_count; i++) parts[i] = all_of(&call->inputs[i]);
  return is_broadcast(all_of(&call->output), parts, call->input_count);
}

static bool binary(const Call *call) { return has_one_type(call) && operands_broadcast(call); }

static bool comparison(const Call *call) {
  const HsTensor *a = &call->inputs[0], *b = &call->inputs[1];
  return a->type_code == b->type_code && a->type_bits == b->type_bits &&
         has_type(&call->output, IS_BOOL) && operands_broadcast(call);
}

static bool where(const Call *call) {
  return keeps_type(call, 1) && keeps_type(call, 2) && operands_broadcast(call);
}

static bool quantize(const Call *call) {
  return is_quantization(call, 0, &call->output) && keeps_shape(call);
}

static bool dequantize(const Call *call) {
  return is_quantization(call, 0, call->inputs) && has_type(&call->output, IS_F32) &&
         keeps_shape(call);
}

static bool quantized_binary(const Call *call) {
  return binary(call) && is_quantization(call, 0, &call->inputs[0]) &&
         is_quantization(call, 2, &call->inputs[1]) && is_quantization(call, 4, &call->output);
}

/* The attributes are neighbouring axes, which the output keeps with size 1. */
static bool collapses_axes(const Call *call) {
  const HsTensor *x = call->inputs, *output = &call->output;
  if (!call->attribute_count || output->rank != x->rank) return false;
  int64_t first = integer_at(call, 0);
  for (int64_t i = 0; i < call->attribute_count; i++) {
    int64_t axis = integer_at(call, i);
    if (!is_axis(axis, x) || axis != first + i || output->shape[axis] != 1) return false;
  }
  int64_t end = first + call->attribute_count;
  return is_joined(all_of(output), up_to(x, first), between(output, first, end), from(x, end));
}

static bool reduce(const Call *call) { return keeps_type(call, 0) && collapses_axes(call); }

static bool arg_reduce(const Call *call) {
  return has_type(&call->output, IS_I64) && collapses_axes(call) && hs_element_count(call->inputs);
}

static bool along(const Call *call) {
  return unary(call) && is_axis(integer_at(call, 0), call->inputs);
}

static bool layer_norm(const Call *call) {
  if (!unary(call) || !call->output.rank || call->input_count == 2) return false;
  for (int64_t i = 1; i < call->input_count; i++) {
    if (!is_vector(&call->inputs[i], IS_F32, size_at(&call->output, -1))) return false;
  }
  return true;
}

#define UNARY(name, types) {name, 1, 1, 0, types, unary}
#define BINARY(name, types) {name, 2, 2, 0, types, binary}
#define REDUCTION(name) {name, 1, 1, ANY_COUNT, NUMBERS, reduce}

const Rule elementwise_rules[] = {
    UNARY("abs", NUMBERS),
    UNARY("neg", NUMBERS),
    UNARY("sign", NUMBERS),
    UNARY("floor", FLOATS),
    UNARY("ceil", FLOATS),
    UNARY("round", FLOATS),
    UNARY("sqrt", FLOATS),
    UNARY("exp", FLOATS),
    UNARY("expm1", FLOATS),
    UNARY("log", FLOATS),
    UNARY("log1p", FLOATS),
    UNARY("sin", FLOATS),
    UNARY("cos", FLOATS),
    UNARY("atan", FLOATS),
    UNARY("tanh", FLOATS),
    UNARY("erf", FLOATS),
    UNARY("sigmoid", FLOATS),
    UNARY("softplus", FLOATS),
    UNARY("gelu", FLOATS),
    UNARY("gelu_tanh", FLOATS),
    UNARY("hardswish", FLOATS),
    UNARY("not", IS_BOOL),
    {"leaky_relu", 1, 1, 1, FLOATS, unary},
    {"elu", 1, 1, 1, FLOATS, unary},
    {"clamp", 1, 1, 2, FLOATS, unary},
    {"isnan", 1, 1, 0, FLOATS, test},
    BINARY("add", NUMBERS),
    BINARY("sub", NUMBERS),
    BINARY("mul", NUMBERS),
    BINARY("div", NUMBERS),
    BINARY("mod", NUMBERS),
    BINARY("fmod", NUMBERS),
    BINARY("pow", NUMBERS),
    BINARY("atan2", FLOATS),
    BINARY("max", NUMBERS),
    BINARY("min", NUMBERS),
    BINARY("bitwise_and", IS_I32 | IS_I64),
    BINARY("bitwise_or", IS_I32 | IS_I64),
    BINARY("bitwise_xor", IS_I32 | IS_I64),
    BINARY("and", IS_BOOL),
    BINARY("or", IS_BOOL),
    BINARY("xor", IS_BOOL),
    {"equal", 2, 2, 0, NUMBERS, comparison},
    {"less", 2, 2, 0, NUMBERS, comparison},
    {"less_equal", 2, 2, 0, NUMBERS, comparison},
    {"where", 3, 3, 0, IS_BOOL, where},
    {"cast", 1, 1, 0, ANY_TYPE, keeps_shape},
    {"quantize", 1, 1, 2, IS_F32, quantize},
    {"dequantize", 1, 1, 2, BYTES, dequantize},
    {"quantized_add", 2, 2, 8, IS_I8, quantized_binary},
    {"quantized_mul", 2, 2, 8, IS_I8, quantized_binary},
    REDUCTION("reduce_sum"),
    REDUCTION("reduce_prod"),
    REDUCTION("reduce_mean"),
    REDUCTION("reduce_max"),
    REDUCTION("reduce_min"),
    {"argmax", 1, 1, 1, NUMBERS, arg_reduce},
    {"argmin", 1, 1, 1, NUMBERS, arg_reduce},
    {"cumsum", 1, 1, 1, NUMBERS, along},
    {"softmax", 1, 1, 1, IS_F32, along},
    {"round_to_int8", 1, 1, 1, IS_F32, along},
    {"layer_norm", 1, 3, 1, IS_F32, layer_norm},
    {0},
};
