/* A step is one command buffer: copy the inputs in, dispatch, and copy the outputs out.
 * hotshoe_vulkan/program.py writes its blob. */
#include <stdlib.h>

#include "dispatch.h"

typedef struct Blob {
  int64_t arena_size;
  int64_t offsets[]; /* Of the inputs and the outputs in the arena. The dispatches follow. */
} Blob;

struct HsExecutable {
  Session *session;
  const Blob *blob;
  const Dispatch *dispatches;
  uint32_t dispatch_count, weight_count;
  uint64_t staging_size;
  uint64_t generation; /* The generation of the buffers that were recorded, or 0. */
  Kernel *kernels;
  Weight **weights;
  VkDescriptorPool descriptors;
  VkDescriptorSet *sets;
  VkCommandBuffer commands;
};

static bool is_in_arena(const Blob *blob, int64_t offset, int64_t size) {
  return offset >= 0 && offset % OFFSET_ALIGNMENT == 0 && size > 0 &&
         size <= blob->arena_size - offset;
}

static HsStatus read_blob(HsExecutable *step, const HsInitArgs *args, HsError *error) {
  uint32_t tensor_count = args->input_count + args->output_count;
  uint64_t head = sizeof(Blob) + tensor_count * sizeof(int64_t);
  const Blob *blob = step->blob = args->blob;
  bool fits = args->blob_size >= head && (args->blob_size - head) % sizeof(Dispatch) == 0 &&
              blob->arena_size > 0;
  step->dispatches = (const Dispatch *)(blob->offsets + tensor_count);
  step->dispatch_count = fits ? (uint32_t)((args->blob_size - head) / sizeof(Dispatch)) : 0;
  for (uint32_t i = 0; fits && i < tensor_count; i++) {
    int64_t size = hs_byte_count(i < args->input_count ? &args->inputs[i]
                                                       : &args->outputs[i - args->input_count]);
    fits = is_in_arena(blob, blob->offsets[i], size);
    step->staging_size += aligned((uint64_t)size);
  }
  int64_t range = step->session->device->adapter.properties.limits.maxStorageBufferRange;
  for (uint32_t i = 0; fits && i < step->dispatch_count * BINDINGS; i++) {
    Binding binding = step->dispatches[i / BINDINGS].bindings[i % BINDINGS];
    fits = binding.weight < 0
               ? is_in_arena(blob, binding.offset, binding.size) && binding.size <= range
               : binding.weight < args->weight_count &&
                     hs_byte_count(&args->weights[binding.weight]) <= range;
  }
  for (uint32_t i = 0; fits && i < step->dispatch_count; i++)
    fits = stays_in_bounds(&step->dispatches[i], args->weights);
  for (uint32_t i = 0; fits && i < args->weight_count; i++)
    fits = hs_byte_count(&args->weights[i]) > 0;
  return fits ? HS_OK
              : hs_fail(error, HS_INVALID_ARGUMENT,
                        "the blob is damaged, or is for a larger device");
}

static HsStatus allocate_descriptors(HsExecutable *step, HsError *error) {
  Device *device = step->session->device;
  if (!step->dispatch_count) return HS_OK;
  VkDescriptorPoolSize size = {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, step->dispatch_count * BINDINGS};
  VkDescriptorPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                     .maxSets = step->dispatch_count,
                                     .poolSizeCount = 1,
                                     .pPoolSizes = &size};
  VK_TRY(device, "create descriptors",
         device->vk->CreateDescriptorPool(device->handle, &pool, NULL, &step->descriptors));
  VkDescriptorSetAllocateInfo set = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                     .descriptorPool = step->descriptors,
                                     .descriptorSetCount = 1,
                                     .pSetLayouts = &device->set_layout};
  for (uint32_t i = 0; i < step->dispatch_count; i++) {
    VK_TRY(device, "create descriptors",
           device->vk->AllocateDescriptorSets(device->handle, &set, &step->sets[i]));
  }
  return HS_OK;
}

static HsStatus prepare(HsExecutable *step, HsInitArgs *args, HsError *error) {
  Device *device = step->session->device;
  const char *tiling = "";
  HS_TRY(hs_options_get_string(args->options, "tiling", &tiling, error));
  bool is_gpu = device->adapter.properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_CPU;
  bool shared_tiles = strcmp(tiling, "auto") == 0 ? is_gpu : strcmp(tiling, "shared") == 0;

  HS_TRY(read_blob(step, args, error));
  step->kernels = calloc((size_t)step->dispatch_count + 1, sizeof *step->kernels);
  step->sets = calloc((size_t)step->dispatch_count + 1, sizeof *step->sets);
  step->weights = calloc((size_t)args->weight_count + 1, sizeof *step->weights);
  if (!step->kernels || !step->sets || !step->weights) return no_memory(error);
  HS_TRY(acquire_weights(step->session, args, step->weights, error));
  step->weight_count = args->weight_count;
  for (uint32_t i = 0; i < step->dispatch_count; i++) {
    const Dispatch *dispatch = &step->dispatches[i];
    HS_TRY(find_kernel(device, (uint32_t)dispatch->kernel, shared_tiles, dispatch->specializations,
                       &step->kernels[i], error));
  }
  HS_TRY(allocate_descriptors(step, error));
  args->retained_size = (uint64_t)step->dispatch_count * 2048;
  return check_validation(error);
}

HsStatus init_step(void *context, HsInitArgs *args, HsExecutable **executable, HsError *error) {
  Session *session = NULL;
  HS_TRY(open_session(args, &session, error));
  HsExecutable *step = calloc(1, sizeof *step);
  if (!step) return no_memory(error);
  step->session = session;
  HsStatus status = prepare(step, args, error);
  if (status == HS_OK) {
    *executable = step;
  } else {
    destroy_step(context, step);
  }
  return status;
}

void destroy_step(void *context, HsExecutable *step) {
  (void)context;
  Device *device = step->session->device;
  device->vk->FreeCommandBuffers(device->handle, step->session->commands, 1, &step->commands);
  device->vk->DestroyDescriptorPool(device->handle, step->descriptors, NULL);
  release_weights(device, step->weights, step->weight_count);
  free(step->weights);
  free(step->sets);
  free(step->kernels);
  free(step);
}

static uint64_t divide_up(uint64_t a, uint64_t b) { return (a + b - 1) / b; }

static void record_dispatch(const HsExecutable *step, uint32_t index) {
  const Device *device = step->session->device;
  const Dispatch *dispatch = &step->dispatches[index];
  const Kernel *kernel = &step->kernels[index];
  VkDescriptorBufferInfo ranges[BINDINGS];
  for (int i = 0; i < BINDINGS; i++) {
    Binding binding = dispatch->bindings[i];
    ranges[i] = binding.weight >= 0
                    ? weight_range(step->weights[binding.weight])
                    : (VkDescriptorBufferInfo){step->session->arena.handle,
                                               (uint64_t)binding.offset, (uint64_t)binding.size};
  }
  VkWriteDescriptorSet write = {.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                .dstSet = step->sets[index],
                                .descriptorCount = BINDINGS,
                                .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                                .pBufferInfo = ranges};
  device->vk->UpdateDescriptorSets(device->handle, 1, &write, 0, NULL);

  if (dispatch->needs_barrier) record_barrier(step->session, step->commands, false);
  device->vk->CmdBindPipeline(step->commands, VK_PIPELINE_BIND_POINT_COMPUTE, kernel->pipeline);
  device->vk->CmdBindDescriptorSets(step->commands, VK_PIPELINE_BIND_POINT_COMPUTE, device->layout,
                                    0, 1, &step->sets[index], 0, NULL);
  device->vk->CmdPushConstants(step->commands, device->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                               sizeof dispatch->pushed, dispatch->pushed);
  uint64_t groups = divide_up((uint64_t)dispatch->extents[0], kernel->tile[0]) *
                    divide_up((uint64_t)dispatch->extents[1], kernel->tile[1]) *
                    (uint64_t)dispatch->extents[2];
  uint64_t lines = groups > MOST_GROUPS ? divide_up(groups, MOST_GROUPS) : 1;
  device->vk->CmdDispatch(step->commands, (uint32_t)divide_up(groups, lines), (uint32_t)lines, 1);
}

/* The staging buffer holds the inputs and then the outputs. */
static void record_copies(const HsExecutable *step, const HsExecuteArgs *args, bool inward) {
  const Session *session = step->session;
  uint64_t staged = 0;
  for (uint32_t i = 0; i < args->input_count + args->output_count; i++) {
    bool is_input = i < args->input_count;
    uint64_t size = (uint64_t)hs_byte_count(is_input ? &args->inputs[i]
                                                     : &args->outputs[i - args->input_count]);
    uint64_t offset = (uint64_t)step->blob->offsets[i];
    if (is_input && inward) {
      session->device->vk->CmdCopyBuffer(step->commands, session->staging.handle,
                                         session->arena.handle, 1,
                                         &(VkBufferCopy){staged, offset, size});
    } else if (!is_input && !inward) {
      session->device->vk->CmdCopyBuffer(step->commands, session->arena.handle,
                                         session->staging.handle, 1,
                                         &(VkBufferCopy){offset, staged, size});
    }
    staged += aligned(size);
  }
}

static HsStatus record(HsExecutable *step, const HsExecuteArgs *args, HsError *error) {
  Session *session = step->session;
  HS_TRY(begin_commands(session, &step->commands, error));
  record_copies(step, args, true);
  record_barrier(session, step->commands, false);
  for (uint32_t i = 0; i < step->dispatch_count; i++) record_dispatch(step, i);
  record_barrier(session, step->commands, false);
  record_copies(step, args, false);
  record_barrier(session, step->commands, true);
  VK_TRY(session->device, "record commands", session->device->vk->EndCommandBuffer(step->commands));
  step->generation = session->generation;
  return HS_OK;
}

HsStatus execute_step(void *context, HsExecutable *step, const HsExecuteArgs *args,
                      HsError *error) {
  (void)context;
  Session *session = step->session;
  HS_TRY(reserve(session, (uint64_t)step->blob->arena_size, step->staging_size, error));
  if (step->generation != session->generation) HS_TRY(record(step, args, error));
  char *staged = session->staging.mapped;
  for (uint32_t i = 0; i < args->input_count; i++) {
    size_t size = (size_t)hs_byte_count(&args->inputs[i]);
    memcpy(staged, args->inputs[i].data, size);
    staged += aligned(size);
  }
  HS_TRY(submit_and_wait(session, step->commands, error));
  for (uint32_t i = 0; i < args->output_count; i++) {
    size_t size = (size_t)hs_byte_count(&args->outputs[i]);
    memcpy(args->outputs[i].data, staged, size);
    staged += aligned(size);
  }
  return check_validation(error);
}
