/* What the C tests share. */
#ifndef TEST_H
#define TEST_H

#define _GNU_SOURCE
#include <plait.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MS UINT64_C(1000000)
#define PATIENCE (60000 * MS)
/* It is announced, and so stays pending until it is received. */
#define LARGE ((size_t)1 << 20)
#define ALL_RIGHTS (PLAIT_READ | PLAIT_WRITE | PLAIT_ATOMIC)

#define CHECK(condition) check(condition, #condition, __FILE__, __LINE__)
#define EXPECT(status, call) expect(status, call, #call, __FILE__, __LINE__)
#define OK(call) expect(PLAIT_OK, call, #call, __FILE__, __LINE__)
/* For a call that was given `&done` or `&error`: its message must have `text` in it. */
#define FAILS(status, text, call) fails(status, text, call, #call, __FILE__, __LINE__)

#define OPTIONS(...) (&(plait_options){.size = sizeof(plait_options), __VA_ARGS__})
#define REGION_OPTIONS(...) \
    (&(plait_region_options){.size = sizeof(plait_region_options), __VA_ARGS__})
#define WORKER_OPTIONS(...) \
    (&(plait_worker_options){.size = sizeof(plait_worker_options), __VA_ARGS__})
#define LISTEN_OPTIONS(...) \
    (&(plait_listen_options){.size = sizeof(plait_listen_options), __VA_ARGS__})
#define LATER OPTIONS(.token = 0)
#define COLLECTIVE(...) \
    (&(plait_collective){.size = sizeof(plait_collective), .kind = __VA_ARGS__})

/* Two connected workers. `b` has a progress thread, so one thread can block on `a`. */
struct pair {
    plait_context *context;
    plait_worker *a, *b;
    plait_connection *to_b, *to_a;
    plait_listener *listener;
};

extern const char *transport;
extern plait_completion done;
extern __thread plait_error *error;

void check(bool holds, const char *what, const char *file, int line);
void expect(plait_status wanted, plait_status got, const char *what, const char *file, int line);
void fails(plait_status wanted, const char *text, plait_status got, const char *what,
           const char *file, int line);

plait_context *new_context(void);
/* With more settings, as names and values by turns up to a NULL. */
plait_context *new_context_with(const char *name, ...);
struct pair new_pair(void);
struct pair new_pair_of(plait_context *context);
void free_pair(struct pair pair);
/* The id of an operation that must be pending. */
uint64_t pending(plait_status status);
/* Waits for an operation into `done`. */
plait_status finish(plait_worker *worker, uint64_t operation);
unsigned char *pattern(size_t length);
bool frame_is(size_t index, const void *data, size_t length);

/* Runs `body` as each rank of a new group, on a thread of its own, and then frees the group. */
void on_ranks(size_t size, void (*body)(plait_group *group, size_t rank));

void test_settings(void), test_growth(void), test_bad_input(void);
void test_clients(void), test_addresses(void), test_killed_peer(void), test_fork(void);
void test_tags(void), test_layouts(void), test_messages(void), test_stream(void);
void test_backlog(void), test_claims(void), test_one_sided(void);
void test_counters(void), test_counters_file(void), test_security(void);
void test_cancel(void), test_polling(void), test_descriptor(void), test_stop(void);
void test_collectives(void), test_forming(void), test_requests(void), test_group_failures(void);
void test_group_input(void), test_no_gpu(void);
void test_gpu_messages(void), test_gpu_streams(void), test_gpu_regions(void);
void test_gpu_refusals(void), test_manual(void), test_gpu_manual(void);

#endif
