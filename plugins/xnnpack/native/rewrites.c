/* Chooses which of XNNPACK's graph rewrites run, and keeps them from the cases that they get wrong.
 *
 * Its algebraic rewrites are off. They take x / x for 1 and x * 0 for 0 inside a max or a min, and
 * they flip a transpose that is both operands of a product. The core's passes do the sound part of
 * that work. Four rewrites remain:
 *
 *   zero padding into a convolution      sound
 *   quantized chains into look-up tables needs `keep_rank` and `limit_chain`
 *   dequantize into a batch matmul       cannot be turned off, so `hide_dequantize` avoids it
 *   dynamic quantization into the GEMM   sound
 */
#include "rewrites.h"

enum { LONGEST_CHAIN = 9 };

XnnStatus run_sound_rewrites(XnnSubgraph *subgraph) {
  xnn_subgraph_clean_up(subgraph);
  XnnStatus status = xnn_subgraph_fusion(subgraph);
  if (status != XNN_SUCCESS) return status;
  xnn_subgraph_fuse_unary_quantized_into_lut(subgraph);
  /* Creating a runtime expects no gaps where nodes were fused away. */
  xnn_subgraph_clean_up(subgraph);
  return XNN_SUCCESS;
}

XnnStatus define_like(XnnSubgraph *subgraph, const Value *value, const void *data, uint32_t *id) {
  if (value->type == XNN_FLOAT32) {
    return xnn_define_tensor_value(subgraph, value->type, value->rank, value->shape, data,
                                   XNN_NO_VALUE, 0, id);
  }
  return xnn_define_quantized_tensor_value(subgraph, value->type, value->zero_point, value->scale,
                                           value->rank, value->shape, data, XNN_NO_VALUE, 0, id);
}

/* Passes an operand through a reshape, which no rewrite looks through. It mostly runs in place. */
static XnnStatus reshape_operand(Node *node, size_t index, size_t rank) {
  const Value *operand = node->operands[index];
  Value reshaped = *operand;
  size_t added = rank - operand->rank;
  reshaped.rank = rank;
  for (size_t axis = 0; axis < rank; axis++)
    reshaped.shape[axis] = axis < added ? 1 : operand->shape[axis - added];
  XnnStatus status = define_like(node->subgraph, &reshaped, NULL, &node->inputs[index]);
  if (status != XNN_SUCCESS) return status;
  return xnn_define_static_reshape(node->subgraph, rank, reshaped.shape, operand->id,
                                   node->inputs[index], 0);
}

XnnStatus keep_rank(Node *node) {
  for (size_t index = 0; index < 2; index++) {
    const Value *other = node->operands[1 - index];
    if (other->weight && other->count == 1 && other->rank > node->operands[index]->rank)
      return reshape_operand(node, index, other->rank);
  }
  return XNN_SUCCESS;
}

XnnStatus limit_chain(Node *node, size_t length) {
  for (size_t index = 0; index < node->input_count; index++) {
    const Value *x = node->operands[index], *other = node->operands[node->input_count - 1 - index];
    /* A chain starts at an 8-bit value. Its other operands are scalars, or values that it has read.
     */
    bool is_in_chain = x->chain_length || x->type != XNN_FLOAT32;
    bool can_join = other == x || other->count == 1 || other->feeds_elementwise;
    if (!is_in_chain || !can_join) continue;
    size_t total = x->chain_length + length;
    if (total > LONGEST_CHAIN) {
      XnnStatus status = reshape_operand(node, index, x->rank);
      if (status != XNN_SUCCESS) return status;
      total = length;
    }
    if (node->result->chain_length < total) node->result->chain_length = total;
  }
  for (size_t index = 0; index < node->input_count; index++)
    node->operands[index]->feeds_elementwise = true;
  return XNN_SUCCESS;
}

XnnStatus hide_dequantize(Node *node) {
  return node->second->is_converted ? reshape_operand(node, 1, node->second->rank) : XNN_SUCCESS;
}
