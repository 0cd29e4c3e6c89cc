/* Declares a blob's node, and the rules that check its operands, result and parameters. */
#ifndef HOTSHOE_XNNPACK_RULES_H
#define HOTSHOE_XNNPACK_RULES_H

#include "blob.h"

enum { MAX_INPUTS = 4, MAX_PARAMETERS = 16 };

typedef struct Node {
  XnnSubgraph *subgraph;
  Weights *weights;
  size_t input_count, parameter_count;
  uint32_t inputs[MAX_INPUTS], output;
  Value *operands[MAX_INPUTS], *result;
  const Value *first, *second;
  HsWord parameters[MAX_PARAMETERS];
  size_t sizes[MAX_PARAMETERS]; /* These are the parameters, read as integers. */
  uint64_t pointers_per_pixel;  /* Defining the node sets this size of its indirection buffer. */
} Node;

/* A rule may assume that the node has a valid number of operands. */
typedef bool Rule(const Node *node);
Rule unary_is_valid, binary_is_valid, fully_connected_is_valid, batch_matmul_is_valid,
    convolution_is_valid, deconvolution_is_valid, max_pool_is_valid, average_pool_is_valid,
    softmax_is_valid, reduce_is_valid, reshape_is_valid, transpose_is_valid, slice_is_valid,
    pad_is_valid, concatenate_is_valid;

#endif
