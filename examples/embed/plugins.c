/* Registers the plugins that are linked in. The rest of the program is the same either way. */
#include "example.h"

HsStatus hotshoe_jit_entry(const HsHost *host, HsError *error);
HsStatus hotshoe_xnnpack_entry(const HsHost *host, HsError *error);
HsStatus hotshoe_vulkan_entry(const HsHost *host, HsError *error);

HsStatus register_linked_plugins(HsError *error) {
#ifdef LINKS_JIT
  HS_TRY(hotshoe_register_plugin(hotshoe_jit_entry, error));
#endif
#ifdef LINKS_XNNPACK
  HS_TRY(hotshoe_register_plugin(hotshoe_xnnpack_entry, error));
#endif
#ifdef LINKS_VULKAN
  HS_TRY(hotshoe_register_plugin(hotshoe_vulkan_entry, error));
#endif
  (void)error;
  return HS_OK;
}
