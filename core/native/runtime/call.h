/* What call.c and regions.c share. */
#ifndef HOTSHOE_RUNTIME_CALL_H
#define HOTSHOE_RUNTIME_CALL_H

#include "plan_cache.h"
#include "session.h"
#include "values.h"

/* Finds, resizes or asks for a region's plan. It stays valid until the next call of this. */
HsStatus hs_get_plan(HsSession *session, const HsCall *call, uint64_t region,
                     const HsTensor *inputs, uint32_t count, Plan **plan);
/* Runs a plan whose `buffers` are bound. */
HsStatus hs_run_plan(HsSession *session, Plan *plan, const HsTensor *inputs);

/* Runs `*plan` on `values` and follows the exits, up to a plan that has none. It gives that plan,
 * which it does not run, and leaves its inputs in `values`. */
HsStatus hs_follow_exits(HsSession *session, const HsCall *call, Plan **plan, Values *values);

#endif
