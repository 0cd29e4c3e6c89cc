/* A node of a blob, and whether its operands, its result and its parameters fit its kind. */
#ifndef HOTSHOE_XNNPACK_RULES_H
#define HOTSHOE_XNNPACK_RULES_H

#include "blob.h"

enum { MAX_INPUTS = 4, MAX_PARAMETERS = 16 };

typedef struct Node {
  XnnSubgraph *subgraph;
  Weights *weights;
  size_t input_count, parameter_count;
  uint32_t inputs[MAX_INPUTS], output;
  const Value *operands[MAX_INPUTS], *first, *second, *result;
  HsWord parameters[MAX_PARAMETERS];
  size_t sizes[MAX_PARAMETERS]; /* The same, for those that are integers. */
  uint64_t pointers_per_pixel;  /* Out: the size of the operator's indirection buffer. */
} Node;

/* For a node that has as many operands as its kind takes. */
typedef bool Rule(const Node *node);
Rule unary_holds, binary_holds, fully_connected_holds, batch_matmul_holds, convolution_holds,
    deconvolution_holds, max_pool_holds, average_pool_holds, softmax_holds, reduce_holds,
    reshape_holds, transpose_holds, slice_holds, pad_holds, concatenate_holds;

#endif
