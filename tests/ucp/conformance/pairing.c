/* Endpoints by worker address: which pair, and what one side's close or death does to the other. */

#include "kit.h"
#include <dirent.h>
#include <signal.h>
#include <sys/wait.h>

/* UCX has no UCP_ERR_HANDLING_MODE_PEER on shared memory. */
#define NEEDS_PEER_MODE                                                                            \
    if (!on_plait && !over_tcp) return

/* More than a stream holds unread. */
enum { QUESTION = 1, ANSWER, FLOOD = 16 << 20 };

static seen_t a_failure, b_failure;

static void open_both(void)
{
    a_failure = b_failure = (seen_t){0};
    open_side(&a, (ucp_worker_params_t){0});
    open_side(&b, (ucp_worker_params_t){0});
}

/* The address lasts as long as the test. */
static ucp_ep_params_t towards(ucp_worker_h worker)
{
    ucp_address_t *address;
    size_t length;
    OK(ucp_worker_get_address(worker, &address, &length));
    ucp_ep_params_t params = {EP(REMOTE_ADDRESS), memcpy(zeros(4096), address, length)};
    ucp_worker_release_address(worker, address);
    return params;
}

static void watch_from_a(void) { a.ep = watched(a.worker, towards(b.worker), &a_failure); }
static void watch_from_b(void) { b.ep = watched(b.worker, towards(a.worker), &b_failure); }

static void streams(ucp_ep_h from, ucp_ep_h to)
{
    unsigned char *out = pattern(8), *in = zeros(8);
    void *send = ucp_stream_send_nbx(from, out, 8, PLAIN);
    DONE(ucp_stream_recv_nbx(to, in, 8, &(size_t){0}, FLAGS(UCP_STREAM_RECV_FLAG_WAITALL)));
    DONE(send);
    CHECK(!memcmp(in, out, 8));
}

/* What a handler saw. */
typedef struct {
    int calls;
    ucp_ep_h reply_ep;
} heard_t;

static ucs_status_t on_message(void *arg, const void *header, size_t header_length, void *data,
                               size_t length, const ucp_am_recv_param_t *param)
{
    heard_t *heard = arg;
    heard->calls++, heard->reply_ep = param->reply_ep;
    return UCS_OK;
}

static void listen_for(unsigned id, ucp_worker_h worker, heard_t *heard)
{
    ucp_am_handler_param_t param = {.id = id, .cb = on_message, .arg = heard};
    param.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                       UCP_AM_HANDLER_PARAM_FIELD_ARG;
    OK(ucp_worker_set_am_recv_handler(worker, &param));
}

/* Returns what the worker at the other end got to reply on. */
static ucp_ep_h ask(ucp_ep_h ep, ucp_worker_h to)
{
    static heard_t question;
    question = (heard_t){0};
    listen_for(QUESTION, to, &question);
    DONE(ucp_am_send_nbx(ep, QUESTION, NULL, 0, "?", 1, FLAGS(UCP_AM_SEND_FLAG_REPLY)));
    UNTIL(question.calls);
    return question.reply_ep;
}

static void *start_answer(ucp_ep_h ep)
{
    return ucp_am_send_nbx(ep, ANSWER, NULL, 0, "!", 1, PLAIN);
}

static void answer(ucp_ep_h reply_ep, ucp_worker_h to)
{
    static heard_t answers;
    answers = (heard_t){0};
    listen_for(ANSWER, to, &answers);
    DONE(start_answer(reply_ep));
    UNTIL(answers.calls);
}

static int descriptors(void)
{
    int count = 0;
    DIR *all = opendir("/proc/self/fd");
    while (readdir(all)) count++;
    closedir(all);
    return count;
}

TEST(nth_endpoints_pair_whatever_became_of_earlier_ones)
{
    open_both();
    for (int round = 0; round < 3; round++) {
        ucp_ep_h first = connect_to(a.worker, b.worker);
        exchange(first, b.worker, 8);
        DONE(ucp_ep_close_nbx(first, PLAIN));
        if (round) settle();
        first = connect_to(b.worker, a.worker);
        exchange(first, a.worker, 8);
        if (on_plait && round) answer(ask(first, a.worker), b.worker);
        a.ep = connect_to(a.worker, b.worker);
        DONE(ucp_ep_close_nbx(first, PLAIN));
        b.ep = connect_to(b.worker, a.worker);
        streams(a.ep, b.ep), streams(b.ep, a.ep);
        DONE(ucp_ep_close_nbx(a.ep, PLAIN)), DONE(ucp_ep_close_nbx(b.ep, PLAIN));
        a.ep = b.ep = NULL;
    }
}

PLAIT_TEST(closing_a_reply_endpoint_shifts_no_pair)
{
    open_both();
    ucp_ep_h first = connect_to(a.worker, b.worker);
    DONE(ucp_ep_close_nbx(ask(first, b.worker), PLAIN));
    exchange(connect_to(b.worker, a.worker), a.worker, 8);
    a.ep = connect_to(a.worker, b.worker), b.ep = connect_to(b.worker, a.worker);
    streams(a.ep, b.ep);
}

PLAIT_TEST(stream_bytes_wait_for_an_endpoint_that_is_made_after_the_close)
{
    open_both();
    a.ep = connect_to(a.worker, b.worker);
    DONE(ucp_stream_send_nbx(a.ep, "early", 6, PLAIN));
    DONE(ucp_ep_close_nbx(a.ep, PLAIN)), a.ep = NULL;
    settle();
    b.ep = connect_to(b.worker, a.worker);
    char in[6];
    DONE(ucp_stream_recv_nbx(b.ep, in, 6, &(size_t){0}, FLAGS(UCP_STREAM_RECV_FLAG_WAITALL)));
    CHECK(!strcmp(in, "early"));
}

TEST(a_forced_close_spares_the_endpoints_that_are_made_later)
{
    NEEDS_PEER_MODE;
    open_both();
    for (int round = 0; round < 6; round++) {
        watch_from_a();
        if (round % 3 == 1) settle();
        if (round % 3 == 2) exchange(a.ep, b.worker, 8);
        DONE(ucp_ep_close_nbx(a.ep, FORCE));
        if (round >= 3) settle();
        watch_from_b();
        ucp_ep_h late = b.ep;
        exchange(late, a.worker, LARGE);
        if (on_plait) answer(ask(late, a.worker), b.worker);
        watch_from_a(), watch_from_b();
        streams(a.ep, b.ep);
        CHECK(!a_failure.calls && !b_failure.calls);
        DONE(ucp_ep_close_nbx(late, FORCE));
        DONE(ucp_ep_close_nbx(a.ep, FORCE)), DONE(ucp_ep_close_nbx(b.ep, FORCE));
        a.ep = b.ep = NULL;
        if (!on_plait) break;
    }
}

PLAIT_TEST(both_sides_reconnect_after_a_forced_close)
{
    open_both();
    for (int round = 1; round <= 3; round++) {
        watch_from_a(), watch_from_b();
        streams(a.ep, b.ep), streams(b.ep, a.ep);
        DONE(ucp_ep_close_nbx(a.ep, FORCE)), a.ep = NULL;
        UNTIL(b_failure.calls == round);
        DONE(ucp_ep_close_nbx(b.ep, FORCE)), b.ep = NULL;
    }
    SAME(a_failure.calls, 0);
}

PLAIT_TEST(two_closes_do_not_wait_for_each_others_streams)
{
    pair();
    unsigned char *out = zeros(FLOOD);
    void *sends[] = {ucp_stream_send_nbx(a.ep, out, FLOOD, PLAIN),
                     ucp_stream_send_nbx(b.ep, out, FLOOD, PLAIN)};
    settle();
    void *closes[] = {ucp_ep_close_nbx(a.ep, PLAIN), ucp_ep_close_nbx(b.ep, PLAIN)};
    a.ep = b.ep = NULL;
    for (int at = 0; at < 2; at++) DONE(closes[at]), DONE(sends[at]);
}

PLAIT_TEST(the_peers_close_ends_a_stream_receive)
{
    pair();
    streams(a.ep, b.ep);
    void *receive = ucp_stream_recv_nbx(b.ep, zeros(8), 8, &(size_t){0}, PLAIN);
    DONE(ucp_ep_close_nbx(a.ep, PLAIN)), a.ep = NULL;
    SAME(finish(receive), UCS_ERR_CONNECTION_RESET);
}

PLAIT_TEST(a_reply_on_a_closed_endpoint_reaches_nobody)
{
    pair();
    ucp_ep_h second = connect_to(a.worker, b.worker), its_end = connect_to(b.worker, a.worker);
    streams(a.ep, b.ep), streams(second, its_end);
    DONE(ucp_ep_close_nbx(its_end, PLAIN));
    /* This close has to wait, so its connection could still carry a reply. */
    void *flood = ucp_stream_send_nbx(b.ep, zeros(FLOOD), FLOOD, PLAIN);
    void *closing = ucp_ep_close_nbx(b.ep, PLAIN);
    b.ep = NULL;
    REFUSED(start_answer(ask(a.ep, b.worker)), UCS_ERR_INVALID_PARAM);
    REFUSED(start_answer(ask(second, b.worker)), UCS_ERR_INVALID_PARAM);
    DONE(ucp_ep_close_nbx(a.ep, PLAIN)), a.ep = second;
    DONE(flood), DONE(closing);
}

PLAIT_TEST(only_a_peers_last_reply_endpoints_outlast_its_closes)
{
    enum { KEPT = 8, ROUNDS = 40 };
    open_both();
    ucp_ep_h replies[ROUNDS];
    int before = 0;
    for (int round = 0; round < ROUNDS; round++) {
        if (round == KEPT) settle(), before = descriptors();
        ucp_ep_h ep = connect_to(a.worker, b.worker);
        replies[round] = ask(ep, b.worker);
        DONE(ucp_ep_close_nbx(ep, PLAIN));
    }
    settle();
    UNTIL(descriptors() <= before);
    answer(replies[ROUNDS - KEPT], a.worker);
    REFUSED(start_answer(replies[ROUNDS - KEPT - 1]), UCS_ERR_INVALID_PARAM);
    DONE(ucp_ep_close_nbx(replies[0], PLAIN));
    answer(replies[ROUNDS - 1], a.worker);
}

PLAIT_TEST(endpoints_that_are_closed_unused_leave_no_descriptor)
{
    open_both();
    a.ep = connect_to(a.worker, b.worker);
    exchange(a.ep, b.worker, LARGE);
    int before = descriptors();
    for (int round = 0; round < 24; round++) {
        ucp_ep_h ep = watched(a.worker, towards(b.worker), &a_failure);
        for (int steps = round % 3; steps; steps--) step();
        DONE(ucp_ep_close_nbx(ep, round % 2 ? FORCE : PLAIN));
    }
    settle();
    UNTIL(descriptors() <= before);
    SAME(a_failure.calls, 0);
}

static ucp_ep_params_t not_looped(void)
{
    ucp_ep_params_t params = towards(a.worker);
    params.field_mask |= EP(FLAGS), params.flags = UCP_EP_PARAMS_FLAGS_NO_LOOPBACK;
    return params;
}

static ucp_ep_h made(ucp_ep_params_t params)
{
    ucp_ep_h ep;
    OK(ucp_ep_create(a.worker, &params, &ep));
    return ep;
}

TEST(successive_endpoints_to_the_worker_itself_pair_if_asked)
{
    open_both();
    for (int round = 0; round < 2; round++) {
        ucp_ep_h first = made(not_looped()), second = made(not_looped());
        streams(first, second), streams(second, first);
        CHECK(ask(first, a.worker) == second && ask(second, a.worker) == first);
        exchange(first, a.worker, LARGE);
        DONE(ucp_stream_send_nbx(first, "last", 5, PLAIN));
        DONE(ucp_ep_close_nbx(first, PLAIN));
        settle();
        char in[5];
        DONE(ucp_stream_recv_nbx(second, in, 5, &(size_t){0}, FLAGS(UCP_STREAM_RECV_FLAG_WAITALL)));
        CHECK(!strcmp(in, "last"));
        /* UCX cancels a rendezvous from an endpoint whose pair is closed. */
        exchange(second, a.worker, on_plait ? LARGE : 8);
        DONE(ucp_ep_close_nbx(second, PLAIN));
    }
}

PLAIT_TEST(an_endpoint_to_the_worker_itself_hears_of_its_pairs_close)
{
    open_both();
    ucp_ep_h first = made(not_looped());
    DONE(ucp_ep_close_nbx(first, PLAIN));
    settle();
    ucp_ep_h second = made(not_looped());
    REFUSED(ucp_stream_recv_nbx(second, zeros(1), 1, &(size_t){0}, PLAIN),
            UCS_ERR_CONNECTION_RESET);
    DONE(ucp_ep_close_nbx(second, PLAIN));

    first = made(not_looped()), second = watched(a.worker, not_looped(), &a_failure);
    void *send = ucp_tag_send_nbx(first, pattern(LARGE), LARGE, 1, PLAIN);
    DONE(ucp_ep_close_nbx(first, FORCE));
    SAME(finish(send), UCS_ERR_CANCELED);
    UNTIL(a_failure.calls);
    SAME(a_failure.status, UCS_ERR_CONNECTION_RESET);
    DONE(ucp_ep_close_nbx(second, FORCE));
}

/* Has `a` watch a worker of another process, in which `b` runs `act` with the way to `a`. */
static pid_t watch_child(void (*act)(ucp_ep_params_t to_a))
{
    int up[2], down[2];
    OK(pipe(up)), OK(pipe(down));
    pid_t child = fork();
    side_t *side = child ? &a : &b;
    open_side(side, (ucp_worker_params_t){0});
    ucp_ep_params_t params = towards(side->worker);
    SAME(write(child ? down[1] : up[1], params.address, 4096), 4096);
    SAME(read(child ? up[0] : down[0], (void *)params.address, 4096), 4096);
    for (int at = 0; at < 2; at++) close(up[at]), close(down[at]);
    if (!child) {
        alarm(60);
        if (act) act(params);
        UNTIL(false);
    }
    a_failure = (seen_t){0};
    a.ep = watched(a.worker, params, &a_failure);
    return child;
}

static void hear_of_death(pid_t child)
{
    settle();
    SAME(a_failure.calls, 0);
    OK(kill(child, SIGKILL));
    SAME(waitpid(child, NULL, 0), child);
    UNTIL(a_failure.calls);
    settle();
    CHECK(a_failure.calls == 1 && a_failure.status < 0);
}

PLAIT_TEST(a_death_is_told_to_an_endpoint_that_was_never_used) { hear_of_death(watch_child(NULL)); }

static void speak_and_close(ucp_ep_params_t to_a)
{
    ucp_ep_h ep = watched(b.worker, to_a, &b_failure);
    DONE(ucp_tag_send_nbx(ep, NULL, 0, 1, PLAIN));
    DONE(ucp_tag_recv_nbx(b.worker, NULL, 0, 1, EXACT, PLAIN));
    DONE(ucp_ep_close_nbx(ep, PLAIN));
}

TEST(a_death_is_told_though_the_peer_had_closed_its_endpoint)
{
    NEEDS_PEER_MODE;
    pid_t child = watch_child(speak_and_close);
    DONE(ucp_tag_recv_nbx(a.worker, NULL, 0, 1, EXACT, PLAIN));
    DONE(ucp_tag_send_nbx(a.ep, NULL, 0, 1, PLAIN));
    if (on_plait)
        SAME(finish(ucp_stream_recv_nbx(a.ep, zeros(1), 1, &(size_t){0}, PLAIN)),
             UCS_ERR_CONNECTION_RESET);
    hear_of_death(child);
    if (on_plait) DONE(ucp_ep_close_nbx(a.ep, PLAIN)), a.ep = NULL;
}

TEST(a_forced_close_is_over_when_it_returns)
{
    NEEDS_PEER_MODE;
    open_both();
    watch_from_a(), watch_from_b();
    exchange(a.ep, b.worker, 8);
    seen_t read = {0}, sent = {0}, other = {0};
    ucp_ep_h own = connect_to(a.worker, a.worker);
    void *unrelated = ucp_tag_send_nbx(own, NULL, 0, 2, CALLING(LATER, send, on_sent, &other));
    void *receive = ucp_stream_recv_nbx(a.ep, zeros(8), 8, &(size_t){0},
                                        CALLING(0, recv_stream, on_data, &read));
    void *send = ucp_tag_send_sync_nbx(a.ep, NULL, 0, 1, CALLING(0, send, on_sent, &sent));
    CHECK(!ucp_ep_close_nbx(a.ep, FORCE)), a.ep = NULL;
    CHECK(read.calls == 1 && read.status == UCS_ERR_CANCELED);
    CHECK(sent.calls == 1 && sent.status == UCS_ERR_CANCELED);
    if (on_plait) SAME(other.calls, 0);
    ucp_request_free(receive), ucp_request_free(send);
    DONE(unrelated), DONE(ucp_tag_recv_nbx(a.worker, NULL, 0, 2, EXACT, PLAIN));
    DONE(ucp_ep_close_nbx(own, PLAIN));
}

TEST(user_data_overrides_the_handlers_argument)
{
    NEEDS_PEER_MODE;
    open_both();
    seen_t chosen = {0};
    ucp_ep_params_t params = towards(b.worker);
    params.field_mask |= EP(USER_DATA), params.user_data = &chosen;
    a.ep = watched(a.worker, params, &a_failure);
    exchange(a.ep, b.worker, 8);
    watch_from_b();
    ucp_ep_attr_t attr = {UCP_EP_ATTR_FIELD_USER_DATA};
    CHECK(ucp_ep_query(a.ep, &attr) == UCS_OK && attr.user_data == &chosen);
    CHECK(ucp_ep_query(b.ep, &attr) == UCS_OK && !attr.user_data);
    DONE(ucp_ep_close_nbx(b.ep, FORCE)), b.ep = NULL;
    close_side(&b);
    UNTIL(chosen.calls + a_failure.calls);
    SAME(chosen.calls, 1);
}

TEST(an_endpoint_has_a_transport_before_its_use_and_no_socket_address)
{
    pair();
    ucp_transport_entry_t entries[8];
    ucp_ep_attr_t attr = {UCP_EP_ATTR_FIELD_TRANSPORTS,
                          .transports = {entries, 8, sizeof *entries}};
    OK(ucp_ep_query(a.ep, &attr));
    CHECK(attr.transports.num_entries > 0);
    SAME(!strcmp(entries->transport_name, "tcp"), over_tcp);
    exchange(a.ep, b.worker, 8);
    attr.field_mask = UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR;
    SAME(ucp_ep_query(a.ep, &attr), UCS_ERR_NOT_CONNECTED);
    attr.field_mask = UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR;
    SAME(ucp_ep_query(a.ep, &attr), UCS_ERR_NOT_CONNECTED);
}

PLAIT_TEST(a_forked_child_cannot_close_its_parents_endpoint)
{
    pair();
    streams(a.ep, b.ep);
    DONE(ucp_stream_send_nbx(b.ep, zeros(LARGE), LARGE, PLAIN));
    int ends[2];
    OK(pipe(ends));
    ucs_status_t status;
    pid_t child = fork();
    if (!child) {
        status = UCS_PTR_STATUS(ucp_ep_close_nbx(a.ep, PLAIN));
        SAME(write(ends[1], &status, sizeof status), sizeof status);
        alarm(60), pause();
    }
    close(ends[1]);
    SAME(read(ends[0], &status, sizeof status), sizeof status);
    close(ends[0]);
    OK(kill(child, SIGKILL));
    SAME(waitpid(child, NULL, 0), child);
    SAME(status, UCS_ERR_INVALID_PARAM);
    streams(a.ep, b.ep);
}
