/* The C peer of the interop suite. README.md has the script. */
#include <plait.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LARGE = (3 << 20) + 5, REGION = 8 + 2 * LARGE, MOST_FRAMES = 2049 };
enum { KEY = 1, DONE, LAST };
enum { EVERY_RIGHT = PLAIT_READ | PLAIT_WRITE | PLAIT_ATOMIC };
static const size_t SIZES[] = {0, 13, LARGE};
static const size_t HEADERS[] = {0, 7, 32 << 10};
static const size_t COUNTS[] = {0, 2, 4, 2048, MOST_FRAMES};
static const uint64_t TAG = 0x8000000100000000;
static const uint32_t ID = 0x90000000;
static const uint64_t WORD = 0x80000000ffffffff;
static const uint64_t ADDEND = 0x100000002;
static const char REASON[] = "n\xc3\xb6";

static plait_context *context;
static plait_worker *worker;
static plait_connection *peer;
static plait_completion done = {.size = sizeof done};
static unsigned char cycle[LARGE + 251], room[LARGE + 65521];

static void check(bool holds, int line) {
    if (!holds) {
        fprintf(stderr, "peer.c:%d: failed. %s\n", line, plait_error_message(done.error));
        exit(1);
    }
}
#define CHECK(holds) check(holds, __LINE__)
#define MUST(call) CHECK((call) == PLAIT_OK)

static unsigned char *pattern(size_t seed) { return cycle + seed % 251; }

static bool is_pattern(plait_part part, size_t seed, size_t length) {
    return part.length == length && (!length || !memcmp(part.data, pattern(seed), length));
}

/* Every list of frames is a first part of this one. */
static plait_part frames[MOST_FRAMES];

static bool got_frames(size_t count) {
    bool same = done.frame_count == count;
    for (size_t i = 0; same && i < count; i++) {
        same = is_pattern(done.frames[i], i, frames[i].length);
    }
    return same;
}

static void report(const char *what, plait_status status) {
    printf("%s: %s\n", what, plait_status_name(status));
}

/* Receives a tagged message into `room`. */
static plait_status receive(uint64_t tag, uint64_t mask) {
    plait_completion_clear(&done);
    return plait_tag_recv(worker, peer, tag, mask, room, sizeof room, NULL, &done);
}

static plait_key *receive_key(void) {
    plait_key *key;
    MUST(receive(KEY, PLAIT_EXACT));
    MUST(plait_key_unpack(room, done.length, &key, &done.error));
    return key;
}

static plait_key *visit(void) {
    plait_key *key = receive_key();
    memset(room, 0, LARGE);
    MUST(plait_get(peer, key, 8, room, LARGE, NULL, &done));
    CHECK(is_pattern((plait_part){room, LARGE}, 30, LARGE));
    MUST(plait_put(peer, key, 8 + LARGE, pattern(31), LARGE, NULL, &done));
    MUST(plait_fetch_atomic(peer, key, 0, 8, PLAIT_ADD, ADDEND, 0, NULL, &done));
    CHECK(done.value == WORD);
    MUST(plait_flush(peer, NULL, &done));
    MUST(plait_tag_send(peer, DONE, NULL, 0, NULL, &done));
    return key;
}

static void lead(void) {
    for (size_t i = 0; i < 3; i++) {
        MUST(plait_tag_send(peer, TAG + i, pattern(i), SIZES[i], NULL, &done));
        MUST(plait_am_send(peer, ID + i, pattern(10 + i), HEADERS[i], pattern(20 + i), SIZES[i],
                           NULL, &done));
    }
    for (size_t i = 0; i < 5; i++) MUST(plait_send_frames(peer, frames, COUNTS[i], NULL, &done));
    MUST(plait_call(peer, ID, frames, 4, NULL, &done));
    CHECK(got_frames(MOST_FRAMES));
    plait_completion_clear(&done);
    report("failed call", plait_call(peer, 0, frames, 0, NULL, &done));
    CHECK(!strcmp(plait_error_message(done.error), REASON));

    plait_key_free(visit());
    plait_key *released = visit(), *read_only = receive_key();
    report("forbidden put", plait_put(peer, read_only, 0, pattern(0), 8, NULL, NULL));
    report("stale get", plait_get(peer, released, 0, room, 8, NULL, NULL));
    plait_key_free(released);
    plait_key_free(read_only);

    for (size_t sent = 0, piece = 1; sent < LARGE; sent += piece, piece *= 3) {
        size_t length = piece < LARGE - sent ? piece : LARGE - sent;
        MUST(plait_stream_send(peer, pattern(40 + sent), length, NULL, &done));
    }
    MUST(plait_shutdown(peer, NULL, &done));
    MUST(receive(LAST, PLAIT_EXACT));
    CHECK(is_pattern((plait_part){room, done.length}, 41, LARGE));
    report("after close", receive(LAST, PLAIT_EXACT));
    MUST(plait_close(peer, NULL, NULL));
}

static plait_memory_info describe(const plait_region *region) {
    plait_memory_info info = {.size = sizeof info};
    MUST(plait_region_info(region, &info, &done.error));
    return info;
}

static void host(plait_region *region) {
    plait_memory_info info = describe(region);
    uint64_t *word = info.data;
    unsigned char *bytes = (unsigned char *)(word + 1);
    *word = WORD;
    memcpy(bytes, pattern(30), LARGE);
    MUST(plait_tag_send(peer, KEY, info.key, info.key_length, NULL, &done));
    MUST(receive(DONE, PLAIT_EXACT));
    CHECK(*word == WORD + ADDEND);
    CHECK(!memcmp(bytes, pattern(30), LARGE) && !memcmp(bytes + LARGE, pattern(31), LARGE));
    plait_region_free(region);
}

static void follow(void) {
    for (size_t i = 0; i < 3; i++) {
        MUST(receive(0, 0));
        CHECK(done.value == TAG + i && is_pattern((plait_part){room, done.length}, i, SIZES[i]));
        MUST(plait_am_recv(worker, peer, NULL, &done));
        CHECK(done.value == ID + i && is_pattern(done.frames[0], 10 + i, HEADERS[i]));
        CHECK(is_pattern(done.frames[1], 20 + i, SIZES[i]));
        plait_completion_clear(&done);
    }
    for (size_t i = 0; i < 5; i++) {
        MUST(plait_recv_frames(peer, NULL, &done));
        CHECK(got_frames(COUNTS[i]));
        plait_completion_clear(&done);
    }
    MUST(plait_recv_request(peer, NULL, &done));
    CHECK(done.value == ID && got_frames(4));
    MUST(plait_reply(done.message, frames, MOST_FRAMES, NULL, NULL));
    plait_completion_clear(&done);
    MUST(plait_recv_request(peer, NULL, &done));
    CHECK(done.value == 0 && got_frames(0));
    MUST(plait_reply_error(done.message, REASON, NULL, NULL));
    plait_completion_clear(&done);

    plait_region *region;
    MUST(plait_region_allocate(context, REGION, EVERY_RIGHT, NULL, &region, &done.error));
    host(region);
    void *own = calloc(1, REGION);
    MUST(plait_region_register(context, own, REGION, EVERY_RIGHT, NULL, &region, &done.error));
    host(region);
    free(own);
    MUST(plait_region_allocate(context, 8, PLAIT_READ, NULL, &region, &done.error));
    plait_memory_info read_only = describe(region);
    MUST(plait_tag_send(peer, KEY, read_only.key, read_only.key_length, NULL, &done));

    size_t total = 0;
    while (total <= LARGE && !plait_stream_recv(peer, room + total, 65521, NULL, &done)) {
        total += done.length;
    }
    CHECK(done.status == PLAIT_CLOSED && is_pattern((plait_part){room, total}, 40, LARGE));
    plait_region_free(region);
    report("after shutdown", receive(LAST, PLAIT_EXACT));
    MUST(plait_tag_send(peer, LAST, pattern(41), LARGE, NULL, NULL));
    MUST(plait_close(peer, NULL, NULL));
}

static void wait_for_loss(void) {
    const char *names[] = {"tagged", "stream", "frames", "call"};
    plait_options at_once = {.size = sizeof at_once};
    plait_completion pending[] = {done, done, done, done};
    plait_tag_recv(worker, peer, LAST, PLAIT_EXACT, room, 8, &at_once, &pending[0]);
    plait_stream_recv(peer, room + 8, 8, &at_once, &pending[1]);
    plait_recv_frames(peer, &at_once, &pending[2]);
    plait_call(peer, 0, frames, 0, &at_once, &pending[3]);
    puts("waiting");
    for (size_t i = 0; i < 4; i++) {
        CHECK(pending[i].status == PLAIT_PENDING);
        report(names[i], plait_wait(worker, pending[i].operation, PLAIT_FOREVER, NULL));
    }
    report("later send", plait_tag_send(peer, LAST, NULL, 0, NULL, NULL));
    MUST(plait_abort(peer, &done.error));
}

int main(void) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (size_t i = 0; i < sizeof cycle; i++) cycle[i] = i % 251;
    for (size_t i = 0; i < MOST_FRAMES; i++) {
        frames[i] = (plait_part){pattern(i), i == 2 ? LARGE : i % 7};
    }
    plait_listener *listener;
    MUST(plait_context_new(NULL, &context, &done.error));
    MUST(plait_worker_new(context, NULL, &worker, &done.error));
    MUST(plait_listen(worker, "127.0.0.1:0", NULL, &listener, &done.error));
    printf("listening on %s\n", plait_listener_address(listener));

    char part[8], address[32];
    while (scanf("%7s %31s", part, address) == 2) {
        MUST(strcmp(address, "-") ? plait_connect(worker, address, NULL, &done)
                                  : plait_accept(listener, NULL, &done));
        peer = done.connection;
        done.connection = NULL;
        plait_path_info path = {.size = sizeof path};
        MUST(plait_connection_path(peer, &path, &done.error));
        printf("over: %s\n", path.transport);
        (!strcmp(part, "lead") ? lead : !strcmp(part, "follow") ? follow : wait_for_loss)();
        plait_completion_clear(&done);
        plait_connection_free(peer);
        puts("done");
    }
    plait_listener_free(listener);
    plait_worker_free(worker);
    plait_context_free(context);
    return 0;
}
