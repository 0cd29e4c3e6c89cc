/* Finds the case of a bundle's method that a call's inputs belong to. */
#include <inttypes.h>

#include "../runtime/text.h"
#include "internal.h"

enum { MOST_CASES_LISTED = 8, MOST_VALUES_LISTED = 8 };

void hs_append_tensor(HsError *error, const HsTensor *tensor) {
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

static void append_values(HsError *error, const HsTensor *tensor) {
  int64_t count = hs_element_count(tensor), value;
  if (tensor->type_code != HS_TYPE_INT || tensor->type_bits != 64 || count > MOST_VALUES_LISTED) {
    append(error, " with certain values");
    return;
  }
  append(error, " = [");
  for (int64_t i = 0; i < count; i++) {
    memcpy(&value, data_of(tensor) + i * 8, sizeof value);
    append(error, "%s%" PRId64, i ? ", " : "", value);
  }
  append(error, "]");
}

/* It lists the values of the inputs for which `stated` has data. */
static void append_inputs(HsError *error, const HsMethod *method, const HsTensor *tensors,
                          const HsTensor *stated) {
  append(error, "(");
  for (uint32_t i = 0; i < method->input_count; i++) {
    append(error, "%s'%s': ", i ? ", " : "", method->names[i]);
    hs_append_tensor(error, &tensors[i]);
    if (stated[i].data && tensors[i].data && is_alike(&tensors[i], &stated[i]))
      append_values(error, &tensors[i]);
  }
  append(error, ")");
}

static bool fits(const HsTensor *given, const HsTensor *stated) {
  return is_alike(given, stated) && has_stated_values(stated, data_of(given));
}

HsStatus hs_find_case(const HsMethod *method, const HsTensor *inputs, uint32_t *number,
                      HsError *error) {
  for (*number = 0; *number < method->case_count; ++*number) {
    uint32_t i = 0;
    while (i < method->input_count && fits(&inputs[i], &method->cases[*number][i])) i++;
    if (i == method->input_count) return HS_OK;
  }
  hs_fail(error, HS_INVALID_ARGUMENT, "the bundle has no plan of '%s' for ", method->name);
  append_inputs(error, method, inputs, method->cases[0]);
  for (uint32_t i = 0; i < method->case_count && i < MOST_CASES_LISTED; i++) {
    append(error, i ? " or " : "; give it ");
    append_inputs(error, method, method->cases[i], method->cases[i]);
  }
  append(error, "%s, or make it again", method->case_count > MOST_CASES_LISTED ? " or others" : "");
  return HS_INVALID_ARGUMENT;
}
