/* Work is posted on a board as a job with seats, and any free worker takes a seat. A caller never
 * waits for a worker that has not come, so when the cores are busy a loop just runs on its caller.
 * Workers spin briefly between jobs, since a model posts one every few microseconds, then sleep. */
#include "pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

#include "clock.h"

enum { SPIN_NANOSECONDS = 500000, PAUSES_BETWEEN_YIELDS = 256 };

typedef struct Job {
  struct Job *next;
  int32_t seats, seated;
  void *argument;
  void (*lent)(void *); /* Set for a lent thread, whose job is on the heap; else it is a loop. */
  HsTask task;
  int64_t count;
  atomic_int working;
  _Alignas(HS_ALIGNMENT) _Atomic int64_t next_index;
} Job;

static struct {
  atomic_bool locked; /* Guards the four fields that follow. */
  Job *board;
  int32_t workers, allowed;
  int32_t demand; /* Seats that are open or taken. */
  atomic_int open_seats, sleepers;
} pool;

static pthread_mutex_t sleep_mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t wake_up = PTHREAD_COND_INITIALIZER;

/* Returns true when it has yielded, which keeps a spinner from starving the thread it awaits. */
static bool relax(unsigned *spins) {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
  if (++*spins % PAUSES_BETWEEN_YIELDS) return false;
  sched_yield();
  return true;
}

static void lock(void) {
  unsigned spins = 0;
  while (atomic_exchange_explicit(&pool.locked, true, memory_order_acquire)) relax(&spins);
}

static void unlock(void) { atomic_store_explicit(&pool.locked, false, memory_order_release); }

static void await_open_seat(void) {
  int64_t deadline = hs_nanoseconds() + SPIN_NANOSECONDS;
  unsigned spins = 0;
  while (!atomic_load_explicit(&pool.open_seats, memory_order_relaxed)) {
    if (!relax(&spins) || hs_nanoseconds() < deadline) continue;
    pthread_mutex_lock(&sleep_mutex);
    pool.sleepers++;
    if (!pool.open_seats) pthread_cond_wait(&wake_up, &sleep_mutex);
    pool.sleepers--;
    pthread_mutex_unlock(&sleep_mutex);
    /* Woken too late for that job, a worker stays up for the next. */
    deadline = hs_nanoseconds() + SPIN_NANOSECONDS;
  }
}

static void run_loop(Job *job, int32_t worker) {
  int64_t index;
  while ((index = atomic_fetch_add_explicit(&job->next_index, 1, memory_order_relaxed)) <
         job->count) {
    job->task(job->argument, index, worker);
  }
}

static void *work(void *unused) {
  (void)unused;
  for (;;) {
    await_open_seat();
    lock();
    Job *job = pool.board;
    int32_t seat = 0;
    if (job) {
      seat = ++job->seated;
      job->working++;
      pool.open_seats--;
      if (seat == job->seats) pool.board = job->next;
    }
    unlock();
    if (!job) continue;
    if (job->lent) {
      job->lent(job->argument);
      free(job);
      lock();
      pool.demand--;
      unlock();
    } else {
      run_loop(job, seat);
      job->working--;
    }
  }
  return NULL;
}

static bool start_worker(void) {
  /* Signals are the application's business, so workers start with all of them blocked. */
  sigset_t all, previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  pthread_t thread;
  bool started = pthread_create(&thread, NULL, work, NULL) == 0;
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  if (started) pthread_detach(thread);
  return started;
}

/* Returns false, having posted nothing, if there is no worker and none can be started. */
static bool post(Job *job) {
  int32_t seats = job->seats;
  lock();
  while (pool.workers < pool.demand + seats && pool.workers < pool.allowed && start_worker()) {
    pool.workers++;
  }
  bool staffed = pool.workers > 0;
  if (staffed) {
    Job **end = &pool.board;
    while (*end) end = &(*end)->next;
    *end = job;
    pool.demand += seats;
    pool.open_seats += seats;
  }
  unlock();
  if (pool.sleepers) {
    pthread_mutex_lock(&sleep_mutex);
    for (int32_t seat = 0; seat < seats; seat++) pthread_cond_signal(&wake_up);
    pthread_mutex_unlock(&sleep_mutex);
  }
  return staffed;
}

static void withdraw(Job *job) {
  lock();
  if (job->seated < job->seats) {
    Job **place = &pool.board;
    while (*place != job) place = &(*place)->next;
    *place = job->next;
    pool.open_seats -= job->seats - job->seated;
  }
  pool.demand -= job->seats;
  unlock();
}

void hs_pool_parallel_for(int32_t threads, int64_t count, HsTask task, void *argument) {
  int32_t seats = (count < threads ? (int32_t)count : threads) - 1;
  Job job = {.seats = seats, .argument = argument, .task = task, .count = count};
  bool posted = seats > 0 && post(&job);
  run_loop(&job, 0);
  if (!posted) return;
  withdraw(&job);
  for (unsigned spins = 0; job.working;) relax(&spins);
}

HsStatus hs_pool_lend(void (*lent)(void *), void *argument) {
  Job *job = aligned_alloc(_Alignof(Job), sizeof *job);
  if (!job) return HS_OUT_OF_MEMORY;
  *job = (Job){.seats = 1, .argument = argument, .lent = lent};
  if (post(job)) return HS_OK;
  free(job);
  return HS_UNAVAILABLE;
}

/* A forked child has none of the threads, and may have inherited a held lock. */
static void reset_in_child(void) {
  pool.board = NULL;
  pool.workers = pool.demand = pool.open_seats = pool.sleepers = 0;
  unlock();
  pthread_mutex_init(&sleep_mutex, NULL);
  pthread_cond_init(&wake_up, NULL);
}

static void watch_forks(void) { pthread_atfork(NULL, NULL, reset_in_child); }

void hs_pool_allow(int32_t workers) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  lock();
  if (pool.allowed < workers) pool.allowed = workers;
  unlock();
}
