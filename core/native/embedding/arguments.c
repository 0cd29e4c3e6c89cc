/* Checks the tensors that an application passes to a call. */
#include "model.h"

static bool is_dense(const HsTensor *tensor) {
  uint64_t stride = 1;
  bool agrees = true;
  for (int32_t axis = tensor->rank - 1; tensor->strides && axis >= 0; axis--) {
    agrees &= tensor->shape[axis] == 1 || (uint64_t)tensor->strides[axis] == stride;
    stride *= (uint64_t)tensor->shape[axis];
  }
  return agrees || !stride;
}

static HsStatus check_layout(const HsTensor *tensor, const char *name, HsError *error) {
  const char *fault = NULL;
  if (tensor->rank < 0 || tensor->rank > HS_MAX_RANK || (tensor->rank && !tensor->shape)) {
    fault = "has no shape, or a rank that is out of range";
  } else if (tensor->device_type != HS_DEVICE_CPU || tensor->type_lanes != 1) {
    fault = "must have `device_type` HS_DEVICE_CPU and `type_lanes` 1";
  } else if (!is_dense(tensor)) {
    fault = "is not dense and row-major";
  }
  if (!fault) return HS_OK;
  return hs_fail(error, HS_INVALID_ARGUMENT, "tensor '%s' %s; start from a copy of a case's", name,
                 fault);
}

HsStatus hs_check_inputs(const HsMethod *method, const HsTensor *inputs, HsError *error) {
  if (method->input_count && !inputs)
    return hs_fail(error, HS_INVALID_ARGUMENT, "the inputs are NULL");
  for (uint32_t i = 0; i < method->input_count; i++)
    HS_TRY(check_layout(&inputs[i], method->names[i], error));
  return HS_OK;
}

static bool overlap(const HsTensor *a, const HsTensor *b) {
  uintptr_t first = (uintptr_t)data_of(a), second = (uintptr_t)data_of(b);
  return first < second ? second - first < size_of(a) && size_of(b)
                        : first - second < size_of(b) && size_of(a);
}

static HsStatus check_output(const HsTensor *output, const HsTensor *stated, const char *name,
                             HsError *error) {
  HS_TRY(check_layout(output, name, error));
  if (is_alike(output, stated)) return HS_OK;
  hs_fail(error, HS_INVALID_ARGUMENT, "output '%s' is ", name);
  hs_append_tensor(error, output);
  append(error, ", and for these inputs it must be ");
  hs_append_tensor(error, stated);
  return HS_INVALID_ARGUMENT;
}

HsStatus hs_check_call(const HsMethod *method, uint32_t number, const HsTensor *inputs,
                       const HsTensor *outputs, HsError *error) {
  uint32_t count = method->input_count;
  if (method->output_count && !outputs)
    return hs_fail(error, HS_INVALID_ARGUMENT, "the outputs are NULL");
  for (uint32_t i = 0; i < count + method->output_count; i++) {
    const HsTensor *tensor = i < count ? &inputs[i] : &outputs[i - count];
    const char *name = method->names[i];
    if (i >= count) HS_TRY(check_output(tensor, &method->cases[number][i], name, error));
    if (!tensor->data && hs_element_count(tensor))
      return hs_fail(error, HS_INVALID_ARGUMENT, "tensor '%s' has no data", name);
    for (uint32_t other = 0; i >= count && other < i; other++) {
      if (!overlap(tensor, other < count ? &inputs[other] : &outputs[other - count])) continue;
      return hs_fail(error, HS_INVALID_ARGUMENT,
                     "output '%s' overlaps '%s'; give it memory of its own", name,
                     method->names[other]);
    }
  }
  return HS_OK;
}
