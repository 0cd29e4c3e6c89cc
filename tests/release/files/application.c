/* Calls every function of hotshoe/runtime.h 1.0. Its arguments are model.hsb and the plugin. */
#include <stdio.h>
#include <string.h>

#include "hotshoe/options.h"
#include "hotshoe/runtime.h"

static HsError error = {.struct_size = sizeof error};

#define CHECK(condition)                                                                           \
  if (!(condition)) {                                                                              \
    printf("line %d: %s\n", __LINE__, error.message);                                              \
    return 1;                                                                                      \
  }

static void ignore(int32_t level, const char *backend, const char *message) {
  (void)level, (void)backend, (void)message;
}

static HsStatus refuse(const HsHost *host, HsError *failure) {
  (void)host;
  return hs_fail(failure, HS_UNAVAILABLE, "it has no device");
}

static int run(HsModel *model, const char *backend) {
  const HsMethod *method = hotshoe_find_method(model, "forward");
  CHECK(method && method == hotshoe_method(model, 0) && !hotshoe_method(model, 1));
  CHECK(!hotshoe_find_method(model, "absent") && !strcmp(method->name, "forward"));
  CHECK(method->input_count == 1 && method->output_count == 2 && method->case_count == 1);
  CHECK(!strcmp(method->names[0], "x") && !strcmp(method->names[2], "n"));

  float x[] = {-2, 0, 4}, y[3], n[2];
  HsTensor input = method->cases[0][0], outputs[] = {method->cases[0][1], method->cases[0][2]};
  CHECK(input.rank == 2 && input.shape[1] == 3 && input.type_bits == 32);
  input.data = x, outputs[0].data = y, outputs[1].data = n;
  HsPlacement placement = {.struct_size = sizeof placement};
  CHECK(!hotshoe_prepare(model, method, &input, &placement, &error));
  CHECK(placement.case_index == 0 && !strcmp(placement.backend, backend));
  CHECK(placement.device && placement.skipped);
  CHECK(!hotshoe_run(model, method, &input, outputs, &error));
  CHECK(y[0] == -1 && y[1] == 0 && y[2] == 4 && n[0] == -18 && n[1] == -20);
  CHECK(!hotshoe_reset(model, &error));
  input.rank = 1;
  CHECK(hotshoe_run(model, method, &input, outputs, NULL) != HS_OK);
  hotshoe_close(model);
  return 0;
}

int main(int count, char **arguments) {
  static char bytes[1 << 16];
  static HsOptions options;
  HsModel *model;
  CHECK(count == 3);
  hotshoe_set_logger(ignore);
  CHECK(hotshoe_register_plugin(refuse, &error) != HS_OK);

  FILE *file = fopen(arguments[1], "rb");
  CHECK(file);
  size_t size = fread(bytes, 1, sizeof bytes, file);
  fclose(file);
  CHECK(hotshoe_load_bytes(bytes, size / 2, NULL, &model, &error) == HS_BAD_DATA);
  CHECK(!hotshoe_load_bytes(bytes, size, NULL, &model, &error));
  if (run(model, "portable")) return 1;

  hs_options_init(&options);
  CHECK(!hs_options_set_int(&options, "chunk", 2, &error));
  const char *const names[] = {"released"};
  const HsOptions *const sets[] = {&options};
  HsLoadArgs args = {sizeof args, 0, 2, 1, "released", names, sets};
  CHECK(hotshoe_load(arguments[1], &args, &model, &error) == HS_UNAVAILABLE);
  CHECK(!hotshoe_open_plugin(arguments[2], &error));
  CHECK(!hotshoe_load(arguments[1], &args, &model, &error));
  if (run(model, "released")) return 1;
  hotshoe_close(NULL);
  return 0;
}
