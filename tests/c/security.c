/* Secrets and encryption. */
#include "test.h"

#define SECRET "correct horse battery staple"

static plait_context *guarded(const char *secret) {
    /* Cryptography is slow under valgrind. */
    return new_context_with("secret", secret, "encryption", "required", "handshake_timeout", "80s",
                            NULL);
}

static void check_path(plait_connection *connection, bool authenticated, bool encrypted) {
    plait_path_info path = {.size = sizeof path};
    OK(plait_connection_path(connection, &path, &error));
    CHECK(path.authenticated == authenticated && path.encrypted == encrypted);
}

static void check_that_it_is_hidden(plait_context *context) {
    plait_settings *settings;
    const char *value;
    OK(plait_context_settings(context, &settings, &error));
    OK(plait_settings_get(settings, "secret", &value, &error));
    CHECK(strcmp(value, "(hidden)") == 0);
    plait_status status = plait_settings_set(settings, "secret", SECRET "\xff", &error);
    CHECK(!strstr(plait_error_message(error), "horse"));
    FAILS(PLAIT_INVALID_INPUT, "UTF-8", status);
    plait_settings_free(settings);
}

void test_security(void) {
    struct pair p = new_pair();
    check_path(p.to_b, false, false);
    free_pair(p);

    char room[8];
    p = new_pair_of(guarded(SECRET));
    check_path(p.to_a, true, strcmp(transport, "tcp") == 0);
    check_path(p.to_b, true, strcmp(transport, "tcp") == 0);
    OK(plait_tag_send(p.to_b, 1, "hello", 5, NULL, &done));
    OK(plait_tag_recv(p.b, p.to_a, 1, PLAIT_EXACT, room, sizeof room, NULL, &done));
    CHECK(done.length == 5 && memcmp(room, "hello", 5) == 0);
    check_that_it_is_hidden(p.context);

    plait_context *context = guarded("wrong horse battery staple");
    plait_worker *worker;
    OK(plait_worker_new(context, NULL, &worker, &error));
    plait_status status = plait_connect(worker, plait_listener_address(p.listener), NULL, &done);
    CHECK(!strstr(plait_error_message(done.error), "horse"));
    FAILS(PLAIT_ACCESS_DENIED, "the same secret", status);
    plait_worker_free(worker);
    plait_context_free(context);
    free_pair(p);
}
