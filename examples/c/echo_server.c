/* Sends every tagged message back to its sender from one loop over plait_poll, until it is
 * interrupted.
 * usage: echo_server [ADDRESS] */
#include <plait.h>
#include <stdio.h>
#include <stdlib.h>

/* A client has one operation at a time, whose token is the client's address. */
struct client {
    plait_connection *connection;
    plait_message *echoing;
};

static plait_worker *worker;

static void must(plait_status status, plait_error *const *error) {
    if (status < 0) {
        fprintf(stderr, "%s: %s\n", plait_status_name(status), plait_error_message(*error));
        exit(1);
    }
}

/* Takes a client's completion, and starts its operations until one is pending. */
static void serve(struct client *client, plait_completion done) {
    plait_options options = {.size = sizeof options, .token = (uintptr_t)client};
    while (done.status == PLAIT_OK) {
        plait_message_free(client->echoing);
        client->echoing = done.message;
        if (done.message) {
            plait_part text = done.frames[0];
            plait_tag_send(client->connection, done.value, text.data, text.length, &options, &done);
        } else {
            plait_tag_recv_message(worker, client->connection, 0, 0, &options, &done);
        }
    }
    if (done.status != PLAIT_PENDING) {
        if (done.status == PLAIT_CLOSED) {
            puts("a client left");
        } else {
            printf("a client was lost: %s\n", plait_error_message(done.error));
        }
        plait_completion_clear(&done);
        plait_message_free(client->echoing);
        plait_connection_free(client->connection);
        free(client);
    }
}

/* Likewise for the listener, whose token is zero. */
static void welcome(plait_listener *listener, plait_completion done) {
    plait_options options = {.size = sizeof options};
    for (; done.status != PLAIT_PENDING; plait_accept(listener, &options, &done)) {
        must(done.status, &done.error);
        if (done.connection) {
            plait_path_info path = {.size = sizeof path};
            if (plait_connection_path(done.connection, &path, NULL) == PLAIT_OK) {
                printf("a client came over %s\n", path.transport);
            }
            struct client *client = calloc(1, sizeof *client);
            if (!client) abort();
            client->connection = done.connection;
            serve(client, done);
        }
    }
}

int main(int argc, char **argv) {
    plait_error *error;
    plait_context *context;
    plait_listener *listener;
    must(plait_context_new(NULL, &context, &error), &error);
    must(plait_worker_new(context, NULL, &worker, &error), &error);
    const char *address = argc > 1 ? argv[1] : "127.0.0.1:7470";
    must(plait_listen(worker, address, NULL, &listener, &error), &error);
    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("listening on %s\n", plait_listener_address(listener));

    welcome(listener, (plait_completion){.size = sizeof(plait_completion)});
    for (;;) {
        plait_completion batch[16];
        size_t count;
        must(plait_poll(worker, batch, 16, sizeof *batch, PLAIT_FOREVER, &count, &error), &error);
        for (size_t i = 0; i < count; i++) {
            struct client *client = (struct client *)(uintptr_t)batch[i].token;
            if (client) {
                serve(client, batch[i]);
            } else {
                welcome(listener, batch[i]);
            }
        }
    }
}
