/* Runs a bundle with no Python in the process. */
#include <stdlib.h>

#include "example.h"

static const char usage[] =
    "usage: run_bundle [--plugin LIBRARY]... [--backend NAMES] [--threads N]\n"
    "                  [--option BACKEND KEY VALUE]... BUNDLE [METHOD INPUTS OUTPUTS | "
    "--reset]...\n"
    "INPUTS and OUTPUTS are files of raw tensors, one after another. With no call it lists the\n"
    "bundle's methods.";

enum { MOST_OPTIONS = 8 };

static HsStatus call(HsModel *model, const HsMethod *method, HsTensor *inputs, const char *from,
                     const char *to, HsError *error) {
  HS_TRY(read_inputs(from, method, inputs, error));
  HsPlacement placement = {.struct_size = sizeof placement};
  HS_TRY(hotshoe_prepare(model, method, inputs, &placement, error));
  printf("%s runs on %s: %s\n%s", method->name, placement.backend, placement.device,
         placement.skipped);

  const HsTensor *stated = method->cases[placement.case_index] + method->input_count;
  HsTensor *outputs = inputs + method->input_count;
  HS_TRY(allocate_like(stated, method->output_count, outputs, error));
  HS_TRY(hotshoe_run(model, method, inputs, outputs, error));
  return write_tensors(to, outputs, method->output_count, error);
}

static HsStatus call_by_name(HsModel *model, char **words, HsError *error) {
  if (!words[1] || !words[2]) return hs_fail(error, HS_INVALID_ARGUMENT, "%s", usage);
  const HsMethod *method = hotshoe_find_method(model, words[0]);
  if (!method) return hs_fail(error, HS_NOT_FOUND, "the bundle has no method '%s'", words[0]);
  uint32_t count = method->input_count + method->output_count;
  HsTensor *tensors = calloc(count + 1, sizeof *tensors);
  if (!tensors) return hs_fail(error, HS_OUT_OF_MEMORY, "out of memory");
  HsStatus status = call(model, method, tensors, words[1], words[2], error);
  for (uint32_t i = 0; i < count; i++) free(tensors[i].data);
  free(tensors);
  return status;
}

static void list_methods(const HsModel *model) {
  const HsMethod *method;
  for (uint32_t index = 0; (method = hotshoe_method(model, index)); index++) {
    for (uint32_t number = 0; number < method->case_count; number++) {
      printf("%s", method->name);
      for (uint32_t i = 0; i < method->input_count + method->output_count; i++) {
        if (i == method->input_count) printf(" ->");
        print_tensor(method->names[i], &method->cases[number][i]);
      }
      printf("\n");
    }
  }
}

static HsStatus make_calls(HsModel *model, char **words, HsError *error) {
  if (!*words) list_methods(model);
  while (*words) {
    bool is_reset = strcmp(*words, "--reset") == 0;
    HS_TRY(is_reset ? hotshoe_reset(model, error) : call_by_name(model, words, error));
    words += is_reset ? 1 : 3;
  }
  return HS_OK;
}

/* "true" and "false" are bools, and digits an int. */
static HsStatus add_option(HsLoadArgs *args, char **words, HsError *error) {
  static HsOptions sets[MOST_OPTIONS];
  static const HsOptions *pointers[MOST_OPTIONS];
  static const char *backends[MOST_OPTIONS];
  if (!words[1] || !words[2] || args->option_count == MOST_OPTIONS)
    return hs_fail(error, HS_INVALID_ARGUMENT, "%s", usage);
  HsOptions *set = &sets[args->option_count];
  hs_options_init(set);
  backends[args->option_count] = words[0];
  pointers[args->option_count++] = set;
  args->option_backends = backends;
  args->options = pointers;

  const char *key = words[1], *text = words[2];
  char *end;
  long long number = strtoll(text, &end, 10);
  if (*text && !*end) return hs_options_set_int(set, key, number, error);
  if (strcmp(text, "true") == 0 || strcmp(text, "false") == 0)
    return hs_options_set_bool(set, key, *text == 't', error);
  return hs_options_set_string(set, key, text, error);
}

static HsStatus run(char **words, HsError *error) {
  HS_TRY(register_linked_plugins(error));
  HsLoadArgs args = {.struct_size = sizeof args};
  for (; words[0] && words[1] && strncmp(words[0], "--", 2) == 0; words += 2) {
    if (strcmp(words[0], "--plugin") == 0) {
      HS_TRY(hotshoe_open_plugin(words[1], error));
    } else if (strcmp(words[0], "--backend") == 0) {
      args.backend = words[1];
    } else if (strcmp(words[0], "--threads") == 0) {
      args.threads = atoi(words[1]);
    } else if (strcmp(words[0], "--option") == 0) {
      HS_TRY(add_option(&args, words + 1, error));
      words += 2;
    } else {
      break;
    }
  }
  if (!words[0] || words[0][0] == '-') return hs_fail(error, HS_INVALID_ARGUMENT, "%s", usage);

  HsModel *model;
  HS_TRY(hotshoe_load(words[0], &args, &model, error));
  HsStatus status = make_calls(model, words + 1, error);
  hotshoe_close(model);
  return status;
}

int main(int count, char **words) {
  HsError error = {.struct_size = sizeof error};
  if (count && run(words + 1, &error) == HS_OK) return EXIT_SUCCESS;
  fprintf(stderr, "%s\n", error.message);
  return EXIT_FAILURE;
}
