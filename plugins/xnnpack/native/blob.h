/* Declares the reader of a blob. hotshoe_xnnpack/subgraph.py describes the format. */
#ifndef HOTSHOE_XNNPACK_BLOB_H
#define HOTSHOE_XNNPACK_BLOB_H

#include "plugin.h"

enum { INTERNAL, INPUT, OUTPUT, MAPPED, DEFERRED, LITERAL };

typedef struct Value {
  uint32_t id;
  int storage, type;
  bool has_data;          /* It is given, or an earlier node computes it. */
  bool is_converted;      /* A quantize or a dequantize computes it. */
  bool feeds_elementwise; /* An earlier unary or binary node reads it. */
  size_t chain_length;    /* At most this many nodes before it could join one look-up table. */
  size_t rank, shape[XNN_MAX_RANK], count;
  size_t block; /* How many elements share a scale, if the type has blocks. */
  float scale;  /* This and the zero point are 0, except in a quantized activation. */
  int32_t zero_point;
  Weight *weight;
} Value;

/* Once `damaged` is set every read gives 0. */
typedef struct Reader {
  const HsWord *next, *end;
  bool damaged;
  XnnSubgraph *subgraph;
  HsInitArgs *args;
  Weights *weights;
  Value *values;
  size_t value_count;
  float *literals;
  HsError *error;
} Reader;

static inline HsWord take(Reader *reader) {
  if (reader->next == reader->end) reader->damaged = true;
  return reader->damaged ? (HsWord){0} : *reader->next++;
}

static inline size_t take_below(Reader *reader, uint64_t limit) {
  uint64_t number = (uint64_t)take(reader).integer;
  if (number >= limit) reader->damaged = true;
  return reader->damaged ? 0 : (size_t)number;
}

static inline HsStatus damaged(const Reader *reader) {
  return hs_fail(reader->error, HS_INVALID_ARGUMENT, "the blob is damaged");
}

/* values.c */
HsStatus define_value(Reader *reader, size_t number);

#endif
