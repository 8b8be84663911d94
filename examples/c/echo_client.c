/* Sends a tagged message to echo_server with blocking calls, and prints the answer.
 * usage: echo_client [ADDRESS [TEXT]] */
#include <plait.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ECHO = 1 };

static void must(plait_status status, plait_error *const *error) {
    if (status < 0) {
        fprintf(stderr, "%s: %s\n", plait_status_name(status), plait_error_message(*error));
        exit(1);
    }
}

int main(int argc, char **argv) {
    const char *address = argc > 1 ? argv[1] : "127.0.0.1:7472";
    const char *text = argc > 2 ? argv[2] : "hello";
    plait_error *error;
    plait_context *context;
    plait_worker *worker;
    must(plait_context_new(NULL, &context, &error), &error);
    must(plait_worker_new(context, &worker, &error), &error);

    plait_completion done = {.size = sizeof done};
    must(plait_connect(worker, address, NULL, &done), &done.error);
    plait_connection *server = done.connection;
    plait_path_info path = {.size = sizeof path};
    must(plait_connection_path(server, &path, &error), &error);
    must(plait_tag_send(server, ECHO, text, strlen(text), NULL, &done), &done.error);

    char answer[4096];
    plait_options briefly = {
        .size = sizeof briefly, .wait_ns = PLAIT_FOREVER, .timeout_ns = 10000000000};
    must(plait_tag_recv(worker, server, ECHO, PLAIT_EXACT, answer, sizeof answer, &briefly, &done),
         &done.error);
    printf("\"%.*s\" came back over %s\n", (int)done.length, answer, path.transport);

    must(plait_close(server, NULL, &done), &done.error);
    plait_connection_free(server);
    plait_worker_free(worker);
    plait_context_free(context);
    return 0;
}
