/* Thread modes and wake-up. */

#include "kit.h"
#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>

#define MODE(mode) ((ucp_worker_params_t){UCP_WORKER_PARAM_FIELD_THREAD_MODE, mode})

enum { THREADS = 4, ROUNDS = 60 };

static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static bool take_turns;

static void *talk(void *number)
{
    ucp_tag_t tag = (uintptr_t)number;
    /* Valgrind does not see a peer's process_vm_writev fill a buffer. */
    unsigned char *out = malloc(LARGE), *in = calloc(LARGE, 1);
    for (int round = 0; round < ROUNDS; round++) {
        size_t size = SIZES[round % 5];
        memset(out, tag * ROUNDS + round, size);
        if (take_turns) pthread_mutex_lock(&turn);
        void *send = ucp_tag_send_nbx(a.ep, out, size, tag, PLAIN);
        DONE(ucp_tag_recv_nbx(b.worker, in, size, tag, EXACT, PLAIN)), DONE(send);
        if (take_turns) pthread_mutex_unlock(&turn);
        CHECK(!memcmp(in, out, size));
    }
    free(out), free(in);
    return NULL;
}

static void talk_in(ucs_thread_mode_t mode, uintptr_t count)
{
    pair_with(MODE(mode));
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_THREAD_MODE};
    OK(ucp_worker_query(a.worker, &attr));
    SAME(attr.thread_mode, mode);
    take_turns = mode != UCS_THREAD_MODE_MULTI;
    pthread_t threads[THREADS];
    for (uintptr_t at = 1; at < count; at++)
        OK(pthread_create(threads + at, NULL, talk, (void *)at));
    talk(0);
    for (uintptr_t at = 1; at < count; at++) OK(pthread_join(threads[at], NULL));
}

TEST(one_thread_has_a_single_worker) { talk_in(UCS_THREAD_MODE_SINGLE, 1); }
TEST(threads_take_turns_on_a_serialized_worker) { talk_in(UCS_THREAD_MODE_SERIALIZED, THREADS); }
TEST(threads_share_a_multi_worker) { talk_in(UCS_THREAD_MODE_MULTI, THREADS); }

static bool readable(int fd, int ms) { return poll(&(struct pollfd){fd, POLLIN}, 1, ms) == 1; }

/* Arms `b`, until that leaves its descriptor quiet. */
static void quieten(int fd)
{
    do settle();
    while (ucp_worker_arm(b.worker) != UCS_OK || readable(fd, 20));
}

TEST(a_message_or_a_signal_wakes_an_armed_worker)
{
    pair();
    exchange(a.ep, b.worker, 8);
    int fd;
    OK(ucp_worker_get_efd(b.worker, &fd));
    quieten(fd);
    void *send = ucp_tag_send_nbx(a.ep, NULL, 0, 1, PLAIN);
    while (!readable(fd, 1)) ucp_worker_progress(a.worker);
    DONE(ucp_tag_recv_nbx(b.worker, NULL, 0, 1, EXACT, PLAIN)), DONE(send);
    quieten(fd);
    OK(ucp_worker_signal(b.worker));
    CHECK(readable(fd, 0));
    SAME(ucp_worker_arm(b.worker), UCS_ERR_BUSY);
    quieten(fd);
    OK(ucp_worker_signal(b.worker));
    OK(ucp_worker_wait(b.worker));
    if (on_plait) ucp_worker_wait_mem(b.worker, &fd);
}

TEST(a_worker_reports_to_the_programs_own_set)
{
    int set = epoll_create1(0);
    open_side(&a, (ucp_worker_params_t){0});
    open_side(&b, (ucp_worker_params_t){UCP_WORKER_PARAM_FIELD_EVENT_FD |
                                            UCP_WORKER_PARAM_FIELD_USER_DATA,
                                        .event_fd = set, .user_data = &b});
    a.ep = connect_to(a.worker, b.worker);
    exchange(a.ep, b.worker, 8);
    quieten(set);
    void *send = ucp_tag_send_nbx(a.ep, NULL, 0, 1, PLAIN);
    struct epoll_event event;
    while (epoll_wait(set, &event, 1, 1) < 1) ucp_worker_progress(a.worker);
    CHECK(event.data.ptr == &b);
    DONE(ucp_tag_recv_nbx(b.worker, NULL, 0, 1, EXACT, PLAIN)), DONE(send);
}

static _Atomic bool stop;

static void *progress_asleep(void *worker)
{
    int fd;
    OK(ucp_worker_get_efd(worker, &fd));
    while (!stop)
        if (!ucp_worker_progress(worker) && ucp_worker_arm(worker) == UCS_OK && !stop)
            readable(fd, -1);
    return NULL;
}

static void await(void *request)
{
    while (UCS_PTR_IS_PTR(request) && !ucp_request_is_completed(request)) usleep(100);
    DONE(request);
}

/* In UCX the sender would have to signal. */
PLAIT_TEST(a_thread_sends_while_those_that_make_progress_sleep)
{
    pair_with(MODE(UCS_THREAD_MODE_MULTI));
    ucp_worker_h workers[] = {a.worker, b.worker};
    pthread_t threads[2];
    for (int at = 0; at < 2; at++)
        OK(pthread_create(threads + at, NULL, progress_asleep, workers[at]));
    unsigned char *out = pattern(LARGE), *in = zeros(LARGE);
    for (int round = 0; round < ROUNDS; round++) {
        size_t size = SIZES[round % 6];
        void *send = ucp_tag_send_nbx(a.ep, out, size, 1, PARAM(LATER));
        usleep(round % 5 * 500);
        await(ucp_tag_recv_nbx(b.worker, in, size, 1, EXACT, PLAIN)), await(send);
        CHECK(!memcmp(in, out, size));
    }
    stop = true;
    for (int at = 0; at < 2; at++)
        OK(ucp_worker_signal(workers[at])), pthread_join(threads[at], NULL);
}
