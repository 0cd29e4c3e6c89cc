/* The contract between Hotshoe (the host) and a backend. A plugin registers one table:
 *
 *   static const HsBackend backend = {
 *       .struct_size = sizeof backend, .abi = HS_ABI(0), .name = "acme", .probe = probe,
 *       .set_option = set_option, .get_option = get_option,
 *       .init = init, .execute = execute, .destroy = destroy};
 *
 *   HS_EXPORT HsStatus hotshoe_plugin_entry(const HsHost *host, HsError *error) {
 *     return hs_register(host, &backend, error);
 *   }
 *
 * The host calls `probe` at each load, `init` once for each step of a plan, `execute` for that step
 * in each call of the model, and `destroy` when it drops the plan.
 *
 * Versions. Both sides have the same major, and each states the oldest minor that it accepts from
 * the other. A minor version only appends: fields to the end of a struct, codes and flags to a
 * list. Read or write a field of a later minor only if `struct_size` covers it. Ignore unknown
 * flags, and take an unknown status as a failure. What is `reserved` is zero.
 *
 * Failures. A call returns an HsStatus and, unless that is HS_OK, writes a message into the
 * caller's HsError. Nothing aborts, exits or throws across this boundary.
 *
 * Ownership. Whoever allocates, frees. A pointer is lent for the call alone unless its comment
 * says otherwise. Strings are UTF-8 and end in a NUL.
 *
 * Sessions. An HsSession runs one call at a time. The host never makes two calls at once on the
 * executables of one session, so they may share memory. Different sessions run in parallel.
 *
 * Fork. A forked child never executes or destroys an executable of its parent: it opens new
 * sessions and calls `init` again. A backend that cannot work there fails in that `init`.
 *
 * cffi reads this file too: keep to declarations and integer macros. hotshoe/plugin.h has helpers.
 */
#ifndef HOTSHOE_BACKEND_H
#define HOTSHOE_BACKEND_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define HS_ABI_MAJOR 1
#define HS_ABI_MINOR 1

typedef struct HsVersion {
  uint32_t major;
  uint32_t minor;
  uint32_t oldest_peer_minor;
} HsVersion; /* Never grows: it is read before the two sides have agreed on anything. */

/* ---- Failures ---- */

typedef int32_t HsStatus;
#define HS_OK 0
#define HS_INVALID_ARGUMENT 1
#define HS_NOT_FOUND 2
#define HS_WRONG_TYPE 3
#define HS_OVER_LIMIT 4
#define HS_OUT_OF_MEMORY 5
#define HS_UNSUPPORTED 6
#define HS_UNAVAILABLE 7 /* No device, a lost device, or a missing vendor library. */
#define HS_VERSION_MISMATCH 8
#define HS_BAD_DATA 9 /* A tensor holds a value that its operator cannot take. */
#define HS_INTERNAL 10
#define HS_CANCELLED 11 /* Since 1.1. */

typedef struct HsError {
  uint32_t struct_size;
  char message[2044];
  /* Since 1.1. Where in `message` the advice to the user starts, or 0. `hs_hint` writes it. */
  uint32_t hint_offset;
} HsError;

/* ---- Tensors ---- */

#define HS_TYPE_INT 0
#define HS_TYPE_UINT 1
#define HS_TYPE_FLOAT 2
#define HS_TYPE_BOOL 6
#define HS_DEVICE_CPU 1
#define HS_MAX_RANK 8

/* The data of an input or output is aligned to this many bytes. */
#define HS_TENSOR_ALIGNMENT 16
/* What the host allocates, maps or stores is aligned to this many bytes. */
#define HS_ALIGNMENT 64
/* This many bytes after any tensor, mapped weight or packed weight may be read, never written. */
#define HS_PADDING 64

/* DLPack's DLTensor, field for field, so it has no size and never grows. In ABI 1.0 a tensor is in
 * CPU memory, dense and row-major: `strides` is NULL and `byte_offset` is 0. */
typedef struct HsTensor {
  void *data;
  int32_t device_type;
  int32_t device_id;
  int32_t rank;
  uint8_t type_code;
  uint8_t type_bits;
  uint16_t type_lanes;
  const int64_t *shape;
  const int64_t *strides;
  uint64_t byte_offset;
} HsTensor;

/* ---- Options (hotshoe/options.h reads and writes them) ---- */

#define HS_OPTION_BOOL 1
#define HS_OPTION_INT 2
#define HS_OPTION_STRING 3

#define HS_OPTION_KEY_SIZE 64
#define HS_OPTION_TEXT_SIZE 1024
#define HS_OPTIONS_CAPACITY 32

typedef struct HsOption {
  uint32_t struct_size;
  int32_t type;
  int64_t number; /* An int, or a bool as 0 or 1. */
  char key[HS_OPTION_KEY_SIZE];
  char text[HS_OPTION_TEXT_SIZE];
} HsOption; /* Never grows: both sides copy it whole. */

/* A set of options. It holds no pointer, so assignment copies it, and it never grows. */
typedef struct HsOptions {
  uint32_t struct_size;
  uint32_t count;
  uint32_t capacity;
  uint32_t item_stride;
  HsOption items[HS_OPTIONS_CAPACITY];
} HsOptions;

/* The option changes neither blobs nor packed weights, so it stays out of the cache key. */
#define HS_OPTION_RUN_TIME_ONLY 1

/* The host checks every option against its declaration before the backend sees it. */
typedef struct HsOptionSpec {
  uint32_t struct_size;
  int32_t type;
  uint64_t flags;
  int64_t default_number;
  int64_t minimum; /* The range of an int, inclusive. Both 0: any value. */
  int64_t maximum;
  const char *key;
  const char *help; /* One line. */
  const char *default_text;
  const char *const *choices; /* The allowed strings, ending in NULL. NULL: any string. */
} HsOptionSpec;

/* ---- The backend's table ---- */

typedef struct HsSession HsSession;       /* The host's. */
typedef struct HsWeights HsWeights;       /* The host's. */
typedef struct HsExecutable HsExecutable; /* The backend's. */

/* A simulator or a software GPU: it runs when named, and "auto" never picks it. */
#define HS_DEVICE_EMULATED 1
/* It computes float32 tensors in float16, so its results are held to that precision. */
#define HS_DEVICE_FLOAT16 2

/* The host zeroes this and sets its size; `probe` fills in the rest. */
typedef struct HsDevice {
  uint32_t struct_size;
  int32_t rank; /* "auto" prefers a higher one. portable has 0, and XNNPACK 100. */
  uint64_t flags;
  char description[256];
  /* Whatever makes cached blobs or packed weights unfit when it changes, such as a driver version.
   * The host adds the CPU's features and the plugin's own files. */
  char identity[256];
} HsDevice;

typedef struct HsInitArgs {
  uint32_t struct_size;
  uint32_t input_count;
  uint32_t output_count;
  uint32_t weight_count;
  uint64_t blob_size;
  uint64_t scratch_size;    /* Out: the working memory that `execute` needs. Starts at 0. */
  uint64_t retained_size;   /* Out: roughly the memory that the executable keeps to itself. */
  const void *blob;         /* What the plugin lowered. Aligned to 8, valid until `destroy`. */
  const HsTensor *inputs;   /* Types and shapes, valid until `destroy`. Ignore `data`. */
  const HsTensor *outputs;  /* Likewise. No output is empty. */
  const HsTensor *weights;  /* Likewise. The data comes from `weight_store`. */
  const HsOptions *options; /* Every declared option, with the value in force. */
  HsWeights *weight_store;  /* For this call and this thread alone. */
  HsSession *session;       /* Outlives the executable. */
  const void *reserved;     /* Without it, 32-bit targets would count padding in `struct_size`. */
} HsInitArgs;

typedef struct HsExecuteArgs {
  uint32_t struct_size;
  uint32_t input_count;
  uint32_t output_count;
  uint32_t reserved;
  const HsTensor *inputs;  /* Shaped as in `init`; addresses may change. Read only. */
  const HsTensor *outputs; /* Complete when `execute` returns. Only an alias overlaps anything. */
  void *scratch;           /* Aligned and padded. Its contents do not last between calls. */
  HsSession *session;
} HsExecuteArgs;

/* The table, and all that it points to, stays valid and unchanged for the life of the process.
 * It and HsHost start with `struct_size` and `abi` in every major version. */
typedef struct HsBackend {
  uint32_t struct_size;
  HsVersion abi;
  uint32_t option_count;
  uint32_t option_stride;
  const HsOptionSpec *options;
  const char *name; /* One backend in a process has it. */
  void *context;    /* Passed back to each function below. */

  /* Says whether the backend can run here with these options. Any thread, any number of times. */
  HsStatus (*probe)(void *context, const HsOptions *options, HsDevice *device, HsError *error);

  /* The process-wide defaults. The host makes one such call at a time. `get_option` gives
   * HS_NOT_FOUND for a key that was never set, and the host then uses the declared default. */
  HsStatus (*set_option)(void *context, const HsOption *option, HsError *error);
  HsStatus (*get_option)(void *context, const char *key, HsOption *option, HsError *error);

  /* Turns a blob into something that runs. After a failure there is nothing to destroy. */
  HsStatus (*init)(void *context, HsInitArgs *args, HsExecutable **executable, HsError *error);
  /* After a failure the outputs are undefined, and the executable may be called again. */
  HsStatus (*execute)(void *context, HsExecutable *executable, const HsExecuteArgs *args,
                      HsError *error);
  void (*destroy)(void *context, HsExecutable *executable);

  /* Optional: it may be NULL, or beyond `struct_size`. It gives the table of an extension, or NULL
   * if the backend lacks it in that version. */
  const void *(*find_extension)(void *context, const char *name, uint32_t version);

  /* Optional, since 1.1. Gives the index of the input that this output may alias, or -1. The host
   * may then pass one buffer for both, as it does to update a state in place, so `execute` must
   * work both ways. An `execute` that fails should leave an aliased buffer as it was. */
  int32_t (*aliased_input)(void *context, const HsExecutable *executable, uint32_t output);
} HsBackend;

/* ---- The host's table ---- */

#define HS_LOG_DEBUG 10
#define HS_LOG_INFO 20
#define HS_LOG_WARNING 30
#define HS_LOG_ERROR 40

/* Names weights in a backend's own format. The host adds the backend's build, device and options,
 * so equal keys mean equal bytes across shapes, modules and processes. */
typedef struct HsPackKey {
  uint32_t struct_size;
  uint32_t source_count;
  uint64_t recipe_size;
  const uint32_t *sources; /* Indices into HsInitArgs.weights. */
  const void *recipe;      /* Everything else that decides the packed bytes. */
} HsPackKey;

/* `worker` is below the thread budget, and no two tasks of one loop hold the same one at once. */
typedef void (*HsTask)(void *argument, int64_t index, int32_t worker);

/* Valid for the life of the process. Any thread may call it, unless a comment says otherwise. */
typedef struct HsHost HsHost;
struct HsHost {
  uint32_t struct_size;
  HsVersion abi;

  /* Only from inside the entry function, and on its thread. */
  HsStatus (*register_backend)(const HsBackend *backend, HsError *error);
  void (*log)(int32_t level, const char *backend, const char *message);

  /* Aligned and padded memory, or NULL. `deallocate` accepts NULL. */
  void *(*allocate)(uint64_t size);
  void (*deallocate)(void *memory);

  /* How many threads a session may keep busy, the calling one included. It never changes. */
  int32_t (*thread_budget)(const HsSession *session);
  /* Runs `task` for each index below `count` and returns when all are done. Tasks may run one
   * after another, so they must not wait for each other. */
  void (*parallel_for)(HsSession *session, int64_t count, HsTask task, void *argument);
  /* For a library with a scheduler of its own: runs `work` once, as soon as one of the host's
   * threads is free. `work` should return when it runs out of things to do. */
  HsStatus (*lend_thread)(HsSession *session, void (*work)(void *argument), void *argument);

  /* One pointer for each backend and session, at first NULL. Set it once, during `init`; the host
   * calls `release` after it has destroyed the session's executables. */
  void *(*session_state)(const HsSession *session, const HsBackend *backend);
  HsStatus (*set_session_state)(HsSession *session, const HsBackend *backend, void *state,
                                void (*release)(void *state));

  /* The weight store, during `init`. What it returns is read only, and valid until `destroy`.
   * If one of these fails other than as described, return its status and message from `init`. */

  /* A weight as it is, dense and row-major. */
  HsStatus (*map_weight)(HsWeights *store, uint32_t index, const void **data, HsError *error);
  /* The same bytes, copied out to pack them. Call it only after `find_packed` has missed: the
   * host may have to read the model again. */
  HsStatus (*read_weight)(HsWeights *store, uint32_t index, void *destination, HsError *error);
  /* HS_NOT_FOUND if nothing is stored under the key. */
  HsStatus (*find_packed)(HsWeights *store, const HsPackKey *key, const void **data, uint64_t *size,
                          HsError *error);
  /* Copies `data` into the store, and gives the stored copy. */
  HsStatus (*store_packed)(HsWeights *store, const HsPackKey *key, const void *data, uint64_t size,
                           const void **stored, HsError *error);

  const void *(*find_extension)(const char *name, uint32_t version);
};

/* The type of `hotshoe_plugin_entry`, the one symbol that a plugin exports. It checks `host->abi`
 * before it does anything else, then registers its backend. It may be called again, and then
 * registers the same table. The library is opened locally, by its absolute path, and never closed.
 */
typedef HsStatus (*HsPluginEntry)(const HsHost *host, HsError *error);

#ifdef __cplusplus
}
#endif

#endif
