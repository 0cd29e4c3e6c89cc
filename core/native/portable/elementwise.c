/* Operators whose every output element depends on one element of each input. */
#include "vector_math.h"
#include "walk.h"

#define ROW(name)                                                                                  \
  static void name(int64_t count, char *const *data, const int64_t *strides,                       \
                   const HsWord *attributes)

/* `expression` sees the element as `a`, and the first two attributes as `p` and `q`. */
#define UNARY(name, T, Result, attribute_count, expression)                                        \
  ROW(name) {                                                                                      \
    Result *restrict output = (Result *)data[0];                                                   \
    const T *input = (const T *)data[1];                                                           \
    T p = attribute_count > 0 ? (T)attributes[0].real : 0;                                         \
    T q = attribute_count > 1 ? (T)attributes[1].real : 0;                                         \
    (void)strides, (void)p, (void)q;                                                               \
    for (int64_t i = 0; i < count; i++) {                                                          \
      T a = input[i];                                                                              \
      output[i] = (Result)(expression);                                                            \
    }                                                                                              \
  }

#define BINARY_LOOP(T, Result, left_index, right_index, expression)                                \
  for (int64_t i = 0; i < count; i++) {                                                            \
    T a = left[left_index], b = right[right_index];                                                \
    output[i] = (Result)(expression);                                                              \
  }

/* A loop for each way of broadcasting, since only fixed strides vectorize. */
#define BINARY(name, T, Result, expression)                                                        \
  ROW(name) {                                                                                      \
    (void)attributes;                                                                              \
    Result *restrict output = (Result *)data[0];                                                   \
    const T *left = (const T *)data[1], *right = (const T *)data[2];                               \
    if (!strides[1]) {                                                                             \
      BINARY_LOOP(T, Result, 0, i, expression)                                                     \
    } else if (!strides[2]) {                                                                      \
      BINARY_LOOP(T, Result, i, 0, expression)                                                     \
    } else {                                                                                       \
      BINARY_LOOP(T, Result, i, i, expression)                                                     \
    }                                                                                              \
  }

#define FLOAT_UNARY(name, attribute_count, single, wide)                                           \
  UNARY(name##_rows_f32, float, float, attribute_count, single)                                    \
  UNARY(name##_rows_f64, double, double, attribute_count, wide)

#define INTEGER_UNARY(name, expression)                                                            \
  UNARY(name##_rows_i32, int32_t, int32_t, 0, expression)                                          \
  UNARY(name##_rows_i64, int64_t, int64_t, 0, expression)

#define ARITHMETIC(name, single, wide, integer)                                                    \
  BINARY(name##_rows_f32, float, float, single)                                                    \
  BINARY(name##_rows_f64, double, double, wide)                                                    \
  BINARY(name##_rows_i32, int32_t, int32_t, integer)                                               \
  BINARY(name##_rows_i64, int64_t, int64_t, integer)

#define BITWISE(name, expression)                                                                  \
  BINARY(name##_rows_i32, int32_t, int32_t, expression)                                            \
  BINARY(name##_rows_i64, int64_t, int64_t, expression)

#define COMPARISON(name, expression)                                                               \
  BINARY(name##_rows_f32, float, uint8_t, expression)                                              \
  BINARY(name##_rows_f64, double, uint8_t, expression)                                             \
  BINARY(name##_rows_i32, int32_t, uint8_t, expression)                                            \
  BINARY(name##_rows_i64, int64_t, uint8_t, expression)

static int64_t integer_power(int64_t base, int64_t exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? (exponent % 2 ? base : 1) : 0;
  int64_t power = 1;
  for (; exponent; exponent /= 2, base *= base) {
    if (exponent % 2) power *= base;
  }
  return power;
}

/* Adding 0 keeps a NaN, and makes -0 into 0 as NumPy and PyTorch do. */
#define SIGN(a) ((a) > 0 ? 1 : (a) < 0 ? -1 : (a) + 0)
/* Dividing the lowest integer by -1 traps on x86. */
#define QUOTIENT(a, b) ((b) == -1 ? -(a) : (a) / (b))
#define REMAINDER(a, b) ((b) == -1 ? 0 : (a) % (b))
#define WITH_SIGN_OF(b, rest) ((rest) != 0 && ((rest) < 0) != ((b) < 0) ? (rest) + (b) : (rest))

FLOAT_UNARY(abs, 0, fabsf(a), fabs(a))
FLOAT_UNARY(neg, 0, -a, -a)
FLOAT_UNARY(sign, 0, SIGN(a), SIGN(a))
INTEGER_UNARY(abs, a < 0 ? -a : a)
INTEGER_UNARY(neg, -a)
INTEGER_UNARY(sign, SIGN(a))
FLOAT_UNARY(floor, 0, floorf(a), floor(a))
FLOAT_UNARY(ceil, 0, ceilf(a), ceil(a))
FLOAT_UNARY(round, 0, rintf(a), rint(a))
FLOAT_UNARY(sqrt, 0, sqrtf(a), sqrt(a))
FLOAT_UNARY(exp, 0, exp_f32(a), exp(a))
FLOAT_UNARY(expm1, 0, copysignf(expm1_f32(a), a), expm1(a))
FLOAT_UNARY(log, 0, logf(a), log(a))
FLOAT_UNARY(log1p, 0, log1pf(a), log1p(a))
FLOAT_UNARY(sin, 0, sinf(a), sin(a))
FLOAT_UNARY(cos, 0, cosf(a), cos(a))
FLOAT_UNARY(atan, 0, atanf(a), atan(a))
FLOAT_UNARY(tanh, 0, tanh_f32(a), tanh(a))
FLOAT_UNARY(erf, 0, erf_f32(a), erf(a))
FLOAT_UNARY(sigmoid, 0, sigmoid_f32(a), 1 / (1 + exp(-a)))
FLOAT_UNARY(softplus, 0, MAXIMUM(a, 0) + log1pf(exp_f32(-fabsf(a))),
            MAXIMUM(a, 0) + log1p(exp(-fabs(a))))
FLOAT_UNARY(gelu, 0, 0.5f * a * (1 + erf_f32(a * 0.70710678f)), 0.5 * a * (1 + erf(a / sqrt(2))))
FLOAT_UNARY(gelu_tanh, 0, sigmoid_f32(1.59576912f * a * (1 + 0.044715f * a * a)) * a,
            a / (1 + exp(-1.5957691216057308 * a * (1 + 0.044715 * a * a))))
FLOAT_UNARY(hardswish, 0, CLAMP(a + 3, 0, 6) * (a / 6), CLAMP(a + 3, 0, 6) * (a / 6))
FLOAT_UNARY(leaky_relu, 1, a < 0 ? p * a : a, a < 0 ? p * a : a)
FLOAT_UNARY(elu, 1, a < 0 ? p * expm1_f32(a) : a, a < 0 ? p * expm1(a) : a)
FLOAT_UNARY(clamp, 2, CLAMP(a, p, q), CLAMP(a, p, q))
UNARY(isnan_rows_f32, float, uint8_t, 0, a != a)
UNARY(isnan_rows_f64, double, uint8_t, 0, a != a)
UNARY(not_rows, uint8_t, uint8_t, 0, !a)

ARITHMETIC(add, a + b, a + b, a + b)
ARITHMETIC(sub, a - b, a - b, a - b)
ARITHMETIC(mul, (a * b), (a * b), (a * b))
ARITHMETIC(div, a / b, a / b, QUOTIENT(a, b))
ARITHMETIC(fmod, fmodf(a, b), fmod(a, b), REMAINDER(a, b))
ARITHMETIC(mod, WITH_SIGN_OF(b, fmodf(a, b)), WITH_SIGN_OF(b, fmod(a, b)),
           WITH_SIGN_OF(b, REMAINDER(a, b)))
ARITHMETIC(pow, powf(a, b), pow(a, b), integer_power(a, b))
BINARY(atan2_rows_f32, float, float, atan2f(a, b))
BINARY(atan2_rows_f64, double, double, atan2(a, b))
ARITHMETIC(max, MAXIMUM(a, b), MAXIMUM(a, b), a > b ? a : b)
ARITHMETIC(min, MINIMUM(a, b), MINIMUM(a, b), a < b ? a : b)
BITWISE(bitwise_and, (a & b))
BITWISE(bitwise_or, a | b)
BITWISE(bitwise_xor, a ^ b)
COMPARISON(equal, a == b)
COMPARISON(less, a < b)
COMPARISON(less_equal, a <= b)
BINARY(and_rows, uint8_t, uint8_t, (a != 0) & (b != 0))
BINARY(or_rows, uint8_t, uint8_t, (a | b) != 0)
BINARY(xor_rows, uint8_t, uint8_t, (a != 0) != (b != 0))

#define WHERE_LOOP(T, test_index, left_index, right_index)                                         \
  for (int64_t i = 0; i < count; i++) {                                                            \
    T a = left[left_index], b = right[right_index];                                                \
    output[i] = test[test_index] ? a : b;                                                          \
  }

#define WHERE(T)                                                                                   \
  ROW(where_##T) {                                                                                 \
    (void)attributes;                                                                              \
    T *restrict output = (T *)data[0];                                                             \
    const uint8_t *test = (const uint8_t *)data[1];                                                \
    const T *left = (const T *)data[2], *right = (const T *)data[3];                               \
    bool tests = strides[1], lefts = strides[2], rights = strides[3];                              \
    if (tests && lefts && rights) {                                                                \
      WHERE_LOOP(T, i, i, i)                                                                       \
    } else if (tests && lefts) {                                                                   \
      WHERE_LOOP(T, i, i, 0)                                                                       \
    } else if (tests && rights) {                                                                  \
      WHERE_LOOP(T, i, 0, i)                                                                       \
    } else {                                                                                       \
      WHERE_LOOP(T, tests ? i : 0, lefts ? i : 0, rights ? i : 0)                                  \
    }                                                                                              \
  }

WHERE(uint8_t)
WHERE(uint16_t)
WHERE(uint32_t)
WHERE(uint64_t)

static HsStatus map(const Call *call) {
  return walk_operands(call, call->kernel->rows[type_of(&call->inputs[0])]);
}

static HsStatus divide(const Call *call) {
  const HsTensor *divisor = &call->inputs[1];
  Type type = type_of(divisor);
  int64_t integers = type == I32 || type == I64 ? hs_element_count(divisor) : 0;
  for (int64_t i = 0; i < integers; i++) {
    if (type == I32 ? ((const int32_t *)divisor->data)[i] : ((const int64_t *)divisor->data)[i])
      continue;
    return hs_fail(call->error, HS_BAD_DATA, "an integer is divided by zero");
  }
  return map(call);
}

static HsStatus where(const Call *call) {
  static const Row rows[] = {
      [1] = where_uint8_t, [2] = where_uint16_t, [4] = where_uint32_t, [8] = where_uint64_t};
  return walk_operands(call, rows[item_size(&call->output)]);
}

#define ON_FLOATS(op)                                                                              \
  {                                                                                                \
    #op, .run = map, .rows = {op##_rows_f32, op##_rows_f64}                                        \
  }
#define ON_INTEGERS(op)                                                                            \
  {                                                                                                \
    #op, .run = map, .rows = {[I32] = op##_rows_i32, [I64] = op##_rows_i64}                        \
  }
#define ON_NUMBERS(op, runner)                                                                     \
  {                                                                                                \
    #op, .run = runner, .rows = {op##_rows_f32, op##_rows_f64, op##_rows_i32, op##_rows_i64}       \
  }

const Kernel PER_ISA(elementwise_kernels)[] = {
    ON_NUMBERS(abs, map),
    ON_NUMBERS(neg, map),
    ON_NUMBERS(sign, map),
    ON_FLOATS(floor),
    ON_FLOATS(ceil),
    ON_FLOATS(round),
    ON_FLOATS(sqrt),
    ON_FLOATS(exp),
    ON_FLOATS(expm1),
    ON_FLOATS(log),
    ON_FLOATS(log1p),
    ON_FLOATS(sin),
    ON_FLOATS(cos),
    ON_FLOATS(atan),
    ON_FLOATS(tanh),
    ON_FLOATS(erf),
    ON_FLOATS(sigmoid),
    ON_FLOATS(softplus),
    ON_FLOATS(gelu),
    ON_FLOATS(gelu_tanh),
    ON_FLOATS(hardswish),
    ON_FLOATS(leaky_relu),
    ON_FLOATS(elu),
    ON_FLOATS(clamp),
    ON_FLOATS(isnan),
    ON_NUMBERS(add, map),
    ON_NUMBERS(sub, map),
    ON_NUMBERS(mul, map),
    ON_NUMBERS(div, divide),
    ON_NUMBERS(fmod, divide),
    ON_NUMBERS(mod, divide),
    ON_NUMBERS(pow, map),
    ON_FLOATS(atan2),
    ON_NUMBERS(max, map),
    ON_NUMBERS(min, map),
    ON_INTEGERS(bitwise_and),
    ON_INTEGERS(bitwise_or),
    ON_INTEGERS(bitwise_xor),
    ON_NUMBERS(equal, map),
    ON_NUMBERS(less, map),
    ON_NUMBERS(less_equal, map),
    {"not", .run = map, .rows[BOOL] = not_rows},
    {"and", .run = map, .rows[BOOL] = and_rows},
    {"or", .run = map, .rows[BOOL] = or_rows},
    {"xor", .run = map, .rows[BOOL] = xor_rows},
    {"where", .run = where},
    {0},
};
