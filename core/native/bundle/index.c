/* Reads a bundle's index, and checks every count, index, offset and type in it. */
#include <stdlib.h>

#include "internal.h"

typedef union Allocation {
  union Allocation *next;
  int64_t alignment;
} Allocation;

void *hs_bundle_allocate(HsBundle *bundle, uint64_t count, size_t item_size) {
  uint64_t size = sizeof(Allocation) + count * item_size;
  Allocation *allocation = size < SIZE_MAX / 2 ? calloc(1, (size_t)size) : NULL;
  if (!allocation) return NULL;
  allocation->next = bundle->allocations;
  bundle->allocations = allocation;
  return allocation + 1;
}

void hs_bundle_free(HsBundle *bundle) {
  for (Allocation *next = bundle->allocations, *first; (first = next);) {
    next = first->next;
    free(first);
  }
  free(bundle);
}

typedef struct Index {
  Reader *reader;
  HsBundle *bundle;
  const char *file;
  int64_t data_start, data_end;
  bool is_out_of_memory;
} Index;

/* A lack of memory stops the reading as damage does. */
static void *allocate(Index *index, uint64_t count, size_t item_size) {
  void *items = hs_bundle_allocate(index->bundle, count, item_size);
  if (!items) index->is_out_of_memory = index->reader->damaged = true;
  return items;
}

#define ALLOCATE(array, count) ((array) = allocate(index, (count), sizeof *(array)))

/* Every loop ends at the first damage, after which nothing that was read may be used. */
static bool goes_on(const Index *index, uint32_t done, uint32_t count) {
  return done < count && !index->reader->damaged;
}

static const char *take_text(Reader *reader) {
  Bytes bytes = take_bytes(reader);
  const char *text = bytes.data;
  bool ends = bytes.size && memchr(text, '\0', (size_t)bytes.size) == text + bytes.size - 1;
  return require(reader, ends) ? text : "";
}

static void take_backend(Index *index, HsStoredBackend *backend) {
  Reader *reader = index->reader;
  backend->name = take_text(reader);
  for (const HsStoredBackend *other = index->bundle->backends; other < backend; other++)
    require(reader, strcmp(other->name, backend->name) != 0);
  backend->blob_version = (uint32_t)take(reader, 1, UINT32_MAX);
  backend->option_count = (uint32_t)take(reader, 0, HS_OPTIONS_CAPACITY);
  ALLOCATE(backend->options, backend->option_count);
  for (uint32_t i = 0; goes_on(index, i, backend->option_count); i++) {
    HsStoredOption *stored = &backend->options[i];
    stored->key = take_text(reader);
    stored->type = (int32_t)take(reader, HS_OPTION_BOOL, HS_OPTION_STRING);
    stored->number =
        stored->type == HS_OPTION_INT ? take(reader, INT64_MIN, INT64_MAX) : take(reader, 0, 1);
    stored->text = take_text(reader);
    HsOption option;
    require(reader, hs_stored_option(stored, &option, NULL) == HS_OK);
  }
}

static void take_code(Index *index, HsStoredPlan *plan, uint32_t weight_limit) {
  Reader *reader = index->reader;
  plan->weight_count = take_count(reader);
  plan->weights = reader->next;
  for (uint32_t i = 0; goes_on(index, i, plan->weight_count); i++)
    take(reader, 0, (int64_t)weight_limit - 1);
  Bytes code = take_bytes(reader);
  plan->code = code.data;
  plan->code_size = code.size;
}

/* Its data is NULL for an offset of 0. */
static HsTensor take_placed_tensor(Index *index) {
  Reader *reader = index->reader;
  HsTensor tensor = take_tensor(reader);
  int64_t offset = take(reader, 0, LARGEST_SIZE);
  bool is_inside = offset >= index->data_start && offset % HS_ALIGNMENT == 0 &&
                   offset + hs_byte_count(&tensor) <= index->data_end;
  if (offset && require(reader, is_inside)) tensor.data = (void *)(index->file + offset);
  return tensor;
}

static void take_weight(Index *index, uint32_t number) {
  HsStoredWeight *weights = index->bundle->weights, *weight = &weights[number];
  weight->tensor = take_placed_tensor(index);
  if (weight->tensor.data) return;
  take_code(index, &weight->derivation, number);
  for (uint32_t i = 0; goes_on(index, i, weight->derivation.weight_count); i++)
    require(index->reader, weights[weight->derivation.weights[i]].tensor.data);
}

static void take_plans(Index *index, HsStoredCase *stored) {
  Reader *reader = index->reader;
  const HsBundle *bundle = index->bundle;
  stored->plan_count = (uint32_t)take(reader, 0, bundle->backend_count);
  ALLOCATE(stored->plans, stored->plan_count);
  for (uint32_t i = 0; goes_on(index, i, stored->plan_count); i++) {
    HsStoredPlan *plan = &stored->plans[i];
    plan->backend = (uint32_t)(i ? take(reader, plan[-1].backend + 1, bundle->backend_count - 1)
                                 : take(reader, PORTABLE, PORTABLE));
    take_code(index, plan, bundle->weight_count);
    plan->notes = take_text(reader);
  }
}

/* `first` is the method's first case, whose types all share. */
static const HsTensor *take_case(Index *index, const HsStoredMethod *method, const HsTensor *first,
                                 HsStoredCase *stored) {
  const HsMethod *shown = &method->shown;
  uint32_t count = shown->input_count + shown->output_count;
  HsTensor *tensors;
  ALLOCATE(tensors, count);
  for (uint32_t i = 0; goes_on(index, i, count); i++) {
    tensors[i] = take_placed_tensor(index);
    require(index->reader, !first || is_same_type(&tensors[i], &first[i]));
  }
  take_plans(index, stored);
  bool is_constant = !stored->plan_count;
  require(index->reader,
          !is_constant || (!shown->input_count && !method->state_count && shown->case_count == 1));
  for (uint32_t i = shown->input_count; goes_on(index, i, count); i++) {
    const HsTensor *output = &tensors[i];
    require(index->reader, is_constant ? output->data && output->rank <= 1 : !output->data);
  }
  return tensors;
}

static void take_names(Index *index, HsMethod *shown) {
  Reader *reader = index->reader;
  shown->input_count = take_count(reader);
  shown->output_count = take_count(reader);
  const char **names;
  shown->names = ALLOCATE(names, shown->input_count + shown->output_count);
  for (uint32_t i = 0; goes_on(index, i, shown->input_count + shown->output_count); i++) {
    names[i] = take_text(reader);
    for (uint32_t other = 0; goes_on(index, other, i < shown->input_count ? i : 0); other++)
      require(reader, strcmp(names[other], names[i]) != 0);
  }
}

static void take_state_uses(Index *index, HsStoredMethod *method) {
  Reader *reader = index->reader;
  method->state_count = take_count(reader);
  method->states = (const HsStateUse *)reader->next;
  for (uint32_t i = 0; goes_on(index, i, method->state_count); i++) {
    int64_t state = take(reader, 0, (int64_t)index->bundle->state_count - 1);
    method->written_count += (uint32_t)take(reader, 0, 1);
    for (uint32_t other = 0; goes_on(index, other, i); other++)
      require(reader, method->states[other].state != state);
  }
}

static void take_method(Index *index, HsStoredMethod *method) {
  Reader *reader = index->reader;
  HsMethod *shown = &method->shown;
  shown->struct_size = sizeof *shown;
  shown->name = take_text(reader);
  for (const HsStoredMethod *other = index->bundle->methods; other < method; other++)
    require(reader, strcmp(other->shown.name, shown->name) != 0);
  take_names(index, shown);
  take_state_uses(index, method);
  shown->case_count = take_count(reader);
  require(reader, shown->case_count);
  const HsTensor **cases;
  shown->cases = ALLOCATE(cases, shown->case_count);
  ALLOCATE(method->cases, shown->case_count);
  for (uint32_t i = 0; goes_on(index, i, shown->case_count); i++)
    cases[i] = take_case(index, method, cases[0], &method->cases[i]);
}

static void take_all(Index *index) {
  Reader *reader = index->reader;
  HsBundle *bundle = index->bundle;
  ALLOCATE(bundle->backends, bundle->backend_count = take_count(reader));
  for (uint32_t i = 0; goes_on(index, i, bundle->backend_count); i++)
    take_backend(index, &bundle->backends[i]);
  if (require(reader, bundle->backend_count))
    require(reader, strcmp(bundle->backends[PORTABLE].name, "portable") == 0);
  ALLOCATE(bundle->weights, bundle->weight_count = take_count(reader));
  for (uint32_t i = 0; goes_on(index, i, bundle->weight_count); i++) take_weight(index, i);
  ALLOCATE(bundle->states, bundle->state_count = take_count(reader));
  for (uint32_t i = 0; goes_on(index, i, bundle->state_count); i++)
    bundle->states[i] = take_placed_tensor(index);
  ALLOCATE(bundle->methods, bundle->method_count = take_count(reader));
  for (uint32_t i = 0; goes_on(index, i, bundle->method_count); i++)
    take_method(index, &bundle->methods[i]);
  require(reader, bundle->method_count && !words_left(reader));
}

HsStatus hs_read_index(HsBundle *bundle, Reader *reader, const char *file, uint64_t data_end,
                       HsError *error) {
  Index index = {reader, bundle, file, (const char *)reader->end - file, (int64_t)data_end, false};
  take_all(&index);
  if (index.is_out_of_memory) return no_memory(error);
  if (!reader->damaged) return HS_OK;
  return hs_fail(error, HS_BAD_DATA, "it is damaged near byte %td; make it again",
                 (const char *)reader->next - file);
}
