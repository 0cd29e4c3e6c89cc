#include <inttypes.h>

#include "plugin.h"

enum { VISIBLE = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT };

/* Finds a memory type, or gives the number of types if none fits. */
static uint32_t find_type(const Device *device, uint32_t allowed, VkMemoryPropertyFlags wanted) {
  uint32_t type = 0;
  for (; type < device->memory.memoryTypeCount; type++) {
    if (allowed >> type & 1 && (device->memory.memoryTypes[type].propertyFlags & wanted) == wanted)
      break;
  }
  return type;
}

static HsStatus fill(Device *device, uint64_t size, bool is_staging, Buffer *buffer,
                     HsError *error) {
  const Instance *vk = device->vk;
  VkBufferCreateInfo info = {
      .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
      .size = size,
      .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
               (is_staging ? 0 : VK_BUFFER_USAGE_STORAGE_BUFFER_BIT),
  };
  uint64_t largest = device->largest_allocation;
  VkMemoryRequirements needs = {.size = size};
  if (size <= largest) {
    VK_TRY(device, "create a buffer",
           vk->CreateBuffer(device->handle, &info, NULL, &buffer->handle));
    vk->GetBufferMemoryRequirements(device->handle, buffer->handle, &needs);
    /* Reading results back from memory that the CPU does not cache is very slow. */
    uint32_t best = is_staging ? VISIBLE | VK_MEMORY_PROPERTY_HOST_CACHED_BIT
                               : VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    uint32_t type = find_type(device, needs.memoryTypeBits, best);
    if (type == device->memory.memoryTypeCount)
      type = find_type(device, needs.memoryTypeBits, is_staging ? VISIBLE : 0);
    uint64_t heap = device->memory.memoryHeaps[device->memory.memoryTypes[type].heapIndex].size;
    if (heap < largest) largest = heap;
    VkMemoryAllocateInfo allocation = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                       .allocationSize = needs.size,
                                       .memoryTypeIndex = type};
    if (needs.size <= largest) {
      VK_TRY(device, "hold the model's tensors",
             vk->AllocateMemory(device->handle, &allocation, NULL, &buffer->memory));
    }
  }
  if (needs.size > largest) {
    hs_fail(error, HS_OUT_OF_MEMORY,
            "%" PRIu64
            " bytes are needed in one block of memory, and the Vulkan device allows %" PRIu64,
            size, largest);
    return hs_hint(error, HS_OUT_OF_MEMORY, "use a smaller batch");
  }
  VK_TRY(device, "bind a buffer",
         vk->BindBufferMemory(device->handle, buffer->handle, buffer->memory, 0));
  if (is_staging) {
    VK_TRY(device, "map a buffer",
           vk->MapMemory(device->handle, buffer->memory, 0, VK_WHOLE_SIZE, 0,
                         (void **)&buffer->mapped));
  }
  buffer->size = size;
  return HS_OK;
}

HsStatus create_buffer(Device *device, uint64_t size, bool is_staging, Buffer *buffer,
                       HsError *error) {
  *buffer = (Buffer){0};
  HsStatus status = fill(device, size, is_staging, buffer, error);
  if (status != HS_OK) destroy_buffer(device, buffer);
  return status;
}

void destroy_buffer(Device *device, Buffer *buffer) {
  device->vk->DestroyBuffer(device->handle, buffer->handle, NULL);
  device->vk->FreeMemory(device->handle, buffer->memory, NULL);
  *buffer = (Buffer){0};
}
