/* Reading a blob, and the geometry that it describes. */
#include "step.h"

const HsWord *read_words(Setup *setup, int64_t count) {
  require(setup, count >= 0 && count <= setup->end - setup->word);
  setup->word += count;
  return setup->word - count;
}

int64_t read_int(Setup *setup) { return read_words(setup, 1)->integer; }

int64_t read_count(Setup *setup, int64_t max) {
  int64_t count = read_int(setup);
  require(setup, count > 0 && count <= max);
  return count;
}

float read_float(Setup *setup) { return (float)read_words(setup, 1)->real; }

Operand read_operand(Setup *setup) {
  const HsInitArgs *args = setup->args;
  const int64_t counts[] = {1, args->input_count, args->output_count, args->weight_count};
  int64_t location = read_int(setup), index = read_int(setup);
  require(setup,
          location >= ABSENT && location <= WEIGHT && index >= 0 && index < counts[location]);
  const void *data = NULL;
  if (location == WEIGHT) {
    check(setup, host->map_weight(args->weight_store, (uint32_t)index, &data, setup->error));
  }
  return (Operand){(Location)location, index, 0, data};
}

Window read_window(Setup *setup) {
  Window window;
  size_t count = sizeof window / sizeof(HsWord);
  memcpy(&window, read_words(setup, (int64_t)count), sizeof window);
  return window;
}

Range taps_inside(const Window *window, int axis, int64_t position) {
  int64_t start = position * window->strides[axis] - window->pads[axis];
  int64_t size = window->size[axis], dilation = window->dilations[axis];
  int64_t room = (axis ? window->width : window->height) - start;
  int64_t first = start < 0 ? divide_up(-start, dilation) : 0;
  int64_t end = (size - 1) * dilation < room ? size : divide_up(room, dilation);
  return first < end ? (Range){first, end - first} : (Range){0, 0};
}

Axes read_axes(Setup *setup) {
  Axes axes = {read_int(setup), 1, setup->word};
  for (int64_t i = 0; i < axes.rank; i++) axes.total *= read_count(setup, INT64_MAX / axes.total);
  return axes;
}

View read_view(Setup *setup, const Axes *axes) {
  View view = {.operand = read_operand(setup)};
  view.operand.offset = read_int(setup);
  view.outer_strides = read_words(setup, axes->rank);
  view.stride = read_int(setup);
  view.column_stride = read_int(setup);
  return view;
}

float *locate(const Worker *worker, const View *view, const Axes *axes, int64_t index) {
  float *data = address(worker, view->operand);
  for (int64_t i = axes->rank - 1; i >= 0 && index && data; i--) {
    data += index % axes->sizes[i].integer * view->outer_strides[i].integer;
    index /= axes->sizes[i].integer;
  }
  return data;
}
