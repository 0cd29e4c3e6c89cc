#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <hotshoe/plugin.h> /* For its helpers: HS_TRY, options, and the size of a tensor. */
#include <hotshoe/runtime.h>

/* plugins.c */
HsStatus register_linked_plugins(HsError *error);

/* tensors.c */
void print_tensor(const char *name, const HsTensor *tensor);
/* Fills in the inputs, from a file that holds them one after another. Its size picks the case. */
HsStatus read_inputs(const char *path, const HsMethod *method, HsTensor *inputs, HsError *error);
HsStatus allocate_like(const HsTensor *stated, uint32_t count, HsTensor *tensors, HsError *error);
HsStatus write_tensors(const char *path, const HsTensor *tensors, uint32_t count, HsError *error);

#endif
