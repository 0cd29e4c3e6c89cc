/* Stands in front of the real Vulkan loader, counts calls, and fails them when it is told to. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

int submits, allocations, frees, recordings;

static PFN_vkQueueSubmit real_submit;
static PFN_vkAllocateMemory real_allocate;
static PFN_vkFreeMemory real_free;
static PFN_vkBeginCommandBuffer real_begin;
static PFN_vkCmdPipelineBarrier real_barrier;

static int is_fault(const char *name) { return getenv("FAULT") && !strcmp(getenv("FAULT"), name); }

static VkResult submit(VkQueue queue, uint32_t count, const VkSubmitInfo *infos, VkFence fence) {
  submits++;
  return is_fault("lost") ? VK_ERROR_DEVICE_LOST : real_submit(queue, count, infos, fence);
}

static VkResult allocate(VkDevice device, const VkMemoryAllocateInfo *info,
                         const VkAllocationCallbacks *allocator, VkDeviceMemory *memory) {
  if (is_fault("memory")) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  allocations++;
  return real_allocate(device, info, allocator, memory);
}

static void free_memory(VkDevice device, VkDeviceMemory memory,
                        const VkAllocationCallbacks *allocator) {
  frees += memory != VK_NULL_HANDLE;
  real_free(device, memory, allocator);
}

static VkResult begin(VkCommandBuffer commands, const VkCommandBufferBeginInfo *info) {
  recordings++;
  return real_begin(commands, info);
}

static void barrier(VkCommandBuffer commands, VkPipelineStageFlags from, VkPipelineStageFlags to,
                    VkDependencyFlags flags, uint32_t count, const VkMemoryBarrier *barriers,
                    uint32_t buffer_count, const VkBufferMemoryBarrier *buffers,
                    uint32_t image_count, const VkImageMemoryBarrier *images) {
  if (is_fault("barriers")) return;
  real_barrier(commands, from, to, flags, count, barriers, buffer_count, buffers, image_count,
               images);
}

#define INTERCEPT(function, ours, real)                                                            \
  if (found && !strcmp(name, #function))                                                           \
  return real = (PFN_##function)found, (PFN_vkVoidFunction)ours

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char *name) {
  PFN_vkGetInstanceProcAddr find;
  *(void **)&find = dlsym(dlopen(getenv("REAL_LOADER"), RTLD_NOW), "vkGetInstanceProcAddr");
  PFN_vkVoidFunction found = find(instance, name);
  INTERCEPT(vkQueueSubmit, submit, real_submit);
  INTERCEPT(vkAllocateMemory, allocate, real_allocate);
  INTERCEPT(vkFreeMemory, free_memory, real_free);
  INTERCEPT(vkBeginCommandBuffer, begin, real_begin);
  INTERCEPT(vkCmdPipelineBarrier, barrier, real_barrier);
  return found;
}
