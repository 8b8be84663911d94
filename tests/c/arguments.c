/* Settings, structs of other sizes, and bad input. */
#include "test.h"

void test_settings(void) {
    plait_settings *settings, *copy;
    plait_context *context;
    const char *value;
    CHECK(strcmp(plait_version(), VERSION) == 0 && plait_wire_version() > 0);
    char numbers[32];
    sprintf(numbers, "%d.%d.%d", PLAIT_VERSION_MAJOR, PLAIT_VERSION_MINOR, PLAIT_VERSION_PATCH);
    CHECK(strlen(numbers) == strcspn(VERSION, "-+") && !strncmp(numbers, VERSION, strlen(numbers)));
    setenv("PLAIT_MAX_HANDSHAKES", "77", 1);
    OK(plait_settings_from_env(&settings, &error));
    setenv("PLAIT_MAX_HANDSHAKES", "many", 1);
    FAILS(PLAIT_INVALID_INPUT, "many", plait_context_new(NULL, &context, &error));
    CHECK(context == NULL);
    unsetenv("PLAIT_MAX_HANDSHAKES");

    char path[] = "/tmp/plait-settings-XXXXXX";
    int file = mkstemp(path);
    CHECK(dprintf(file, "transports = [\"tcp\"]\n") > 0 && close(file) == 0);
    OK(plait_settings_load(settings, path, &error));
    unlink(path);
    FAILS(PLAIT_INVALID_INPUT, path, plait_settings_load(settings, path, &error));
    FAILS(PLAIT_INVALID_INPUT, "colour", plait_settings_set(settings, "colour", "red", &error));
    FAILS(PLAIT_INVALID_INPUT, "UTF-8", plait_settings_set(settings, "spin_time", "\xff", &error));

    OK(plait_context_new(settings, &context, &error));
    OK(plait_context_settings(context, &copy, &error));
    OK(plait_settings_get(copy, "max_handshakes", &value, &error));
    OK(plait_settings_set(copy, "max_handshakes", "78", &error));
    CHECK(strcmp(value, "77") == 0);

    plait_setting_info info = {.size = sizeof info};
    size_t index, from_variable = 0, enabled = 0;
    for (index = 0; index < plait_setting_count(); index++) {
        OK(plait_setting_at(settings, index, &info, &error));
        CHECK(*info.name && *info.value && *info.default_value && *info.help);
        from_variable += !strcmp(info.source, "PLAIT_MAX_HANDSHAKES") && !strcmp(info.value, "77");
    }
    CHECK(from_variable == 1);
    FAILS(PLAIT_INVALID_INPUT, "no setting", plait_setting_at(settings, index, &info, &error));

    plait_transport_info way = {.size = sizeof way};
    for (index = 0; index < plait_transport_count(); index++) {
        OK(plait_transport_at(settings, index, &way, &error));
        enabled += way.enabled && way.crosses_hosts && strcmp(way.name, "tcp") == 0;
        CHECK(!way.enabled || strcmp(way.name, "shm"));
        CHECK(strncmp(way.protocols, "0: ", 3) == 0);
    }
    CHECK(enabled == 1);
    FAILS(PLAIT_INVALID_INPUT, "no transport", plait_transport_at(settings, index, &way, &error));

    plait_device_info device = {.size = sizeof device};
    size_t devices, loopbacks = 0;
    OK(plait_device_count(&devices, &error));
    for (index = 0; index < devices; index++) {
        OK(plait_device_at(settings, index, &device, &error));
        loopbacks += device.loopback && *device.name && strstr(device.addresses, "127.0.0.1\n");
    }
    CHECK(loopbacks == 1);
    FAILS(PLAIT_INVALID_INPUT, "no device", plait_device_at(settings, SIZE_MAX, &device, &error));
    plait_settings_free(copy);
    plait_settings_free(settings);
    plait_context_free(context);
}

/* Short structs lie on the heap, where valgrind sees any access past their ends. */
static void *shortened(size_t size) {
    size_t *it = calloc(1, size);
    *it = size;
    return it;
}

static void check_worker_and_listen_options(struct pair p) {
    const char *any = "127.0.0.1:0";
    plait_worker *worker;
    plait_listener *listener;
    void *least = shortened(sizeof(size_t));
    OK(plait_worker_new(p.context, least, &worker, &error));
    OK(plait_listen(worker, any, least, &listener, &error));
    plait_listener_free(listener);
    plait_worker_free(worker);
    free(least);

    struct { plait_listen_options known; uint64_t extra; } later = {{.size = sizeof later}, 1};
    FAILS(PLAIT_UNSUPPORTED, "later", plait_listen(p.a, any, &later.known, &listener, &error));
    FAILS(PLAIT_UNSUPPORTED, "flag",
          plait_listen(p.a, any, LISTEN_OPTIONS(.flags = 1), &listener, &error));
    FAILS(PLAIT_UNSUPPORTED, "flag",
          plait_worker_new(p.context, WORKER_OPTIONS(.flags = 1), &worker, &error));
    FAILS(PLAIT_UNSUPPORTED, "later",
          plait_worker_new(p.context, WORKER_OPTIONS(.reserved = 1), &worker, &error));
    FAILS(PLAIT_INVALID_INPUT, "sizeof",
          plait_worker_new(p.context, &(plait_worker_options){0}, &worker, &error));
    CHECK(!worker && !listener);
}

void test_growth(void) {
    struct pair p = new_pair();
    check_worker_and_listen_options(p);
    size_t least = offsetof(plait_completion, length), count;
    plait_options *old_options = shortened(offsetof(plait_options, timeout_ns));
    plait_completion *old = shortened(least);
    plait_path_info *old_path = shortened(offsetof(plait_path_info, local_address));
    memcpy((char *)old_options + offsetof(plait_options, token), &(uint64_t){5}, 8);
    EXPECT(PLAIT_PENDING, plait_tag_recv_message(p.a, NULL, 1, PLAIT_EXACT, old_options, old));
    OK(plait_tag_send(p.to_a, 1, "x", 1, NULL, NULL));
    OK(plait_poll(p.a, old, 1, least, PATIENCE, &count, &error));
    CHECK(count == 1 && old->size == least && old->token == 5 && old->message);
    plait_completion_clear(old);
    CHECK(old->message == NULL);
    OK(plait_connection_path(p.to_b, old_path, &error));
    CHECK(strcmp(old_path->transport, transport) == 0);

    struct { plait_options known; uint64_t extra; } options = {.known.size = sizeof options};
    struct { plait_completion known; uint64_t extra; } batch[2];
    memset(batch, 0xff, sizeof batch);
    for (options.known.token = 0; options.known.token < 2; options.known.token++) {
        uint64_t id = pending(plait_am_recv(p.a, p.to_b, &options.known, &done));
        OK(plait_cancel(p.a, id, &error));
    }
    OK(plait_poll(p.a, &batch[0].known, 2, sizeof *batch, PATIENCE, &count, &error));
    CHECK(count == 2);
    for (size_t i = 0; i < count; i++) {
        CHECK(batch[i].known.token == i && batch[i].known.status == PLAIT_CANCELED);
        CHECK(batch[i].known.size == sizeof *batch && batch[i].extra == 0);
        plait_completion_clear(&batch[i].known);
    }
    options.extra = 1;
    FAILS(PLAIT_UNSUPPORTED, "later version", plait_flush(p.to_b, &options.known, &done));
    FAILS(PLAIT_UNSUPPORTED, "flag", plait_flush(p.to_b, OPTIONS(.flags = 1 << 30), &done));
    FAILS(PLAIT_UNSUPPORTED, "later version", plait_flush(p.to_b, OPTIONS(.reserved = 1), &done));
    options.known.size = 0;
    FAILS(PLAIT_INVALID_INPUT, "sizeof", plait_flush(p.to_b, &options.known, &done));
    FAILS(PLAIT_INVALID_INPUT, "sizeof", plait_poll(p.a, old, 1, least - 8, 0, &count, &error));
    old->size = least - 8;
    EXPECT(PLAIT_INVALID_INPUT, plait_flush(p.to_b, NULL, old));
    free(old_options);
    free(old);
    free(old_path);
    free_pair(p);
}

#define BAD(text, call) FAILS(PLAIT_INVALID_INPUT, text, call)

void test_bad_input(void) {
    struct pair p = new_pair();
    plait_connection *connection;
    plait_listener *listener;
    plait_region *region;
    plait_key *key;
    size_t count;
    char bytes[64] = "neither an address nor a key";

    BAD("`context`", plait_worker_new(NULL, NULL, &(plait_worker *){0}, &error));
    BAD("`worker`", plait_worker_new(p.context, NULL, NULL, &error));
    BAD("`settings`", plait_settings_set(NULL, "spin_time", "1us", &error));
    BAD("`connection`", plait_tag_send(NULL, 0, bytes, 1, NULL, &done));
    BAD("`listener`", plait_accept(NULL, NULL, &done));
    BAD("`client`", plait_client_reject(NULL, &error));
    BAD("`message`", plait_reply(NULL, NULL, 0, NULL, &done));
    BAD("`data`", plait_tag_send(p.to_b, 0, NULL, 1, NULL, &done));
    BAD("`data`",
        plait_stream_send(p.to_b, &(plait_part){NULL, 1}, 1, OPTIONS(.layout = PLAIT_PARTS), &done));
    BAD("`frames`", plait_send_frames(p.to_b, NULL, 2, NULL, &done));
    BAD("`header`", plait_am_send(p.to_b, 0, NULL, 1, NULL, 0, NULL, &done));
    BAD("`key`", plait_put(p.to_b, NULL, 0, bytes, 1, NULL, &done));
    BAD("`address`", plait_connect(p.a, NULL, NULL, &done));
    BAD("`info`", plait_connection_path(p.to_b, NULL, &error));
    BAD("`completions`", plait_poll(p.a, NULL, 1, sizeof done, 0, &count, &error));
    BAD("`count`", plait_poll(p.a, &done, 1, sizeof done, 0, NULL, &error));
    BAD("room", plait_poll(p.a, &done, 0, sizeof done, 0, &count, &error));
    BAD("length", plait_tag_send(p.to_b, 0, bytes, SIZE_MAX, NULL, &done));
    FAILS(PLAIT_LIMIT, "no memory",
          plait_send_frames(p.to_b, &(plait_part){0}, SIZE_MAX / 128, NULL, &done));
    BAD("exclude", plait_am_send(p.to_b, 0, NULL, 0, NULL, 0,
                                 OPTIONS(.flags = PLAIT_EAGER | PLAIT_RENDEZVOUS), &done));
    BAD("layout", plait_tag_send(p.to_b, 0, bytes, 1, OPTIONS(.layout = 3), &done));
    BAD("pack", plait_tag_send(p.to_b, 0, bytes, 1, OPTIONS(.layout = PLAIT_PACKED), &done));
    BAD("rights", plait_region_allocate(p.context, 8, 8, NULL, &region, &error));
    BAD("UTF-8", plait_listen(p.a, "\xc0\x80", NULL, &listener, &error));
    BAD("ip:port", plait_connect(p.a, "127.0.0.1:1", OPTIONS(.local_address = "here"), &done));
    BAD("", plait_connect_worker(p.a, bytes, sizeof bytes, &connection, &error));
    BAD("", plait_key_unpack(bytes, sizeof bytes, &key, &error));
    BAD("", plait_connection_from_id(p.a, 0, &connection, &error));
    BAD("", plait_connection_from_id(p.a, UINT64_MAX, &connection, &error));
    BAD("another worker", plait_tag_recv(p.a, p.to_a, 0, 0, bytes, 1, NULL, &done));
    BAD("", plait_am_send(p.to_b, PLAIT_RESERVED_IDS, NULL, 0, NULL, 0, NULL, &done));

    uint64_t ours = pending(plait_am_recv(p.a, p.to_b, LATER, &done));
    uint64_t theirs = pending(plait_am_recv(p.b, p.to_a, LATER, &done));
    OK(plait_cancel(p.a, ours, &error));
    FAILS(PLAIT_CANCELED, "", finish(p.a, ours));
    pending(plait_am_recv(p.a, p.to_b, LATER, &done));
    uint64_t stale[] = {0, 1, UINT64_MAX, ours, theirs};
    for (size_t i = 0; i < 5; i++) {
        BAD("no pending", plait_cancel(p.a, stale[i], &error));
        BAD("no pending", plait_set_timeout(p.a, stale[i], 0, &error));
        BAD("no pending", plait_wait(p.a, stale[i], 0, &done));
        CHECK(done.operation == 0);
    }

    /* The places for errors are optional, and NULL can be freed and asked. */
    EXPECT(PLAIT_INVALID_INPUT, plait_wake(NULL, NULL));
    EXPECT(PLAIT_INVALID_INPUT, plait_close(NULL, NULL, NULL));
    plait_completion_clear(NULL);
    plait_settings_free(NULL);
    plait_client_free(NULL);
    plait_message_free(NULL);
    plait_region_free(NULL);
    plait_key_free(NULL);
    free_pair((struct pair){0});
    CHECK(!plait_connection_id(NULL) && !*plait_listener_address(NULL));
    CHECK(plait_error_status(NULL) == PLAIT_OK && !*plait_error_message(NULL));
    for (plait_status status = PLAIT_SYSTEM - 1; status <= PLAIT_PENDING; status++) {
        CHECK(!strcmp(plait_status_name(status), "unknown") == (status < PLAIT_SYSTEM));
    }
    free_pair(p);
}
