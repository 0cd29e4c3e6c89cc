/* Splits work into tasks. The host gives each thread a run of neighbouring tasks, so a thread
 * stays on its part of a tensor from one layer to the next. */
#include "step.h"

/* Less than this is not worth a task, or a second thread. */
enum { TASK_FLOATS = 8192, TASK_FLOPS = 1 << 17, TASKS_PER_THREAD = 8 };

int64_t task_count(const Setup *setup, int64_t rows, int64_t cost) {
  int64_t threads = setup->threads;
  int64_t count = min64(rows / divide_up(TASK_FLOATS, cost), threads * TASKS_PER_THREAD);
  return threads == 1 ? 1 : count > threads ? count / threads * threads : max64(count, 1);
}

int64_t block_count(const Setup *setup, int64_t rows, int64_t max_rows, int64_t panels,
                    int64_t row_flops) {
  int64_t fewest = divide_up(rows, max_rows), best = fewest, threads = setup->threads;
  int64_t min_rows = max64(setup->kernels->tile_rows, TASK_FLOPS / row_flops);
  double best_cost = 0;
  for (int64_t blocks = fewest; blocks < fewest + 2 * threads; blocks++) {
    if (blocks > fewest && rows / blocks < min_rows) break;
    /* Each task reads its panel again, which costs about as much as two more rows. */
    double cost = (double)divide_up(blocks * panels, threads) * ((double)rows / (double)blocks + 2);
    if (blocks == fewest || cost < best_cost) best = blocks, best_cost = cost;
  }
  return best;
}
