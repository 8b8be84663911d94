/* Sends a few tagged messages to echo_server with blocking calls, and prints what comes back.
 * usage: echo_client [ADDRESS] */
#include <plait.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void must(plait_status status, plait_error *const *error) {
    if (status < 0) {
        fprintf(stderr, "%s: %s\n", plait_status_name(status), plait_error_message(*error));
        exit(1);
    }
}

int main(int argc, char **argv) {
    const char *address = argc > 1 ? argv[1] : "127.0.0.1:7470";
    plait_error *error;
    plait_context *context;
    plait_worker *worker;
    must(plait_context_new(NULL, &context, &error), &error);
    must(plait_worker_new(context, NULL, &worker, &error), &error);

    plait_options patient = {
        .size = sizeof patient, .wait_ns = PLAIT_FOREVER, .timeout_ns = 10000000000};
    plait_completion done = {.size = sizeof done};
    must(plait_connect(worker, address, &patient, &done), &done.error);
    plait_connection *server = done.connection;

    const char *texts[] = {"one", "two", "three"};
    for (int tag = 1; tag <= 3; tag++) {
        const char *text = texts[tag - 1];
        must(plait_tag_send(server, tag, text, strlen(text), &patient, &done), &done.error);

        /* A receive that names its sender fails if that peer goes away. */
        char echo[64];
        must(plait_tag_recv(worker, server, tag, PLAIT_EXACT, echo, sizeof echo, &patient, &done),
             &done.error);
        printf("tag %d: %.*s\n", tag, (int)done.length, echo);
    }

    must(plait_close(server, &patient, &done), &done.error);
    plait_connection_free(server);
    plait_worker_free(worker);
    plait_context_free(context);
    return 0;
}
