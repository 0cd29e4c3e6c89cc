/* Reads a blob's nodes into an XNNPACK subgraph. */
#include <math.h>
#include <stdlib.h>

#include "rules.h"

/* About what XNNPACK keeps for an operator and its result. */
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

/* Notes what, besides XNNPACK's own key, decides how the node's second input is packed. */
static void set_recipe(const Node *node, int kind, size_t a, size_t b, size_t c) {
  const double recipe[RECIPE_WORDS] = {kind,
                                       (double)a,
                                       (double)b,
                                       (double)c,
                                       node->first->scale,
                                       node->first->zero_point,
                                       node->result->scale};
  if (node->second->weight) memcpy(node->second->weight->recipe, recipe, sizeof recipe);
}

static XnnStatus unary(Node *node) {
  return xnn_define_unary(node->subgraph, (int)INTEGER(0), (float[]){REAL(1), REAL(2)}, ONE(0));
}

static XnnStatus binary(Node *node) {
  const double bounds[] = {REAL(1), REAL(2)};
  return xnn_define_binary(node->subgraph, (int)INTEGER(0),
                           node->parameter_count > 1 ? bounds : NULL, TWO(0));
}

static XnnStatus fully_connected(Node *node) {
  set_recipe(node, 1, INTEGER(0), 0, 0);
  return xnn_define_fully_connected(node->subgraph, REAL(1), REAL(2), THREE(INTEGER(0)));
}

static XnnStatus batch_matmul(Node *node) {
  set_recipe(node, 2, INTEGER(0), 0, 0);
  return xnn_define_batch_matrix_multiply(node->subgraph, TWO(INTEGER(0)));
}

static XnnStatus convolution(Node *node) {
  bool is_padded = INTEGER(4) || INTEGER(5) || INTEGER(6) || INTEGER(7);
  bool is_strided = INTEGER(0) > 1 || INTEGER(1) > 1;
  size_t taps = node->second->shape[1] * node->second->shape[2];
  set_recipe(node, 3, INTEGER(8), is_padded, is_strided);
  node->pointers_per_pixel = taps > 1 || is_padded || is_strided ? taps : 0;
  return xnn_define_convolution_2d(node->subgraph, PADDING, FILTER_WINDOW, STRIDES, DILATIONS,
                                   FILTER_GROUPS, REAL(9), REAL(10), THREE(0));
}

static XnnStatus deconvolution(Node *node) {
  bool is_dilated = INTEGER(2) > 1 || INTEGER(3) > 1;
  set_recipe(node, 4 + is_dilated, INTEGER(8), INTEGER(0), INTEGER(1));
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

/* In the order of `Kind` in subgraph.py. */
static const struct {
  const char *action;
  XnnStatus (*define)(Node *node);
  Rule *holds;
  size_t fewest_inputs, most_inputs;
} kinds[] = {
    {"define a unary operator", unary, unary_holds, 1, 1},
    {"define a binary operator", binary, binary_holds, 2, 2},
    {"define a fully connected layer", fully_connected, fully_connected_holds, 2, 3},
    {"define a batch matmul", batch_matmul, batch_matmul_holds, 2, 2},
    {"define a convolution", convolution, convolution_holds, 2, 3},
    {"define a deconvolution", deconvolution, deconvolution_holds, 2, 3},
    {"define a max pool", max_pool, max_pool_holds, 1, 1},
    {"define an average pool", average_pool, average_pool_holds, 1, 1},
    {"define a softmax", softmax, softmax_holds, 1, 1},
    {"define a reduction", reduce, reduce_holds, 1, 1},
    {"define a reshape", reshape, reshape_holds, 1, 1},
    {"define a transpose", transpose, transpose_holds, 1, 1},
    {"define a slice", slice, slice_holds, 1, 1},
    {"define a pad", pad, pad_holds, 1, 1},
    {"define a concatenation", concatenate, concatenate_holds, 1, MAX_INPUTS},
};

static HsStatus define_node(Reader *reader) {
  size_t kind = take_below(reader, HS_COUNT(kinds));
  Node node = {.subgraph = reader->subgraph, .inputs[2] = XNN_NO_VALUE};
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
      node.input_count > kinds[kind].most_inputs || !kinds[kind].holds(&node))
    return damaged(reader);
  result->has_data = true;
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
