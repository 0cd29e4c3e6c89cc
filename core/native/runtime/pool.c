/* Work is posted on a board as a job with seats, and any free worker takes a seat. A caller never
 * waits for a worker that has not come, so when the cores are busy a loop just runs on its caller.
 * Workers spin briefly between jobs, since a model posts one every few microseconds, then sleep.
 *
 * Each seat of a loop starts with a run of neighbouring indices, and a worker goes back to the seat
 * that it had last, so from loop to loop it finds its part of a tensor in its own cache. Whoever
 * runs out takes the far half of what another has left. */
#include "pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

#include "clock.h"
#include "memory.h"

enum { SPIN_NANOSECONDS = 500000, PAUSES_BETWEEN_YIELDS = 256, MOST_SEATS = 255 };

typedef struct Share {
  _Alignas(HS_ALIGNMENT) _Atomic uint64_t indices; /* From the low half up to the high half. */
  bool is_taken;
} Share;

typedef struct Job {
  _Alignas(HS_ALIGNMENT) struct Job *next;
  int32_t seats, seated;
  void *argument;
  void (*lent)(void *); /* Set for a lent thread, whose job is on the heap; else it is a loop. */
  HsTask task;
  int64_t first_index;
  Share *shares; /* The caller's, then one for each seat. */
  atomic_int working;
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

static uint64_t span(uint64_t first, uint64_t end) { return first | end << 32; }

static bool replace(Share *share, uint64_t *seen, uint64_t wanted) {
  return atomic_compare_exchange_weak_explicit(&share->indices, seen, wanted, memory_order_relaxed,
                                               memory_order_relaxed);
}

static bool take_over(const Job *job, int32_t seat) {
  for (int32_t step = 1; step <= job->seats; step++) {
    Share *other = &job->shares[(seat + step) % (job->seats + 1)];
    uint64_t seen = atomic_load_explicit(&other->indices, memory_order_relaxed);
    for (uint64_t first, end; (first = (uint32_t)seen) < (end = seen >> 32);) {
      uint64_t middle = (first + end) / 2;
      if (!replace(other, &seen, span(first, middle))) continue;
      atomic_store_explicit(&job->shares[seat].indices, span(middle, end), memory_order_relaxed);
      return true;
    }
  }
  return false;
}

static void run_loop(const Job *job, int32_t seat) {
  Share *own = &job->shares[seat];
  HsTask task = job->task;
  void *argument = job->argument;
  int64_t first_index = job->first_index;
  do {
    uint64_t seen = atomic_load_explicit(&own->indices, memory_order_relaxed);
    while ((uint32_t)seen < seen >> 32) {
      if (replace(own, &seen, seen + 1)) task(argument, first_index + (uint32_t)seen++, seat);
    }
  } while (take_over(job, seat));
}

static int32_t free_seat(Job *job, int32_t wanted) {
  int32_t seat = wanted <= job->seats ? wanted : 1;
  while (job->shares[seat].is_taken) seat = seat % job->seats + 1;
  job->shares[seat].is_taken = true;
  return seat;
}

static void *work(void *unused) {
  (void)unused;
  for (int32_t seat = 1;;) {
    await_open_seat();
    lock();
    Job *job = pool.board;
    if (job) {
      if (!job->lent) seat = free_seat(job, seat);
      job->working++;
      pool.open_seats--;
      if (++job->seated == job->seats) pool.board = job->next;
    }
    unlock();
    if (!job) continue;
    if (job->lent) {
      job->lent(job->argument);
      hs_deallocate(job);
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

static bool start_thread(void) {
  pthread_t thread;
  bool started = pthread_create(&thread, NULL, work, NULL) == 0;
  if (started) pthread_detach(thread);
  return started;
}

static bool start_worker(void) {
#ifdef _WIN32
  return start_thread();
#else
  /* Signals are the application's business, so workers start with all of them blocked. */
  sigset_t all, previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  bool started = start_thread();
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  return started;
#endif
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

static void share_out(Job *job, uint64_t count) {
  Share shares[MOST_SEATS + 1];
  uint64_t parts = (uint64_t)job->seats + 1;
  for (uint64_t i = 0; i < parts; i++) {
    atomic_init(&shares[i].indices, span(count * i / parts, count * (i + 1) / parts));
    shares[i].is_taken = false;
  }
  job->shares = shares;
  bool posted = post(job);
  run_loop(job, 0);
  if (!posted) return;
  withdraw(job);
  for (unsigned spins = 0; job->working;) relax(&spins);
}

static int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

void hs_pool_parallel_for(int32_t threads, int64_t count, HsTask task, void *argument) {
  int64_t done = 0;
  while (threads > 1 && count - done > 1) {
    int64_t part = smaller(count - done, INT32_MAX);
    int32_t seats = (int32_t)smaller(smaller(part, threads) - 1, MOST_SEATS);
    Job job = {.seats = seats, .argument = argument, .task = task, .first_index = done};
    share_out(&job, (uint64_t)part);
    done += part;
  }
  for (; done < count; done++) task(argument, done, 0);
}

HsStatus hs_pool_lend(void (*lent)(void *), void *argument) {
  Job *job = hs_allocate(sizeof *job);
  if (!job) return HS_OUT_OF_MEMORY;
  *job = (Job){.seats = 1, .argument = argument, .lent = lent};
  if (post(job)) return HS_OK;
  hs_deallocate(job);
  return HS_UNAVAILABLE;
}

#ifdef _WIN32
static void watch_forks(void) {}
#else
/* A forked child has none of the threads, and may have inherited a held lock. */
static void reset_in_child(void) {
  pool.board = NULL;
  pool.workers = pool.demand = 0;
  pool.open_seats = 0;
  pool.sleepers = 0;
  unlock();
  pthread_mutex_init(&sleep_mutex, NULL);
  pthread_cond_init(&wake_up, NULL);
}

static void watch_forks(void) { pthread_atfork(NULL, NULL, reset_in_child); }
#endif

void hs_pool_allow(int32_t workers) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  lock();
  if (pool.allowed < workers) pool.allowed = workers;
  unlock();
}
