/* The pool under load, for ThreadSanitizer. Tasks use plain memory, so any missing order between a
 * caller and its workers is a race that it reports. With an argument, the tasks race on purpose. */
#include <assert.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>

#include "../../core/native/runtime/pool.h"

enum { CALLERS = 3, MOST_THREADS = 5, MOST_TASKS = 97, ROUNDS = 300 };

typedef struct Loop {
  int32_t threads;
  int round;
  int by_task[MOST_TASKS];
  int64_t by_worker[MOST_THREADS];
} Loop;

typedef struct Errand {
  int given, result;
  atomic_bool is_done;
} Errand;

static bool races;
static atomic_int helped;

static void nap(long microseconds) { nanosleep(&(struct timespec){0, microseconds * 1000}, NULL); }

static void count(void *argument, int64_t index, int32_t worker) {
  Loop *loop = argument;
  assert(worker >= 0 && worker < loop->threads);
  loop->by_task[index] += loop->round;
  loop->by_worker[races ? 0 : worker]++;
  if (worker) atomic_fetch_add_explicit(&helped, 1, memory_order_relaxed);
  /* Lets workers join in, even on one core. */
  if (index == 0 && loop->round % 8 == 0) nap(200);
}

static void run_loop(int round) {
  Loop loop = {.threads = 1 + round % MOST_THREADS, .round = round};
  int64_t tasks = round % (MOST_TASKS + 1), done = 0;
  hs_pool_parallel_for(loop.threads, tasks, count, &loop);
  for (int i = 0; i < MOST_TASKS; i++) assert(loop.by_task[i] == (i < tasks ? round : 0));
  for (int i = 0; i < MOST_THREADS; i++) done += loop.by_worker[i];
  assert(races || done == tasks);
}

static void run_nested(void *argument, int64_t index, int32_t worker) {
  (void)worker;
  run_loop(*(int *)argument + (int)index);
}

static void run_errand(void *argument) {
  Errand *errand = argument;
  errand->result = errand->given + 1;
  errand->is_done = true;
}

static void *call(void *unused) {
  for (int round = 1; round <= ROUNDS; round++) {
    Errand errand = {.given = round};
    assert(hs_pool_lend(run_errand, &errand) == HS_OK);
    run_loop(round);
    if (round % 16 == 0) hs_pool_parallel_for(3, 4, run_nested, &round);
    while (!errand.is_done) sched_yield();
    assert(errand.result == round + 1);
    /* Long enough for the workers to fall asleep. */
    if (round % 50 == 0) nap(20000);
    hs_pool_allow(1 + round / 60);
  }
  return unused;
}

int main(int argument_count, char **arguments) {
  (void)arguments;
  races = argument_count > 1;
  hs_pool_allow(1);
  pthread_t callers[CALLERS];
  for (int i = 0; i < CALLERS; i++) assert(pthread_create(&callers[i], NULL, call, NULL) == 0);
  for (int i = 0; i < CALLERS; i++) pthread_join(callers[i], NULL);
  assert(helped > 0);
  return 0;
}
