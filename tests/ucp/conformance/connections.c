/* Listeners, closes and failures. */

#include "kit.h"
#include <netinet/in.h>
#include <signal.h>
#include <sys/wait.h>

static ucp_listener_h listener;
static ucp_conn_request_h client;
static struct sockaddr_in place;
static seen_t a_failure, b_failure;

static void on_client(ucp_conn_request_h request, void *unused) { client = request; }
static void on_endpoint(ucp_ep_h ep, void *unused) { b.ep = ep; }

static ucs_status_t listen_at(uint64_t handler, ucp_listener_h *out)
{
    ucp_listener_params_t params = {UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | handler,
                                    {(void *)&place, sizeof place},
                                    {on_endpoint},
                                    {on_client}};
    return ucp_listener_create(b.worker, &params, out);
}

static void open_server(uint64_t handler)
{
    client = NULL, b_failure = (seen_t){0};
    open_side(&b, (ucp_worker_params_t){0});
    place = (struct sockaddr_in){AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    OK(listen_at(handler, &listener));
    ucp_listener_attr_t attr = {.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
    OK(ucp_listener_query(listener, &attr));
    memcpy(&place, &attr.sockaddr, sizeof place);
}

static void dial(void)
{
    a_failure = (seen_t){0};
    open_side(&a, (ucp_worker_params_t){UCP_WORKER_PARAM_FIELD_CLIENT_ID, .client_id = 42});
    ucp_ep_params_t params = {EP(SOCK_ADDR) | EP(FLAGS),
                              .sockaddr = {(void *)&place, sizeof place}};
    params.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER | UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID;
    a.ep = watched(a.worker, params, &a_failure);
}

static void accept_client(void)
{
    UNTIL(client);
    b.ep =
        watched(b.worker, (ucp_ep_params_t){EP(CONN_REQUEST), .conn_request = client}, &b_failure);
    ucp_listener_destroy(listener);
}

static void by_socket(void)
{
    open_server(UCP_LISTENER_PARAM_FIELD_CONN_HANDLER);
    dial();
    accept_client();
    exchange(a.ep, b.worker, 8);
}

TEST(a_listener_learns_who_its_client_is)
{
    open_server(UCP_LISTENER_PARAM_FIELD_CONN_HANDLER);
    SAME(listen_at(UCP_LISTENER_PARAM_FIELD_CONN_HANDLER, &(ucp_listener_h){0}), UCS_ERR_BUSY);
    SAME(listen_at(0, &(ucp_listener_h){0}), UCS_ERR_INVALID_PARAM);
    dial();
    void *early = ucp_tag_send_nbx(a.ep, NULL, 0, 1, PLAIN);
    UNTIL(client);
    ucp_conn_request_attr_t who = {.field_mask = UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR |
                                                 UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID};
    OK(ucp_conn_request_query(client, &who));
    SAME(who.client_id, 42);
    accept_client();
    DONE(ucp_tag_recv_nbx(b.worker, NULL, 0, 1, EXACT, PLAIN)), DONE(early);
    EACH_SIZE(size) exchange(b.ep, a.worker, size);
    ucp_ep_attr_t ends = {.field_mask =
                              UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR | UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR};
    OK(ucp_ep_query(a.ep, &ends));
    CHECK(!memcmp(&ends.remote_sockaddr, &place, 8));
    CHECK(!memcmp(&ends.local_sockaddr, &who.client_address, 8));
}

TEST(the_older_handler_gets_an_endpoint)
{
    open_server(UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER);
    dial();
    UNTIL(b.ep);
    exchange(b.ep, a.worker, 1000);
    ucp_listener_destroy(listener);
}

TEST(another_worker_accepts_the_client)
{
    open_server(UCP_LISTENER_PARAM_FIELD_CONN_HANDLER);
    dial();
    UNTIL(client);
    ucp_worker_h listening = b.worker;
    OK(ucp_worker_create(b.context, &(ucp_worker_params_t){0}, &b.worker));
    b.ep =
        watched(b.worker, (ucp_ep_params_t){EP(CONN_REQUEST), .conn_request = client}, &b_failure);
    EACH_SIZE(size) exchange(a.ep, b.worker, size), exchange(b.ep, a.worker, size);
    ucp_listener_destroy(listener);
    ucp_worker_destroy(listening);
}

TEST(a_rejected_client_is_told)
{
    open_server(UCP_LISTENER_PARAM_FIELD_CONN_HANDLER);
    dial();
    void *send = ucp_tag_send_sync_nbx(a.ep, NULL, 0, 1, PLAIN);
    UNTIL(client);
    OK(ucp_listener_reject(listener, client));
    UNTIL(a_failure.calls);
    SAME(a_failure.status, UCS_ERR_REJECTED);
    CHECK(finish(send) < 0);
    ucp_listener_destroy(listener);
}

TEST(a_client_of_nobody_is_told)
{
    open_server(UCP_LISTENER_PARAM_FIELD_CONN_HANDLER);
    ucp_listener_destroy(listener);
    dial();
    UNTIL(a_failure.calls);
    /* UCX's status varies from run to run. */
    CHECK(on_plait ? a_failure.status == UCS_ERR_UNREACHABLE : a_failure.status < 0);
}

TEST(a_graceful_close_delivers_and_then_tells_the_peer)
{
    by_socket();
    unsigned char *out = pattern(LARGE), *in = zeros(LARGE);
    void *receive = ucp_tag_recv_nbx(b.worker, in, LARGE, 0, 0, PLAIN);
    DONE(ucp_tag_send_nbx(a.ep, out, LARGE, 1, PLAIN));
    void *last = ucp_tag_send_nbx(a.ep, out, 8, 2, PLAIN);
    DONE(ucp_ep_close_nb(a.ep, UCP_EP_CLOSE_MODE_FLUSH)), a.ep = NULL;
    DONE(last), DONE(receive);
    UNTIL(b_failure.calls);
    DONE(ucp_tag_recv_nbx(b.worker, in, 8, 2, EXACT, PLAIN));
    CHECK(!memcmp(in, out, LARGE) && b_failure.status == UCS_ERR_CONNECTION_RESET);
    SAME(a_failure.calls, 0);
}

TEST(a_forced_close_cancels_what_is_pending)
{
    by_socket();
    size_t length;
    void *send = ucp_tag_send_nbx(a.ep, pattern(LARGE), LARGE, 1, PLAIN);
    void *receive = ucp_stream_recv_nbx(a.ep, zeros(8), 8, &length, PLAIN);
    settle();
    DONE(ucp_ep_close_nbx(a.ep, FORCE)), a.ep = NULL;
    SAME(finish(send), UCS_ERR_CANCELED);
    SAME(finish(receive), UCS_ERR_CANCELED);
    UNTIL(b_failure.calls);
    CHECK(finish(ucp_tag_send_nbx(b.ep, NULL, 0, 1, PLAIN)) < 0);
    CHECK(a_failure.calls == 0 && b_failure.calls == 1);
}

static void close_on_failure(void *seen, ucp_ep_h ep, ucs_status_t status)
{
    on_failure(seen, ep, status);
    void *request = ucp_ep_close_nbx(ep, FORCE);
    if (UCS_PTR_IS_PTR(request)) ucp_request_free(request);
    a.ep = NULL;
}

TEST(a_killed_peer_fails_requests_and_calls_the_handler_once)
{
    int ends[2];
    OK(pipe(ends));
    pid_t server = fork();
    if (!server) {
        alarm(60);
        open_server(UCP_LISTENER_PARAM_FIELD_CONN_HANDLER);
        SAME(write(ends[1], &place, sizeof place), sizeof place);
        accept_client();
        UNTIL(false);
    }
    SAME(read(ends[0], &place, sizeof place), sizeof place);
    dial();
    ucp_ep_params_t change = {EP(ERR_HANDLER), .err_handler = {close_on_failure, &a_failure}};
    DONE(ucp_ep_modify_nb(a.ep, &change));
    DONE(ucp_ep_flush_nbx(a.ep, PLAIN));
    void *send = ucp_tag_send_nbx(a.ep, pattern(LARGE), LARGE, 1, PLAIN);
    settle();
    OK(kill(server, SIGKILL));
    SAME(waitpid(server, NULL, 0), server);
    CHECK(finish(send) < 0);
    UNTIL(a_failure.calls);
    settle();
    CHECK(a_failure.calls == 1 && a_failure.status < 0);
}

PLAIT_TEST(a_killed_peer_is_noticed_in_any_mode_of_error_handling)
{
    int ends[2];
    OK(pipe(ends));
    pid_t peer = fork();
    if (!peer) {
        ucp_address_t *address;
        size_t length;
        alarm(60);
        open_side(&b, (ucp_worker_params_t){0});
        OK(ucp_worker_get_address(b.worker, &address, &length));
        SAME(write(ends[1], address, length), length);
        UNTIL(false);
    }
    ucp_ep_params_t params = {EP(REMOTE_ADDRESS) | EP(ERR_HANDLER), (void *)zeros(4096),
                              .err_handler = {on_failure, &a_failure}};
    a_failure = (seen_t){0};
    CHECK(read(ends[0], (void *)params.address, 4096) > 0);
    open_side(&a, (ucp_worker_params_t){0});
    OK(ucp_ep_create(a.worker, &params, &a.ep));
    DONE(ucp_tag_send_nbx(a.ep, NULL, 0, 1, PLAIN));
    void *send = ucp_tag_send_sync_nbx(a.ep, NULL, 0, 1, PLAIN);
    OK(kill(peer, SIGKILL));
    SAME(waitpid(peer, NULL, 0), peer);
    CHECK(finish(send) < 0);
    UNTIL(a_failure.calls);
    DONE(ucp_disconnect_nb(a.ep)), a.ep = NULL;
}

PLAIT_TEST(a_close_succeeds_after_the_peer_has_gone)
{
    pair();
    exchange(a.ep, b.worker, 8), exchange(b.ep, a.worker, 8);
    DONE(ucp_disconnect_nb(b.ep)), b.ep = NULL;
    close_side(&b);
    DONE(ucp_disconnect_nb(a.ep)), a.ep = NULL;
}

TEST(closing_one_direction_leaves_the_other)
{
    pair();
    exchange(a.ep, b.worker, 8), exchange(b.ep, a.worker, 8);
    DONE(ucp_disconnect_nb(a.ep)), a.ep = NULL;
    settle();
    EACH_SIZE(size) exchange(b.ep, a.worker, size);
    a.ep = connect_to(a.worker, b.worker);
    ucp_ep_h second = connect_to(a.worker, b.worker);
    exchange(a.ep, b.worker, LARGE), exchange(second, b.worker, LARGE);
    DONE(ucp_disconnect_nb(second));
    exchange(a.ep, b.worker, 8);
}

PLAIT_TEST(bad_endpoints_are_refused)
{
    pair();
    ucp_ep_h ep;
    SAME(ucp_ep_create(a.worker, &(ucp_ep_params_t){0}, &ep), UCS_ERR_INVALID_PARAM);
    ucp_ep_params_t params = {EP(REMOTE_ADDRESS), (void *)pattern(4096)};
    CHECK(ucp_ep_create(a.worker, &params, &ep) < 0);
    params = (ucp_ep_params_t){EP(SOCK_ADDR), .sockaddr = {(void *)zeros(16), 16}};
    SAME(ucp_ep_create(a.worker, &params, &ep), UCS_ERR_INVALID_PARAM);
    SAME(ucp_ep_create(a.worker, &(ucp_ep_params_t){EP(CONN_REQUEST)}, &ep), UCS_ERR_INVALID_PARAM);
}
