/* Frames for the fragments of docs/c.md, which tests/c/run cuts out and names by their headings. */
#include "test.h"

#include "cuda.h"
#include <poll.h>

enum { RANKS = 3 };

static plait_worker *looping;
static size_t handled;

static void handle(const plait_completion *completion) {
    CHECK(completion->status == PLAIT_OK && completion->token == 5 && completion->frame_count == 1);
    if (++handled == 2) OK(plait_worker_stop(looping, &error));
}

static void *send_twice(void *connection) {
    for (int i = 0; i < 2; i++) {
        usleep(10000);
        OK(plait_tag_send(connection, 1, "x", 1, NULL, NULL));
    }
    return NULL;
}

static void event_loop(void) {
    struct pair p = new_pair();
    plait_worker *worker = looping = p.a;
    pthread_t sender;
    for (int i = 0; i < 2; i++)
        pending(plait_tag_recv_message(worker, NULL, 0, 0, OPTIONS(.token = 5), &done));
    CHECK(!pthread_create(&sender, NULL, send_twice, p.to_a));
#include "threads-1.inc"
    CHECK(!pthread_join(sender, NULL) && handled == 2);
    free_pair(p);
}

static void compute(void) {}

#include "groups-2.inc"

static int collectives(plait_group *group, size_t rank) {
    float gradient[] = {1, (float)rank};
    size_t count = 2;
    double loss = (double)rank, losses[RANKS];
#include "groups-1.inc"
    CHECK(status == PLAIT_OK && gradient[0] == RANKS && gradient[1] == 0 + 1 + 2);
    CHECK(losses[0] == 0 && losses[1] == 1 && losses[2] == 2);

    struct best best = {rank ? 0.5 : 0.25, rank};
#include "groups-3.inc"
    CHECK(best.score == 0.5 && best.rank == 1);
    return 0;
}

static void be_rank(plait_group *group, size_t rank) {
    CHECK(collectives(group, rank) == 0);
}

static void security(void) {
    const char *secret = "correct horse battery staple", *value;
    plait_context *context = NULL;
#include "security-1.inc"
    CHECK(!failed);
    OK(plait_context_settings(context, &settings, &error));
    OK(plait_settings_get(settings, "encryption", &value, &error));
    CHECK(strcmp(value, "required") == 0);
    plait_settings_free(settings);
    plait_context_free(context);
}

static void counters(void) {
    struct pair p = new_pair();
    plait_worker *worker = p.a;
    plait_connection *server = p.to_b;
    OK(plait_tag_send(server, 1, "hello", 5, NULL, &done));
#include "counters-1.inc"
    CHECK(all == 5 && to_server == 5 && by_tcp == (strcmp(transport, "tcp") ? 0 : 5));
    OK(plait_worker_counter(worker, sent, &all, &error));
    CHECK(all == 0);
    free_pair(p);
}

void test_manual(void) {
    event_loop();
    on_ranks(RANKS, be_rank);
    security();
    counters();
}

void test_gpu_manual(void) {
    cuda_start();
    struct pair p = new_pair();
    plait_context *context = p.context;
    plait_connection *server = p.to_b;
    char room[5];
    size_t size = sizeof room;
    uint32_t ordinal = 0;
    void *device_pointer = (void *)cuda_allocate(0, size, false), *stream = NULL;
    cuda_copy(0, (uintptr_t)device_pointer, (uintptr_t) "hello", size);
    uint64_t receive = pending(plait_tag_recv(p.b, NULL, 7, PLAIT_EXACT, room, size, LATER, &done));
#include "gpu-memory-1.inc"
    OK(finish(p.b, receive));
    CHECK(memcmp(room, "hello", size) == 0);
    plait_memory_info info = {.size = sizeof info};
    OK(plait_region_info(region, &info, &error));
    CHECK(info.memory_type == PLAIT_MEMORY_CUDA && info.length == size);
    plait_region_free(region);
    free_pair(p);
    cuda_free(0, (uintptr_t)device_pointer);
}
