/* Groups: forming, requests, bad input and failure. Ranks are threads. */
#include "test.h"
#include <sys/wait.h>

enum { MOST_RANKS = 4 };

static struct {
    size_t size;
    void (*body)(plait_group *, size_t);
    /* Without one, the ranks use `all_gather`. */
    const char *rendezvous;
    pthread_barrier_t barrier;
    const void *cards[MOST_RANKS];
} team;

/* A barrier outside the group. */
static void meet(void) {
    pthread_barrier_wait(&team.barrier);
}

static bool all_gather(void *rank, const void *own, void *all, size_t length) {
    team.cards[*(size_t *)rank] = own;
    meet();
    for (size_t i = 0; i < team.size; i++) memcpy((char *)all + i * length, team.cards[i], length);
    meet();
    return true;
}

static void *be_rank(void *state) {
    size_t rank = *(size_t *)state;
    plait_context *context = new_context();
    plait_group *group;
    if (team.rendezvous)
        OK(plait_group_join(context, rank, team.size, team.rendezvous, &group, &error));
    else
        OK(plait_group_with_all_gather(context, rank, team.size, all_gather, state, &group, &error));
    plait_context_free(context);
    CHECK(plait_group_rank(group) == rank && plait_group_size(group) == team.size);
    team.body(group, rank);
    plait_group_free(group);
    return NULL;
}

void on_ranks(size_t size, void (*body)(plait_group *, size_t)) {
    pthread_t threads[MOST_RANKS];
    size_t ranks[MOST_RANKS] = {0, 1, 2, 3};
    team.size = size;
    team.body = body;
    CHECK(size <= MOST_RANKS && !pthread_barrier_init(&team.barrier, NULL, (unsigned)size));
    for (size_t i = 0; i < size; i++) CHECK(!pthread_create(threads + i, NULL, be_rank, ranks + i));
    for (size_t i = 0; i < size; i++) CHECK(!pthread_join(threads[i], NULL));
    pthread_barrier_destroy(&team.barrier);
}

#define SUM_OF(word) \
    COLLECTIVE(PLAIT_ALL_REDUCE, .datatype = PLAIT_U64, .reduction = PLAIT_SUM, .input = word, \
               .output = word, .count = 1)

/* Ranks 0 and 2 swap places, 1 is alone, and 3 stays out. */
static void split(plait_group *group, size_t rank) {
    plait_group *part = group;
    uint64_t color = rank == 3 ? PLAIT_NO_COLOR : rank % 2;
    OK(plait_group_split(group, color, -(int64_t)rank, &part, &error));
    OK(plait_group_close(group, &error));
    FAILS(PLAIT_CLOSED, "closed", plait_group_barrier(group, &error));
    CHECK(!part == (rank == 3));
    if (!part) return;
    CHECK(plait_group_size(part) == 2 - rank % 2 && plait_group_rank(part) == (rank == 0));
    uint64_t word = 10 + rank;
    OK(plait_group_run(part, SUM_OF(&word), &error));
    CHECK(word == (rank == 1 ? 11 : 22));
    plait_group_free(part);
}

static bool refuse(void *state, const void *own, void *all, size_t length) {
    return !(state || own || all || length);
}

void test_forming(void) {
    plait_context *context = new_context();
    plait_group *group;
    OK(plait_group_from_env(context, &group, &error));
    CHECK(plait_group_rank(group) == 0 && plait_group_size(group) == 1);
    plait_group_free(group);
    FAILS(PLAIT_CALLBACK, "returned false",
          plait_group_with_all_gather(context, 0, 2, refuse, NULL, &group, &error));
    CHECK(!group);

    /* A port that was free a moment ago. */
    char address[64];
    plait_worker *worker;
    plait_listener *listener;
    OK(plait_worker_new(context, NULL, &worker, &error));
    OK(plait_listen(worker, "127.0.0.1:0", NULL, &listener, &error));
    strcpy(address, plait_listener_address(listener));
    plait_listener_free(listener);
    plait_worker_free(worker);
    plait_context_free(context);
    team.rendezvous = address;
    on_ranks(4, split);
    team.rendezvous = NULL;
}

static void check_that_a_child_cannot_wait(plait_group *group, plait_request *request) {
    int status;
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        FAILS(PLAIT_FORKED, "", plait_group_barrier(group, &error));
        FAILS(PLAIT_FORKED, "", plait_request_wait(request, PLAIT_FOREVER, &error));
        plait_request_free(request);
        plait_group_free(group);
        /* What it inherited stays allocated, so it leaves with no check for leaks. */
        execlp("true", "true", (char *)NULL);
        _exit(1);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void requests(plait_group *group, size_t rank) {
    uint64_t word;
    plait_request *request;
    OK(plait_group_prepare(group, SUM_OF(&word), &request, &error));
    OK(plait_request_wait(request, 0, &error));
    for (uint64_t round = 0; round < 3; round++) {
        word = round + rank;
        if (rank == 1) meet();
        OK(plait_request_start(request, &error));
        if (rank == 0) {
            EXPECT(PLAIT_PENDING, plait_request_wait(request, 0, &error));
            EXPECT(PLAIT_PENDING, plait_request_wait(request, MS, &error));
            CHECK(!error);
            FAILS(PLAIT_INVALID_INPUT, "is running", plait_request_start(request, &error));
            if (round == 0) check_that_a_child_cannot_wait(group, request);
            meet();
        }
        plait_status status;
        while ((status = plait_request_wait(request, rank * PATIENCE, &error)) == PLAIT_PENDING)
            usleep(100);
        OK(status);
        CHECK(word == 2 * round + 1);
    }
    plait_request_free(request);

    /* Freeing waits for a rank that is late. */
    word = 5;
    if (rank == 1) usleep(20000);
    OK(plait_group_start(group, SUM_OF(&word), &request, &error));
    plait_request_free(request);
    CHECK(word == 10);

    /* A request outlives its group, whose freeing aborts it. */
    plait_group *part;
    OK(plait_group_split(group, 0, 0, &part, &error));
    if (rank == 0) {
        OK(plait_group_start(part, SUM_OF(&word), &request, &error));
        plait_group_free(part);
        FAILS(PLAIT_CANCELED, "aborted", plait_request_wait(request, PLAIT_FOREVER, &error));
        FAILS(PLAIT_CANCELED, "aborted", plait_request_start(request, &error));
        plait_request_free(request);
    }
    OK(plait_group_barrier(group, &error));
    if (rank == 1) plait_group_free(part);
}

void test_requests(void) {
    on_ranks(2, requests);
}

static void *wait_for_abort(void *request) {
    EXPECT(PLAIT_CANCELED, plait_request_wait(request, PLAIT_FOREVER, NULL));
    return NULL;
}

static void abort_a_waiter(plait_group *group, size_t rank) {
    if (rank == 0) {
        pthread_t waiter;
        plait_request *request;
        OK(plait_group_start(group, COLLECTIVE(PLAIT_BARRIER), &request, &error));
        CHECK(!pthread_create(&waiter, NULL, wait_for_abort, request));
        for (uint64_t wait_ns = 0; wait_ns < 10; wait_ns++)
            EXPECT(PLAIT_PENDING, plait_request_wait(request, wait_ns % 2 * 2000000, NULL));
        EXPECT(PLAIT_INVALID_INPUT, plait_request_start(request, NULL));
        OK(plait_group_check(group, &error));
        OK(plait_group_abort(group, &error));
        CHECK(plait_group_check(group, NULL) == PLAIT_CANCELED);
        CHECK(!pthread_join(waiter, NULL));
        plait_request_free(request);
        FAILS(PLAIT_CANCELED, "aborted", plait_group_close(group, &error));
    }
    meet();
}

static void time_out(plait_group *group, size_t rank) {
    /* Zero is no limit. */
    OK(plait_group_set_timeout(group, 0, &error));
    if (rank == 1) usleep(20000);
    OK(plait_group_barrier(group, &error));
    meet();
    OK(plait_group_set_timeout(group, rank ? PLAIT_FOREVER : 10 * MS, &error));
    if (rank == 0) FAILS(PLAIT_TIMED_OUT, "rank 1", plait_group_barrier(group, &error));
    meet();
}

static bool use_own_group(void *group, const void *left, void *right, size_t count) {
    CHECK(left != right && count == 1);
    EXPECT(PLAIT_INVALID_INPUT, plait_group_barrier(group, NULL));
    return false;
}

static void fail_to_reduce(plait_group *group, size_t rank) {
    uint64_t word = rank;
    plait_collective it = *SUM_OF(&word);
    it.reduction = PLAIT_CUSTOM;
    it.combine = use_own_group;
    it.state = group;
    OK(plait_group_barrier(group, &error));
    meet();
    FAILS(PLAIT_CALLBACK, "returned false", plait_group_run(group, &it, &error));
    FAILS(PLAIT_CALLBACK, "returned false", plait_group_barrier(group, &error));
}

void test_group_failures(void) {
    on_ranks(2, abort_a_waiter);
    on_ranks(2, time_out);
    on_ranks(2, fail_to_reduce);
}

#define INVALID(text, call) FAILS(PLAIT_INVALID_INPUT, text, call)
#define REFUSED(text, ...)                                                               \
    do {                                                                                 \
        plait_request *request = (plait_request *)group;                                 \
        INVALID(text, plait_group_run(group, COLLECTIVE(__VA_ARGS__), &error));          \
        INVALID(text, plait_group_start(group, COLLECTIVE(__VA_ARGS__), &request, &error)); \
        CHECK(!request);                                                                 \
    } while (0)

static void bad_collectives(plait_group *group) {
    float a[8] = {0}, b[8];
    size_t two[] = {2, 2}, close[] = {0, 1}, huge[] = {SIZE_MAX, 2};
#define FLOATS .datatype = PLAIT_F32, .input = a, .output = b
    REFUSED("no kind of collective 0", 0);
    REFUSED("no kind", PLAIT_ALL_TO_ALL_V + 1);
    REFUSED("no datatype 0", PLAIT_BROADCAST);
    REFUSED("`width`", PLAIT_BROADCAST, .datatype = PLAIT_OPAQUE);
    REFUSED("no reduction 0", PLAIT_ALL_REDUCE, FLOATS);
    REFUSED("PLAIT_BIT_AND", PLAIT_ALL_REDUCE, FLOATS, .reduction = PLAIT_AND);
    REFUSED("no `xor` of f32", PLAIT_ALL_REDUCE, FLOATS, .reduction = PLAIT_BIT_XOR);
    REFUSED("`combine`", PLAIT_ALL_REDUCE, FLOATS, .reduction = PLAIT_CUSTOM);
    REFUSED("root is 2", PLAIT_GATHER, FLOATS, .root = 2);
    REFUSED("`input`", PLAIT_ALL_GATHER, .datatype = PLAIT_F32, .output = b, .count = 1);
    REFUSED("`output`", PLAIT_ALL_GATHER, .datatype = PLAIT_F32, .input = a, .count = 1);
    for (int shift = 39; shift < 64; shift += 8)
        REFUSED("1 TiB", PLAIT_ALL_TO_ALL, FLOATS, .count = (size_t)1 << shift);
    REFUSED("overlaps", PLAIT_ALL_TO_ALL, .datatype = PLAIT_F32, .input = a, .output = a + 1,
            .count = 1);
    REFUSED("at element 2", PLAIT_ALL_GATHER, .datatype = PLAIT_F32, .input = a, .output = a,
            .count = 2);
    REFUSED("_V", PLAIT_ALL_GATHER, FLOATS, .output_counts = two);
    REFUSED("`output_counts`", PLAIT_ALL_GATHER_V, FLOATS, .input_counts = two);
    REFUSED("`count` is 0", PLAIT_ALL_GATHER_V, FLOATS, .output_counts = two);
    REFUSED("1 TiB", PLAIT_ALL_GATHER_V, FLOATS, .count = 2, .output_counts = huge);
    REFUSED("1 TiB", PLAIT_ALL_GATHER_V, FLOATS, .count = 2, .output_counts = two,
            .output_offsets = huge);
    REFUSED("overlap", PLAIT_ALL_GATHER_V, FLOATS, .count = 2, .output_counts = two,
            .output_offsets = close);
    REFUSED("no offsets", PLAIT_REDUCE_SCATTER_V, FLOATS, .input_counts = two,
            .input_offsets = two);
    INVALID("no datatype", plait_group_all_reduce(group, a, b, 1, PLAIT_SUM, PLAIT_F32, &error));
    INVALID("`data`", plait_group_broadcast(group, NULL, 1, PLAIT_U8, 0, &error));
    INVALID("`collective`", plait_group_run(group, NULL, &error));
    INVALID("sizeof", plait_group_run(group, &(plait_collective){0}, &error));
    INVALID("`request`", plait_group_start(group, COLLECTIVE(PLAIT_BARRIER), NULL, &error));
    INVALID("`request`", plait_group_prepare(group, COLLECTIVE(PLAIT_BARRIER), NULL, &error));
    INVALID("`part`", plait_group_split(group, 0, 0, NULL, &error));
}

/* Only one rank makes mistakes, so the sum shows that none of them started anything. */
static void bad_input(plait_group *group, size_t rank) {
    if (rank == 1) bad_collectives(group);
    uint64_t word = rank + 1;
    struct {
        plait_collective known;
        size_t later;
    } longer = {*SUM_OF(&word), 1};
    longer.known.size = sizeof longer;
    FAILS(PLAIT_UNSUPPORTED, "later version", plait_group_run(group, &longer.known, &error));
    longer.later = 0;
    if (rank == 1) longer.known.size = offsetof(plait_collective, input_counts);
    if (rank == 1) longer.known.input_counts = &rank;
    OK(plait_group_run(group, &longer.known, &error));
    CHECK(word == 3);
}

void test_group_input(void) {
    plait_context *context = new_context();
    plait_group *group;
    plait_request *request;
    INVALID("`context`", plait_group_from_env(NULL, &group, &error));
    INVALID("`group`", plait_group_from_env(context, NULL, &error));
    INVALID("`rendezvous`", plait_group_join(context, 0, 2, NULL, &group, &error));
    INVALID("no rank 2", plait_group_join(context, 2, 2, "127.0.0.1:1", &group, &error));
    INVALID("`all_gather`", plait_group_with_all_gather(context, 0, 1, NULL, NULL, &group, &error));
    FAILS(PLAIT_LIMIT, "at most",
          plait_group_with_all_gather(context, 0, SIZE_MAX, refuse, NULL, &group, &error));
    plait_context_free(context);

    INVALID("`group`", plait_group_split(NULL, 0, 0, &group, &error));
    INVALID("`group`", plait_group_barrier(NULL, &error));
    INVALID("`group`", plait_group_prepare(NULL, COLLECTIVE(PLAIT_BARRIER), &request, &error));
    INVALID("`group`", plait_group_set_timeout(NULL, 0, &error));
    INVALID("`group`", plait_group_close(NULL, &error));
    INVALID("`group`", plait_group_abort(NULL, &error));
    INVALID("`request`", plait_request_start(NULL, &error));
    INVALID("`request`", plait_request_wait(NULL, 0, &error));
    CHECK(plait_group_rank(NULL) == SIZE_MAX && plait_group_size(NULL) == 0);
    plait_group_free(NULL);
    plait_request_free(NULL);
    on_ranks(2, bad_input);
}
