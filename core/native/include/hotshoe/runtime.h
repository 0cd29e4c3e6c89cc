/* Runs bundles in an application, with no Python. Link libhotshoe.
 *
 *   HsModel *model;
 *   if (hotshoe_load("model.hsb", NULL, &model, error) != HS_OK) return;
 *   const HsMethod *method = hotshoe_method(model, 0);
 *   HsTensor input = method->cases[0][0], output = method->cases[0][1];
 *   input.data = image;
 *   output.data = scores;
 *   HsStatus status = hotshoe_run(model, method, &input, &output, error);
 *   hotshoe_close(model);
 *
 * The rules of hotshoe/backend.h hold here too: structs start with their size and only grow, a
 * failure is a status and a message, strings are UTF-8, and a pointer is lent for the call alone
 * unless its comment says otherwise. `error` may be NULL. Later releases only add to this file.
 *
 * A model takes one call at a time, from any thread. Different models run in parallel, on one pool
 * of threads. A forked child loads its own models, and neither uses nor closes its parent's.
 */
#ifndef HOTSHOE_RUNTIME_H
#define HOTSHOE_RUNTIME_H

#include "backend.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Backends. `portable` is always there. One that is added stays for the process's life. ----
 */

/* Adds the backend in the plugin library at an absolute path. Adding one again does nothing. */
HsStatus hotshoe_open_plugin(const char *path, HsError *error);
/* Adds a backend that is linked into the application. */
HsStatus hotshoe_register_plugin(HsPluginEntry entry, HsError *error);
/* Takes the backends' messages, on any thread. Set it before anything else. By default: NULL. */
void hotshoe_set_logger(void (*log)(int32_t level, const char *backend, const char *message));

/* ---- Loading ---- */

typedef struct HsModel HsModel;

/* Fail rather than run anything outside the named backends. */
#define HS_LOAD_STRICT 1

/* Zero, but for `struct_size`, is the default of each field. */
typedef struct HsLoadArgs {
  uint32_t struct_size;
  uint32_t flags;
  int32_t threads; /* For one call, up to 1024. 0: the CPUs that the process may use. */
  uint32_t option_count;
  /* "xnnpack": that one, or a failure. "vulkan,xnnpack": the first that can, or else `portable`.
   * "auto" or NULL: likewise, by rank, and never an emulated device. */
  const char *backend;
  const char *const *option_backends; /* The backend that each set of options is for. */
  const HsOptions *const *options;    /* Those for a backend that is not in use are ignored. */
} HsLoadArgs;

/* Maps and checks a bundle, and probes the backends. `args` may be NULL. Do not write to the file
 * until the model is closed; it may be deleted or replaced.
 *
 * HS_BAD_DATA: it is damaged, or no bundle. HS_VERSION_MISMATCH: it needs a later Hotshoe.
 * HS_UNAVAILABLE: the one backend that was named cannot run it. */
HsStatus hotshoe_load(const char *path, const HsLoadArgs *args, HsModel **model, HsError *error);
/* The same from memory, which must stay as it is until the model is closed. It is used in place if
 * it is aligned to HS_ALIGNMENT, and otherwise copied. */
HsStatus hotshoe_load_bytes(const void *bytes, uint64_t size, const HsLoadArgs *args,
                            HsModel **model, HsError *error);
/* `model` may be NULL. */
void hotshoe_close(HsModel *model);

/* ---- What a model takes and gives. It all stays valid until the model is closed. ---- */

typedef struct HsMethod {
  uint32_t struct_size;
  uint32_t input_count;
  uint32_t output_count;
  uint32_t case_count;
  const char *name;
  const char *const *names; /* Of the inputs, then of the outputs. */
  /* A case is one set of shapes that the bundle was made for: the inputs, then the outputs. `data`
   * is NULL, but for an input that must have those values, and for a constant output. */
  const HsTensor *const *cases;
} HsMethod;

/* NULL past the last one. The first is "forward", if the model has that. */
const HsMethod *hotshoe_method(const HsModel *model, uint32_t index);
/* NULL if there is no such method. */
const HsMethod *hotshoe_find_method(const HsModel *model, const char *name);

/* ---- Running ---- */

/* The caller sets the size. The strings stay valid until the model is closed. */
typedef struct HsPlacement {
  uint32_t struct_size;
  uint32_t case_index;
  const char *backend; /* `portable` runs the operators that this one does not take. */
  const char *device;
  const char *skipped; /* A line for each backend that was passed over, with the reason. */
} HsPlacement;

/* Optional. Finds the case for such inputs, and does now what its first run would have to: picks a
 * backend and packs the weights. It reads only the data of inputs whose values the cases state.
 * `placement` may be NULL. */
HsStatus hotshoe_prepare(HsModel *model, const HsMethod *method, const HsTensor *inputs,
                         HsPlacement *placement, HsError *error);

/* `inputs` and `outputs` have the method's counts, and the types and shapes of one of its cases.
 * Their data is the caller's: dense and row-major, with no demands on alignment or padding. An
 * output overlaps no other tensor. After a failure the outputs and the states are undefined. */
HsStatus hotshoe_run(HsModel *model, const HsMethod *method, const HsTensor *inputs,
                     const HsTensor *outputs, HsError *error);

/* Since ABI 1.1. Makes the `hotshoe_run` that is under way on another thread give HS_CANCELLED,
 * once its present step has ended. If there is none it does nothing. A signal handler may call it.
 */
void hotshoe_cancel(HsModel *model);

/* Puts the buffers that last between calls, such as a KV cache, back to their start. */
HsStatus hotshoe_reset(HsModel *model, HsError *error);

#ifdef __cplusplus
}
#endif

#endif
