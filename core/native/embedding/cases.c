/* Checks the tensors of a call, and finds the case that they belong to. */
#include <inttypes.h>

#include "model.h"

enum { MOST_CASES_LISTED = 8 };

static void append_tensor(HsError *error, const HsTensor *tensor) {
  static const char *const kinds[] = {
      [HS_TYPE_INT] = "int", [HS_TYPE_UINT] = "uint", [HS_TYPE_FLOAT] = "float"};
  if (tensor->type_code == HS_TYPE_BOOL && tensor->type_bits == 8) {
    append(error, "bool[");
  } else {
    bool is_known = tensor->type_code < HS_COUNT(kinds);
    append(error, "%s%d[", is_known ? kinds[tensor->type_code] : "unknown", tensor->type_bits);
  }
  for (int32_t axis = 0; axis < tensor->rank; axis++)
    append(error, "%s%" PRId64, axis ? ", " : "", tensor->shape[axis]);
  append(error, "]");
}

static void append_inputs(HsError *error, const HsMethod *method, const HsTensor *tensors,
                          bool is_stated) {
  append(error, "(");
  for (uint32_t i = 0; i < method->input_count; i++) {
    append(error, "%s'%s': ", i ? ", " : "", method->names[i]);
    append_tensor(error, &tensors[i]);
    if (is_stated && tensors[i].data) append(error, " with stated values");
  }
  append(error, ")");
}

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

static bool fits(const HsTensor *given, const HsTensor *stated) {
  if (!is_alike(given, stated)) return false;
  if (!stated->data || !size_of(stated)) return true;
  return given->data && memcmp(data_of(given), stated->data, size_of(stated)) == 0;
}

HsStatus hs_find_case(const HsMethod *method, const HsTensor *inputs, uint32_t *number,
                      HsError *error) {
  if (method->input_count && !inputs)
    return hs_fail(error, HS_INVALID_ARGUMENT, "the inputs are NULL");
  for (uint32_t i = 0; i < method->input_count; i++)
    HS_TRY(check_layout(&inputs[i], method->names[i], error));
  for (*number = 0; *number < method->case_count; ++*number) {
    uint32_t i = 0;
    while (i < method->input_count && fits(&inputs[i], &method->cases[*number][i])) i++;
    if (i == method->input_count) return HS_OK;
  }
  hs_fail(error, HS_INVALID_ARGUMENT, "the bundle has no plan of '%s' for ", method->name);
  append_inputs(error, method, inputs, false);
  for (uint32_t i = 0; i < method->case_count && i < MOST_CASES_LISTED; i++) {
    append(error, i ? " or " : "; give it ");
    append_inputs(error, method, method->cases[i], true);
  }
  append(error, "%s, or make it again", method->case_count > MOST_CASES_LISTED ? " or others" : "");
  return HS_INVALID_ARGUMENT;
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
  append_tensor(error, output);
  append(error, ", and for these inputs it must be ");
  append_tensor(error, stated);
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
