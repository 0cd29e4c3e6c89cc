/* The process's one set of worker threads, shared by all sessions and backends. */
#ifndef HOTSHOE_RUNTIME_POOL_H
#define HOTSHOE_RUNTIME_POOL_H

#include "hotshoe/backend.h"

/* Lets the pool grow to this many workers. They start when there is work for them. */
void hs_pool_allow(int32_t workers);
void hs_pool_parallel_for(int32_t threads, int64_t count, HsTask task, void *argument);
HsStatus hs_pool_lend(void (*work)(void *), void *argument);

#endif
