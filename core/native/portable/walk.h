/* Visits the elements of a few strided operands together, a row at a time, on all threads. */
#ifndef HOTSHOE_PORTABLE_WALK_H
#define HOTSHOE_PORTABLE_WALK_H

#include "kernel.h"

enum { MAX_OPERANDS = 4 };

typedef struct Walk {
  int rank, operand_count;
  int64_t shape[HS_MAX_RANK];
  char *data[MAX_OPERANDS];
  int64_t strides[MAX_OPERANDS][HS_MAX_RANK]; /* In bytes. */
  Row row;
  const HsWord *attributes;
} Walk;

/* Starts a walk over the shape of `tensor`, with no operands yet. */
Walk walk_over(const HsTensor *tensor);
/* Adds a dense tensor. An axis that it lacks, or has with size 1, is broadcast. */
void walk_add(Walk *walk, const HsTensor *tensor);
void walk_run(const Call *call, Walk *walk, Row row);
/* Runs `row` over the call's output and all its inputs. */
HsStatus walk_operands(const Call *call, Row row);

/* Gives the row function that copies its one input, for elements of this tensor's size. */
Row copy_row(const HsTensor *tensor);

#endif
