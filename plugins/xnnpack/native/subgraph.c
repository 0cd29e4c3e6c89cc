/* Reads a blob's nodes into an XNNPACK subgraph. */
#include <math.h>
#include <stdlib.h>

#include "rewrites.h"

/* XNNPACK keeps about this many bytes for an operator and its result. */
enum { BYTES_PER_NODE = 2560 };

#define INTEGER(index) ((uint32_t)node->sizes[index])
#define REAL(index) ((float)node->parameters[index].real)
#define ONE(flags) node->inputs[0], node->output, (flags)
#define TWO(flags) node->inputs[0], node->inputs[1], node->output, (flags)
#define THREE(flags) node->inputs[0], node->inputs[1], node->inputs[2], node->output, (flags)

/* A window's parameters start with the strides, the dilations and the pads, in Hotshoe's order. */
#define STRIDES INTEGER(0), INTEGER(1)
#define DILATIONS INTEGER(2), INTEGER(3)
#define PADDING INTEGER(4), INTEGER(7), INTEGER(6), INTEGER(5)
#define FILTER_WINDOW (uint32_t)node->second->shape[1], (uint32_t)node->second->shape[2]
#define FILTER_GROUPS INTEGER(8), node->second->shape[3], node->second->shape[0] / INTEGER(8)

#define XNN_TRY(call)                                                                              \
  do {                                                                                             \
    XnnStatus status_ = (call);                                                                    \
    if (status_ != XNN_SUCCESS) return status_;                                                    \
  } while (0)

enum { MOST_SETTINGS = 11 };

/* Names the packed form of the node's second input. XNNPACK's own key is an XOR of a few sizes, so
 * the recipe has everything that goes into packing: the operator, its `settings`, the types, the
 * quantization and the kernel's shape. The bias and the scales are further sources of the key. */
static XnnStatus set_recipe(Node *node, int kind, const size_t *settings, size_t count) {
  const Value *x = node->first, *kernel = node->second;
  Weight *weight = kernel->weight;
  if (!weight) return XNN_SUCCESS;
  const double common[] = {kind,
                           x->type,
                           x->scale,
                           x->zero_point,
                           kernel->type,
                           (double)kernel->block,
                           node->result->scale};
  _Static_assert(HS_COUNT(common) + XNN_MAX_RANK + MOST_SETTINGS == RECIPE_WORDS, "a whole recipe");
  /* Only a damaged blob gives one entry to two operators, or maps quantized kernels. */
  if (weight->is_packed || (!weight->is_deferred && kernel->type != XNN_FLOAT32))
    return XNN_INVALID_PARAMETER;
  double *word = (double *)memcpy(weight->recipe, common, sizeof common) + HS_COUNT(common);
  for (size_t axis = 0; axis < kernel->rank; axis++) word[axis] = (double)kernel->shape[axis];
  for (size_t i = 0; i < count; i++) word[XNN_MAX_RANK + i] = (double)settings[i];
  if (!mark_packed(node->weights, weight)) return XNN_OUT_OF_MEMORY;
  return weight->copy ? define_like(node->subgraph, kernel, weight->copy, &node->inputs[1])
                      : XNN_SUCCESS;
}

/* A scalar operand needs padding, as XNNPACK's kernels may read past it. */
typedef float Scalar[HS_ALIGNMENT / sizeof(float)];

static XnnStatus with_scalar(Node *node, int op, const Scalar number, uint32_t output) {
  uint32_t id;
  XNN_TRY(define_like(node->subgraph, &(Value){.type = XNN_FLOAT32}, number, &id));
  return xnn_define_binary(node->subgraph, op, NULL, node->inputs[0], id, output, 0);
}

static XnnStatus unary(Node *node) {
  static const Scalar minus_one = {-1};
  int op = (int)INTEGER(0);
  bool quantizes = node->result->type == XNN_INT8 || node->result->type == XNN_UINT8;
  XNN_TRY(limit_chain(node, 1 + (size_t)quantizes));
  /* XNNPACK's negation subtracts from 0, which gives 0 where -0 is right. */
  if (op == XNN_NEGATE) return with_scalar(node, XNN_MULTIPLY, minus_one, node->output);
#ifdef __x86_64__
  /* Its x86 kernels quantize NaN to the highest integer. Their max gives -inf for it instead. */
  if (quantizes) {
    static const Scalar lowest = {-INFINITY};
    uint32_t without_nan;
    XNN_TRY(define_like(node->subgraph, node->first, NULL, &without_nan));
    XNN_TRY(with_scalar(node, XNN_MAXIMUM, lowest, without_nan));
    node->inputs[0] = without_nan;
  }
#endif
  /* The flag picks the CPU's exact square root. The default estimate fails for extreme values. */
  bool is_root = op == XNN_SQUARE_ROOT || op == XNN_RECIPROCAL_ROOT;
  return xnn_define_unary(node->subgraph, op, (float[]){REAL(1), REAL(2)},
                          ONE(is_root ? XNN_CONSISTENT_ARITHMETIC : 0));
}

static XnnStatus binary(Node *node) {
  const double bounds[] = {REAL(1), REAL(2)};
  /* XNNPACK applies bounds in a second node. */
  XNN_TRY(limit_chain(node, node->parameter_count > 1 ? 2 : 1));
  XNN_TRY(keep_rank(node));
  return xnn_define_binary(node->subgraph, (int)INTEGER(0),
                           node->parameter_count > 1 ? bounds : NULL, TWO(0));
}

static XnnStatus fully_connected(Node *node) {
  XNN_TRY(set_recipe(node, 1, node->sizes, 1));
  return xnn_define_fully_connected(node->subgraph, REAL(1), REAL(2), THREE(INTEGER(0)));
}

static XnnStatus batch_matmul(Node *node) {
  XNN_TRY(set_recipe(node, 2, node->sizes, 1));
  XNN_TRY(hide_dequantize(node));
  return xnn_define_batch_matrix_multiply(node->subgraph, TWO(INTEGER(0)));
}

static XnnStatus convolution(Node *node) {
  bool is_padded = INTEGER(4) || INTEGER(5) || INTEGER(6) || INTEGER(7);
  bool is_strided = INTEGER(0) > 1 || INTEGER(1) > 1;
  size_t taps = node->second->shape[1] * node->second->shape[2];
  /* The amounts are left out, as they may vary with the input's size and do not change packing. */
  XNN_TRY(set_recipe(node, 3, (size_t[]){INTEGER(8), is_padded, is_strided}, 3));
  node->pointers_per_pixel = taps > 1 || is_padded || is_strided ? taps : 0;
  return xnn_define_convolution_2d(node->subgraph, PADDING, FILTER_WINDOW, STRIDES, DILATIONS,
                                   FILTER_GROUPS, REAL(9), REAL(10), THREE(0));
}

static XnnStatus deconvolution(Node *node) {
  XNN_TRY(set_recipe(node, 4, node->sizes, MOST_SETTINGS));
  node->pointers_per_pixel = node->second->shape[1] * node->second->shape[2];
  return xnn_define_deconvolution_2d(node->subgraph, PADDING, INTEGER(9), INTEGER(10),
                                     FILTER_WINDOW, STRIDES, DILATIONS, FILTER_GROUPS, -INFINITY,
                                     INFINITY, THREE(0));
}

static XnnStatus max_pool(Node *node) {
  node->pointers_per_pixel = node->sizes[8] * node->sizes[9];
  return xnn_define_max_pooling_2d(node->subgraph, PADDING, INTEGER(8), INTEGER(9), STRIDES,
                                   DILATIONS, -INFINITY, INFINITY, ONE(0));
}

static XnnStatus average_pool(Node *node) {
  node->pointers_per_pixel = node->sizes[8] * node->sizes[9];
  return xnn_define_average_pooling_2d(node->subgraph, PADDING, INTEGER(8), INTEGER(9), STRIDES,
                                       -INFINITY, INFINITY, ONE(0));
}

static XnnStatus softmax(Node *node) { return xnn_define_softmax(node->subgraph, ONE(0)); }

static XnnStatus reduce(Node *node) {
  return xnn_define_static_reduce(node->subgraph, (int)INTEGER(0), node->sizes[1], node->sizes + 2,
                                  ONE(XNN_KEEP_DIMS));
}

static XnnStatus reshape(Node *node) {
  return xnn_define_static_reshape(node->subgraph, node->result->rank, node->result->shape, ONE(0));
}

static XnnStatus transpose(Node *node) {
  return xnn_define_static_transpose(node->subgraph, node->result->rank, node->sizes, ONE(0));
}

static XnnStatus slice(Node *node) {
  return xnn_define_static_slice(node->subgraph, node->result->rank, node->sizes,
                                 node->result->shape, ONE(0));
}

static XnnStatus pad(Node *node) {
  size_t rank = node->result->rank;
  return xnn_define_static_constant_pad_v2(node->subgraph, rank, node->sizes + 1,
                                           node->sizes + 1 + rank, REAL(0), ONE(0));
}

static XnnStatus concatenate(Node *node) {
  return xnn_define_concatenate(node->subgraph, (int32_t)INTEGER(0), node->input_count,
                                node->inputs, node->output, 0);
}

/* The rows are in the order of `Kind` in subgraph.py. */
static const struct {
  const char *action;
  XnnStatus (*define)(Node *node);
  Rule *is_valid;
  size_t fewest_inputs, most_inputs;
} kinds[] = {
    {"define a unary operator", unary, unary_is_valid, 1, 1},
    {"define a binary operator", binary, binary_is_valid, 2, 2},
    {"define a fully connected layer", fully_connected, fully_connected_is_valid, 2, 3},
    {"define a batch matmul", batch_matmul, batch_matmul_is_valid, 2, 2},
    {"define a convolution", convolution, convolution_is_valid, 2, 3},
    {"define a deconvolution", deconvolution, deconvolution_is_valid, 2, 3},
    {"define a max pool", max_pool, max_pool_is_valid, 1, 1},
    {"define an average pool", average_pool, average_pool_is_valid, 1, 1},
    {"define a softmax", softmax, softmax_is_valid, 1, 1},
    {"define a reduction", reduce, reduce_is_valid, 1, 1},
    {"define a reshape", reshape, reshape_is_valid, 1, 1},
    {"define a transpose", transpose, transpose_is_valid, 1, 1},
    {"define a slice", slice, slice_is_valid, 1, 1},
    {"define a pad", pad, pad_is_valid, 1, 1},
    {"define a concatenation", concatenate, concatenate_is_valid, 1, MAX_INPUTS},
};

static HsStatus define_node(Reader *reader) {
  size_t kind = take_below(reader, HS_COUNT(kinds));
  Node node = {.subgraph = reader->subgraph, .weights = reader->weights, .inputs[2] = XNN_NO_VALUE};
  Value *result = &reader->values[take_below(reader, reader->value_count)];
  node.result = result;
  node.output = node.result->id;
  node.input_count = take_below(reader, MAX_INPUTS + 1);
  for (size_t i = 0; i < node.input_count; i++) {
    const Value *input = node.operands[i] =
        &reader->values[take_below(reader, reader->value_count)];
    if (!input->has_data) reader->damaged = true;
    node.inputs[i] = input->id;
    if (i == 0) node.first = input;
    if (i == 1) node.second = input;
    if (i == 2 && input->weight && node.second->weight)
      add_source(node.second->weight, (uint32_t)(input->weight - reader->weights->each));
  }
  node.parameter_count = take_below(reader, MAX_PARAMETERS + 1);
  for (size_t i = 0; i < node.parameter_count; i++) {
    node.parameters[i] = take(reader);
    node.sizes[i] = (size_t)node.parameters[i].integer;
  }
  if (reader->damaged || result->has_data || node.input_count < kinds[kind].fewest_inputs ||
      node.input_count > kinds[kind].most_inputs || !kinds[kind].is_valid(&node))
    return damaged(reader);
  result->has_data = true;
  result->is_converted = kinds[kind].define == unary && node.sizes[0] == XNN_CONVERT;
  HS_TRY(checked(kinds[kind].define(&node), kinds[kind].action, reader->error));
  uint64_t pointers = node.pointers_per_pixel * node.result->shape[1] * node.result->shape[2];
  reader->args->retained_size += BYTES_PER_NODE + pointers * sizeof(void *);
  return HS_OK;
}

/* Whether every value gets its data, and each input and output of the step is just one value. */
static bool is_complete(const Reader *reader) {
  size_t externals = 0;
  for (const Value *value = reader->values; value < reader->values + reader->value_count; value++) {
    if (!value->has_data) return false;
    if (value->storage != INPUT && value->storage != OUTPUT) continue;
    externals++;
    for (const Value *other = reader->values; other < value; other++) {
      if (other->id == value->id) return false;
    }
  }
  return externals == (size_t)reader->args->input_count + reader->args->output_count;
}

HsStatus define_subgraph(XnnSubgraph *subgraph, HsInitArgs *args, Weights *weights,
                         float **literals, HsError *error) {
  const HsWord *words = args->blob;
  uint64_t word_count = args->blob_size / sizeof(HsWord);
  Reader reader = {words,        words + word_count, .subgraph = subgraph,
                   .args = args, .weights = weights, .error = error};
  reader.value_count = take_below(&reader, word_count);
  reader.values = calloc(reader.value_count + 1, sizeof(Value));
  reader.literals = *literals = host->allocate(reader.value_count * sizeof(float));
  HsStatus status =
      reader.values && reader.literals ? HS_OK : hs_fail(error, HS_OUT_OF_MEMORY, "out of memory");
  for (size_t i = 0; status == HS_OK && i < reader.value_count; i++)
    status = define_value(&reader, i);
  while (status == HS_OK && reader.next != reader.end) status = define_node(&reader);
  if (status == HS_OK && !is_complete(&reader)) status = damaged(&reader);
  free(reader.values);
  return status;
}
