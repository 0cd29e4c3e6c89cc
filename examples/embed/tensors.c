/* Reads and writes tensors in raw files, as NumPy's `tofile` writes them. */
#include <stdlib.h>

#include "example.h"

void print_tensor(const char *name, const HsTensor *tensor) {
  const char *kind = tensor->type_code == HS_TYPE_FLOAT  ? "float"
                     : tensor->type_code == HS_TYPE_INT  ? "int"
                     : tensor->type_code == HS_TYPE_UINT ? "uint"
                                                         : "bool";
  printf(" %s: %s%d[", name, kind, tensor->type_bits);
  for (int32_t axis = 0; axis < tensor->rank; axis++)
    printf("%s%lld", axis ? ", " : "", (long long)tensor->shape[axis]);
  printf("]");
}

HsStatus allocate_like(const HsTensor *stated, uint32_t count, HsTensor *tensors, HsError *error) {
  for (uint32_t i = 0; i < count; i++) {
    uint64_t size = (uint64_t)hs_byte_count(&stated[i]);
    tensors[i] = stated[i];
    tensors[i].data = size < SIZE_MAX ? malloc((size_t)size + 1) : NULL;
    if (!tensors[i].data) return hs_fail(error, HS_OUT_OF_MEMORY, "out of memory");
  }
  return HS_OK;
}

static int64_t total_size(const HsTensor *tensors, uint32_t count) {
  int64_t size = 0;
  for (uint32_t i = 0; i < count; i++) size += hs_byte_count(&tensors[i]);
  return size;
}

static HsStatus read_case(FILE *file, const HsMethod *method, HsTensor *inputs, HsError *error) {
  long size = fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
  rewind(file);
  for (uint32_t number = 0; number < method->case_count; number++) {
    if (total_size(method->cases[number], method->input_count) != size) continue;
    HS_TRY(allocate_like(method->cases[number], method->input_count, inputs, error));
    for (uint32_t i = 0; i < method->input_count; i++) {
      size_t bytes = (size_t)hs_byte_count(&inputs[i]);
      if (fread(inputs[i].data, 1, bytes, file) != bytes)
        return hs_fail(error, HS_BAD_DATA, "cannot read the inputs");
    }
    return HS_OK;
  }
  return hs_fail(error, HS_BAD_DATA, "'%s' has no case with %ld bytes of inputs", method->name,
                 size);
}

HsStatus read_inputs(const char *path, const HsMethod *method, HsTensor *inputs, HsError *error) {
  FILE *file = fopen(path, "rb");
  if (!file) return hs_fail(error, HS_NOT_FOUND, "cannot open %s", path);
  HsStatus status = read_case(file, method, inputs, error);
  fclose(file);
  return status;
}

HsStatus write_tensors(const char *path, const HsTensor *tensors, uint32_t count, HsError *error) {
  FILE *file = fopen(path, "wb");
  bool is_written = file != NULL;
  for (uint32_t i = 0; is_written && i < count; i++) {
    size_t bytes = (size_t)hs_byte_count(&tensors[i]);
    is_written = fwrite(tensors[i].data, 1, bytes, file) == bytes;
  }
  if (file && fclose(file) != 0) is_written = false;
  return is_written ? HS_OK : hs_fail(error, HS_INTERNAL, "cannot write %s", path);
}
