/* Reads the format that hotshoe/planning/encoding.py describes and writes. */
#include <stdlib.h>

#include "hotshoe/plugin.h"
#include "plan.h"

enum { FORMAT_VERSION = 1 };

/* No size or offset is larger, so sums of a few of them cannot overflow. */
#define LARGEST_SIZE (INT64_C(1) << 56)

/* Once `damaged` is set every read gives its lowest value, so callers check it only at the end. */
typedef struct Reader {
  const int64_t *next, *end;
  bool damaged;
} Reader;

static int64_t words_left(const Reader *reader) { return reader->end - reader->next; }

static int64_t take(Reader *reader, int64_t lowest, int64_t highest) {
  if (!words_left(reader) || *reader->next < lowest || *reader->next > highest)
    reader->damaged = true;
  return reader->damaged ? lowest : *reader->next++;
}

static uint32_t take_count(Reader *reader) {
  return (uint32_t)take(reader, 0, words_left(reader) < INT32_MAX ? words_left(reader) : INT32_MAX);
}

static HsTensor take_tensor(Reader *reader) {
  HsTensor tensor = {.device_type = HS_DEVICE_CPU, .type_lanes = 1};
  tensor.type_code = (uint8_t)take(reader, 0, UINT8_MAX);
  tensor.type_bits = (uint8_t)take(reader, 1, 64);
  tensor.rank = (int32_t)take(reader, 0, HS_MAX_RANK);
  tensor.shape = reader->next;
  int64_t bits = tensor.type_bits;
  for (int32_t axis = 0; axis < tensor.rank; axis++) {
    int64_t size = take(reader, 0, LARGEST_SIZE / bits);
    if (size) bits *= size;
  }
  if (reader->damaged) tensor.rank = 0;
  return tensor;
}

static void take_tensors(Reader *reader, HsPlan *plan) {
  for (uint32_t i = 0; i < plan->tensor_count && !reader->damaged; i++) {
    plan->tensors[i] = take_tensor(reader);
    int64_t size = hs_byte_count(&plan->tensors[i]);
    bool is_buffer = i < plan->buffer_count;
    Place *place = &plan->places[i];
    place->buffer =
        is_buffer ? take(reader, i, i) : take(reader, -1, (int64_t)plan->buffer_count - 1);
    place->offset = (uint64_t)take(reader, 0, (int64_t)plan->arena_size - size);
    if (place->offset % HS_ALIGNMENT) reader->damaged = true;
    if (place->buffer >= 0 && size > hs_byte_count(&plan->tensors[place->buffer])) {
      reader->damaged = true;
    }
  }
}

static void take_steps(Reader *reader, HsPlan *plan, uint32_t backend_count,
                       uint32_t operand_count) {
  uint64_t used = plan->tensor_count;
  for (uint32_t i = 0; i < plan->step_count && !reader->damaged; i++) {
    PlanStep *step = &plan->steps[i];
    step->backend_index = (uint32_t)take(reader, 0, (int64_t)backend_count - 1);
    step->input_count = take_count(reader);
    step->output_count = take_count(reader);
    step->weight_count = take_count(reader);
    step->tensors = plan->tensors + used;
    step->places = plan->places + used;
    uint32_t placed = step->input_count + step->output_count;
    used += (uint64_t)placed + step->weight_count;
    if (used > (uint64_t)plan->tensor_count + operand_count) reader->damaged = true;
    for (uint32_t j = 0; j < placed && !reader->damaged; j++) {
      int64_t tensor = take(reader, 0, (int64_t)plan->tensor_count - 1);
      step->tensors[j] = plan->tensors[tensor];
      step->places[j] = plan->places[tensor];
      int64_t buffer = step->places[j].buffer;
      if (j >= step->input_count && buffer >= 0 && buffer < plan->input_count)
        reader->damaged = true;
    }
    for (uint32_t j = 0; j < step->weight_count && !reader->damaged; j++) {
      step->tensors[placed + j] = take_tensor(reader);
    }
    step->blob_size = (uint64_t)take(reader, 0, (words_left(reader) - 1) * 8);
    step->blob = reader->next;
    reader->next += (step->blob_size + 7) / 8;
  }
}

HsStatus hs_plan_parse(HsPlan *plan, const HsPlanSource *source, HsError *error) {
  const int64_t *words = source->bytes;
  Reader reader = {words, words + source->size / 8, (uintptr_t)source->bytes % 8 != 0};
  take(&reader, FORMAT_VERSION, FORMAT_VERSION);
  plan->arena_size = (uint64_t)take(&reader, 0, LARGEST_SIZE);
  plan->tensor_count = take_count(&reader);
  plan->buffer_count = (uint32_t)take(&reader, 0, plan->tensor_count);
  plan->input_count = (uint32_t)take(&reader, 0, plan->buffer_count);
  uint32_t operand_count = take_count(&reader);
  uint32_t step_count = take_count(&reader);

  size_t slots = (size_t)plan->tensor_count + operand_count + 1;
  plan->tensors = calloc(slots, sizeof *plan->tensors);
  plan->places = calloc(slots, sizeof *plan->places);
  plan->steps = calloc((size_t)step_count + 1, sizeof *plan->steps);
  if (!plan->tensors || !plan->places || !plan->steps) {
    return hs_fail(error, HS_OUT_OF_MEMORY, "out of memory");
  }
  plan->step_count = step_count;
  take_tensors(&reader, plan);
  take_steps(&reader, plan, source->backend_count, operand_count);
  if (!reader.damaged && !words_left(&reader)) return HS_OK;
  return hs_fail(error, HS_INVALID_ARGUMENT, "the plan is damaged near word %td",
                 reader.next - words);
}
