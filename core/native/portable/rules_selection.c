/* The rules of operators that select elements by their values, and of the random ones. */
#include "rules.h"

static bool top_k(const Call *call) {
  const HsTensor *x = call->inputs;
  int64_t axis = integer_at(call, 0), count = integer_at(call, 1);
  return has_type(&call->output, IS_I64) && is_axis(axis, x) && count <= x->shape[axis] &&
         is_joined(all_of(&call->output), up_to(x, axis), (Axes){&count, 1}, from(x, axis + 1));
}

static bool nonzero(const Call *call) {
  return is_vector(&call->output, IS_I64, hs_element_count(call->inputs) + 1);
}

static bool unique(const Call *call) {
  return call->inputs[0].rank == 2 &&
         is_vector(&call->output, IS_I64, 3 * call->inputs[0].shape[0] + 1);
}

static bool nms(const Call *call) {
  const HsTensor *boxes = call->inputs, *scores = boxes + 1;
  for (int64_t i = 1; i < call->input_count; i++) {
    if (!has_type(&call->inputs[i], i == 2 ? IS_I64 : IS_F32)) return false;
    if (call->inputs[i].rank != (i == 1 ? 3 : 0)) return false;
  }
  int64_t capacity = integer_at(call, 0), wanted[] = {scores->shape[0], scores->shape[2], 4};
  return are_equal(all_of(boxes), (Axes){wanted, 3}) && is_within(capacity, 0, scores->shape[2]) &&
         is_vector(&call->output, IS_I64, span(scores, 0, 2) * capacity + 1);
}

static bool random_numbers(const Call *call) {
  return has_type(&call->output, IS_F32) && states_shape(call, 1);
}

const Rule selection_rules[] = {
    {"top_k", 1, 1, 3, ANY_TYPE, top_k},
    {"nonzero", 1, 1, 0, IS_BOOL, nonzero},
    {"unique", 1, 1, 1, ANY_TYPE, unique},
    {"nms", 4, 5, 2, IS_F32, nms},
    {"random_uniform", 0, 0, ANY_COUNT, ANY_TYPE, random_numbers},
    {"random_normal", 0, 0, ANY_COUNT, ANY_TYPE, random_numbers},
    {0},
};
