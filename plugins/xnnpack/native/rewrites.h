/* Control over XNNPACK's graph rewrites. rewrites.c lists them. */
#ifndef HOTSHOE_XNNPACK_REWRITES_H
#define HOTSHOE_XNNPACK_REWRITES_H

#include "rules.h"

/* Call it on a whole subgraph, and then create the runtime with XNN_NO_REWRITES. */
XnnStatus run_sound_rewrites(XnnSubgraph *subgraph);

/* Call it before defining a binary node. A look-up table has the shape of its input, so it must not
 * take in a constant of one element that raises the rank. */
XnnStatus keep_rank(Node *node);

/* Call it before defining a unary or binary node, which becomes `length` of XNNPACK's. A look-up
 * table of ten nodes makes XNNPACK call realloc on a stack array, so this ends chains before that.
 */
XnnStatus limit_chain(Node *node, size_t length);

/* Call it before defining a batch matmul. XNNPACK would multiply by the integers behind a
 * dequantized operand and scale afterwards, which overflows early, in kernels that lose a NaN. */
XnnStatus hide_dequantize(Node *node);

/* Defines another value with the type and shape of a float tensor or a quantized activation. */
XnnStatus define_like(XnnSubgraph *subgraph, const Value *value, const void *data, uint32_t *id);

#endif
