/* How connections begin and end. */
#include "test.h"
#include <signal.h>
#include <sys/wait.h>

/* Starts to connect, and takes the client at the other end. */
static plait_client *knock(struct pair p, uint64_t *connect) {
    const char *address = plait_listener_address(p.listener);
    *connect = pending(
        plait_connect(p.a, address,
            OPTIONS(.client_id = 42, .local_address = "127.0.0.2:0"), &done));
    OK(plait_next_client(p.listener, NULL, &done));
    CHECK(done.value == 42);
    return done.client;
}

void test_clients(void) {
    struct pair p = new_pair();
    plait_listener *second;
    plait_connection *accepted;
    uint64_t connect;
    FAILS(PLAIT_ADDRESS_IN_USE, "",
          plait_listen(p.a, plait_listener_address(p.listener), NULL, &second, &error));

    plait_client *client = knock(p, &connect);
    plait_path_info path = {.size = sizeof path};
    OK(plait_client_path(client, &path, &error));
    CHECK(strcmp(path.local_address, plait_listener_address(p.listener)) == 0);
    CHECK(strncmp(path.peer_address, "127.0.0.2:", 10) == 0);
    OK(plait_client_reject(client, &error));
    FAILS(PLAIT_INVALID_INPUT, "before", plait_client_accept(client, NULL, &accepted, &error));
    plait_client_free(client);
    FAILS(PLAIT_REJECTED, "", finish(p.a, connect));

    plait_client_free(knock(p, &connect));
    FAILS(PLAIT_PEER_LOST, "", finish(p.a, connect));

    client = knock(p, &connect);
    OK(plait_client_accept(client, NULL, &accepted, &error));
    plait_client_free(client);
    OK(finish(p.a, connect));
    plait_connection *made = done.connection;
    uint64_t receive = pending(plait_am_recv(p.a, made, LATER, &done));
    OK(plait_abort(made, &error));
    FAILS(PLAIT_CANCELED, "", finish(p.a, receive));
    FAILS(PLAIT_PEER_LOST, "", plait_am_recv(p.b, accepted, NULL, &done));
    plait_connection_free(made);
    plait_connection_free(accepted);

    plait_worker *other;
    OK(plait_worker_new(p.context, NULL, &other, &error));
    OK(plait_worker_start_thread(other, &error));
    client = knock(p, &connect);
    OK(plait_client_accept(client, other, &accepted, &error));
    plait_client_free(client);
    OK(finish(p.a, connect));
    made = done.connection;
    uint64_t end = pending(plait_ended(accepted, LATER, &done));
    OK(plait_close(made, NULL, &done));
    OK(finish(other, end));
    plait_connection_free(made);
    plait_connection_free(accepted);
    plait_worker_free(other);

    uint64_t accept = pending(plait_accept(p.listener, LATER, &done));
    OK(plait_listener_close(p.listener, &error));
    FAILS(PLAIT_CLOSED, "listener", finish(p.b, accept));

    OK(plait_tag_send(p.to_b, 1, "last", 4, NULL, &done));
    OK(plait_close(p.to_b, NULL, &done));
    FAILS(PLAIT_CLOSED, "", plait_tag_send(p.to_b, 1, "late", 4, NULL, &done));
    FAILS(PLAIT_CLOSED, "", plait_connection_path(p.to_b, &path, &error));
    OK(plait_tag_recv_message(p.b, p.to_a, 0, 0, NULL, &done));
    CHECK(frame_is(0, "last", 4));
    plait_completion_clear(&done);
    FAILS(PLAIT_CLOSED, "", plait_tag_recv_message(p.b, p.to_a, 0, 0, NULL, &done));
    free_pair(p);
}

void test_backlog(void) {
    struct pair p = new_pair();
    plait_listener *listener;
    size_t count = 0;
    OK(plait_listen(p.b, "127.0.0.1:0", LISTEN_OPTIONS(.backlog = 1), &listener, &error));
    /* Nobody is taken, so only a refusal can end one of these. */
    for (int i = 0; i < 8; i++)
        pending(plait_connect(p.a, plait_listener_address(listener), LATER, &done));
    OK(plait_poll(p.a, &done, 1, sizeof done, PATIENCE, &count, &error));
    CHECK(count == 1);
    FAILS(PLAIT_LIMIT, "", done.status);
    plait_listener_free(listener);
    free_pair(p);
}

void test_addresses(void) {
    struct pair p = new_pair();
    const void *address;
    size_t length;
    plait_connection *out, *again;
    char byte = 0;
    OK(plait_worker_address(p.b, &address, &length, &error));
    OK(plait_connect_worker(p.a, address, length, &out, &error));
    OK(plait_tag_send(out, 3, "?", 1, NULL, &done));
    OK(plait_flush(out, NULL, &done));
    OK(plait_next_joined(p.b, NULL, &done));
    plait_connection *in = done.connection;
    OK(plait_tag_recv(p.b, NULL, 3, PLAIT_EXACT, &byte, 1, NULL, &done));
    CHECK(byte == '?' && done.sender == plait_connection_id(in));
    OK(plait_connection_from_id(p.b, done.sender, &again, &error));
    plait_connection_free(in);
    OK(plait_tag_send(again, 4, "!", 1, NULL, &done));
    OK(plait_tag_recv(p.a, out, 4, PLAIT_EXACT, &byte, 1, NULL, &done));
    CHECK(byte == '!');
    plait_connection_free(again);
    FAILS(PLAIT_CLOSED, "", plait_tag_recv(p.a, out, 4, PLAIT_EXACT, &byte, 1, NULL, &done));
    plait_connection_free(out);
    free_pair(p);
}

void test_killed_peer(void) {
    int channel[2];
    char address[64] = "";
    plait_worker *worker;
    CHECK(pipe(channel) == 0);
    pid_t child = fork();
    CHECK(child >= 0);
    plait_context *context = new_context();
    OK(plait_worker_new(context, NULL, &worker, &error));
    if (child == 0) {
        plait_listener *listener;
        alarm(100);
        OK(plait_listen(worker, "127.0.0.1:0", NULL, &listener, &error));
        CHECK(dprintf(channel[1], "%s", plait_listener_address(listener)) > 0);
        OK(plait_accept(listener, NULL, &done));
        plait_next_joined(worker, NULL, NULL);
        _exit(1);
    }
    close(channel[1]);
    CHECK(read(channel[0], address, sizeof address - 1) > 0);
    close(channel[0]);
    OK(plait_connect(worker, address, NULL, &done));
    plait_connection *peer = done.connection;
    unsigned char *data = pattern(LARGE);
    uint64_t send = pending(plait_tag_send(peer, 1, data, LARGE, LATER, &done));
    uint64_t receive = pending(plait_tag_recv_message(worker, peer, 0, 0, LATER, &done));
    uint64_t call = pending(plait_call(peer, 0, NULL, 0, LATER, &done));
    uint64_t from_any = pending(plait_tag_recv_message(worker, NULL, 0, 0, LATER, &done));
    CHECK(kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child);
    FAILS(PLAIT_PEER_LOST, "", finish(worker, send));
    free(data);
    FAILS(PLAIT_PEER_LOST, "", finish(worker, receive));
    FAILS(PLAIT_PEER_LOST, "", finish(worker, call));
    FAILS(PLAIT_PEER_LOST, "", plait_ended(peer, NULL, &done));
    EXPECT(PLAIT_PENDING, plait_wait(worker, from_any, 0, &done));
    plait_connection_free(peer);
    plait_worker_free(worker);
    plait_context_free(context);
}

void test_fork(void) {
    struct pair p = new_pair();
    char byte = 0;
    size_t count;
    int status;
    uint64_t receive = pending(plait_tag_recv(p.a, NULL, 0, 0, &byte, 1, LATER, &done));
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        FAILS(PLAIT_FORKED, "", plait_tag_send(p.to_a, 0, "c", 1, NULL, &done));
        FAILS(PLAIT_FORKED, "", plait_wait(p.a, receive, PLAIT_FOREVER, &done));
        FAILS(PLAIT_FORKED, "",
            plait_poll(p.a, &done, 1, sizeof done, PLAIT_FOREVER, &count, &error));
        FAILS(PLAIT_FORKED, "", plait_worker_arm(p.a, &(bool){0}, &error));
        FAILS(PLAIT_FORKED, "", plait_abort(p.to_b, &error));
        FAILS(PLAIT_FORKED, "", plait_worker_new(p.context, NULL, &(plait_worker *){0}, &error));
        free_pair(p);
        /* What it inherited stays allocated, so it leaves with no check for leaks. */
        execlp("true", "true", (char *)NULL);
        _exit(1);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    OK(plait_tag_send(p.to_a, 0, "p", 1, NULL, &done));
    OK(finish(p.a, receive));
    CHECK(byte == 'p');
    free_pair(p);
}
