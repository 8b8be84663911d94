/* usage: api TRANSPORT [TEST | -TEST]    only that test, or all but it
 *        api TRANSPORT gpu               the tests that need a GPU, which run only when chosen */
#include "test.h"
#include <signal.h>
#include <stdarg.h>

const char *transport;
plait_completion done = {.size = sizeof done};
__thread plait_error *error;

void check(bool holds, const char *what, const char *file, int line) {
    if (!holds) {
        fprintf(stderr, "%s:%d: failed on %s: %s\n", file, line, transport, what);
        _exit(1);
    }
}

void expect(plait_status wanted, plait_status got, const char *what, const char *file, int line) {
    if (got != wanted) {
        fprintf(stderr, "got \"%s\" for \"%s\": %s\n", plait_status_name(got),
                plait_status_name(wanted), plait_error_message(error ? error : done.error));
    }
    check(got == wanted, what, file, line);
}

void fails(plait_status wanted, const char *text, plait_status got, const char *what,
           const char *file, int line) {
    expect(wanted, got, what, file, line);
    plait_error *why = error ? error : done.error;
    const char *message = plait_error_message(why);
    check(plait_error_status(why) == wanted && (error || done.status == wanted), what, file, line);
    check(*message && strstr(message, text), message, file, line);
    if (!error) plait_completion_clear(&done);
    plait_error_free(error);
    error = NULL;
}

plait_context *new_context(void) {
    return new_context_with(NULL);
}

plait_context *new_context_with(const char *name, ...) {
    va_list rest;
    plait_settings *settings;
    plait_context *context;
    OK(plait_settings_new(&settings, &error));
    OK(plait_settings_set(settings, "net_devices", "lo", &error));
    OK(plait_settings_set(settings, "rndv_threshold", "64 KiB", &error));
    OK(plait_settings_set(settings, "transports",
        strcmp(transport, "tcp") ? "all" : "tcp", &error));
    va_start(rest, name);
    for (; name; name = va_arg(rest, const char *))
        OK(plait_settings_set(settings, name, va_arg(rest, const char *), &error));
    va_end(rest);
    OK(plait_context_new(settings, &context, &error));
    plait_settings_free(settings);
    return context;
}

uint64_t pending(plait_status status) {
    EXPECT(PLAIT_PENDING, status);
    CHECK(done.status == PLAIT_PENDING && done.operation != 0);
    return done.operation;
}

plait_status finish(plait_worker *worker, uint64_t operation) {
    plait_status status = plait_wait(worker, operation, PATIENCE, &done);
    CHECK(done.operation == operation);
    return status;
}

struct pair new_pair(void) {
    return new_pair_of(new_context());
}

struct pair new_pair_of(plait_context *context) {
    struct pair it = {.context = context};
    OK(plait_worker_new(it.context, NULL, &it.a, &error));
    OK(plait_worker_new(it.context, NULL, &it.b, &error));
    OK(plait_worker_start_thread(it.b, &error));
    OK(plait_listen(it.b, "127.0.0.1:0", NULL, &it.listener, &error));
    uint64_t connect =
        pending(plait_connect(it.a, plait_listener_address(it.listener), LATER, &done));
    OK(plait_accept(it.listener, NULL, &done));
    it.to_a = done.connection;
    OK(finish(it.a, connect));
    it.to_b = done.connection;
    plait_path_info path = {.size = sizeof path};
    OK(plait_connection_path(it.to_b, &path, &error));
    CHECK(strcmp(path.transport, transport) == 0 && strcmp(path.devices, "") == 0);
    if (strcmp(transport, "tcp") == 0) CHECK(strncmp(path.passed_over, "shm: ", 5) == 0);
    return it;
}

/* Owners go first, since any order must work. */
void free_pair(struct pair it) {
    plait_context_free(it.context);
    plait_worker_free(it.a);
    plait_worker_free(it.b);
    plait_listener_free(it.listener);
    plait_connection_free(it.to_a);
    plait_connection_free(it.to_b);
}

unsigned char *pattern(size_t length) {
    unsigned char *bytes = malloc(length);
    for (size_t i = 0; i < length; i++) bytes[i] = (unsigned char)(i % 251);
    return bytes;
}

bool frame_is(size_t index, const void *data, size_t length) {
    return index < done.frame_count && done.frames[index].length == length &&
           (length ? memcmp(done.frames[index].data, data, length) == 0 : !done.frames[index].data);
}

static const char *running;

static void on_alarm(int signal) {
    const char *words[] = {running, " hangs on ", transport, "\n"};
    for (int i = 0; i < 4; i++) {
        if (write(STDERR_FILENO, words[i], strlen(words[i])) < 0) break;
    }
    _exit(128 + signal);
}

static bool is_chosen(const char *choice) {
    if (strncmp(running, "gpu_", 4) == 0) return !strcmp(choice, "gpu") || !strcmp(choice, running);
    return *choice == '-' ? strcmp(choice + 1, running) != 0 : strcmp(choice, running) == 0;
}

#define TEST(name) {#name, test_##name}

int main(int argc, char **argv) {
    CHECK(argc >= 2);
    transport = argv[1];
    const struct {
        const char *name;
        void (*run)(void);
    } tests[] = {TEST(killed_peer), TEST(fork),      TEST(settings),   TEST(growth),
                 TEST(bad_input),   TEST(clients),   TEST(addresses),  TEST(tags),
                 TEST(layouts),     TEST(messages),  TEST(stream),     TEST(one_sided),
                 TEST(cancel),      TEST(polling),   TEST(descriptor), TEST(stop),
                 TEST(claims),      TEST(counters),  TEST(counters_file),
                 TEST(security),    TEST(forming),   TEST(collectives), TEST(requests),
                 TEST(group_input), TEST(group_failures), TEST(no_gpu),
                 TEST(backlog),     TEST(manual),    TEST(gpu_manual),
                 TEST(gpu_messages), TEST(gpu_streams), TEST(gpu_regions), TEST(gpu_refusals)};
    size_t count = 0;
    signal(SIGALRM, on_alarm);
    for (size_t i = 0; i < sizeof tests / sizeof *tests; i++) {
        running = tests[i].name;
        if (!is_chosen(argc > 2 ? argv[2] : "-")) continue;
        done = (plait_completion){.size = sizeof done};
        alarm(90);
        tests[i].run();
        count++;
    }
    CHECK(count > 0);
    printf("%zu tests passed on %s\n", count, transport);
    return 0;
}
