/* GPU memory. All but test_no_gpu need a driver, such as that of tests/gpu/simulate. */
#include "test.h"

#include "cuda.h"

#define BAD(text, call) FAILS(PLAIT_INVALID_INPUT, text, call)
#define AFTER(hold) OPTIONS(.flags = PLAIT_AFTER_STREAM, .stream = (hold)->stream)

static const size_t SIZES[] = {8, 20000, LARGE};

/* It has `bytes`, or else zeros. */
static void *on_gpu(int gpu, bool managed, const void *bytes, size_t length) {
    uintptr_t address = cuda_allocate(gpu, length, managed);
    void *zeros = calloc(1, length);
    cuda_copy(gpu, address, (uintptr_t)(bytes ? bytes : zeros), length);
    free(zeros);
    return (void *)address;
}

static void free_on_gpu(void *memory) {
    cuda_free(cuda_gpu_of((uintptr_t)memory), (uintptr_t)memory);
}

/* It zeroes them afterwards, for the next receive. */
static bool got(void *memory, const void *bytes, size_t length) {
    unsigned char *copy = malloc(length);
    cuda_copy(0, (uintptr_t)copy, (uintptr_t)memory, length);
    bool is_same = memcmp(copy, bytes, length) == 0;
    cuda_copy(0, (uintptr_t)memory, (uintptr_t)memset(copy, 0, length), length);
    free(copy);
    return is_same;
}

static plait_memory_type type_of(const void *address) {
    plait_memory_type type;
    OK(plait_memory_type_of(address, &type, &error));
    return type;
}

static plait_key *key_of(plait_region *region, plait_memory_info *info) {
    plait_key *key;
    *info = (plait_memory_info){.size = sizeof *info};
    OK(plait_region_info(region, info, &error));
    OK(plait_key_unpack(info->key, info->key_length, &key, &error));
    return key;
}

/* tests/c/run hides any real GPU from this one. */
void test_no_gpu(void) {
    struct pair p = new_pair();
    plait_region *region;
    plait_region_options *cuda = REGION_OPTIONS(.memory_type = PLAIT_MEMORY_CUDA);
    char bytes[8] = "";
    size_t count = 1;
    CHECK(type_of(bytes) == PLAIT_MEMORY_HOST && type_of(NULL) == PLAIT_MEMORY_HOST);
    OK(plait_tag_send(p.to_b, 0, bytes, 8, OPTIONS(.memory_type = PLAIT_MEMORY_PINNED,
                                                   .wait_ns = PATIENCE), &done));
    FAILS(PLAIT_UNSUPPORTED, "CUDA driver", plait_gpu_count(&count, &error));
    CHECK(count == 0);
    FAILS(PLAIT_UNSUPPORTED, "CUDA driver",
          plait_tag_send(p.to_b, 0, bytes, 8, OPTIONS(.memory_type = PLAIT_MEMORY_CUDA), &done));
    FAILS(PLAIT_UNSUPPORTED, "CUDA driver",
          plait_region_allocate(p.context, 8, 0, cuda, &region, &error));
    FAILS(PLAIT_UNSUPPORTED, "CUDA driver",
          plait_region_register(p.context, bytes, 8, 0, cuda, &region, &error));

    BAD("memory type 9", plait_tag_send(p.to_b, 0, bytes, 8, OPTIONS(.memory_type = 9), &done));
    BAD("PLAIT_AFTER_STREAM", plait_tag_send(p.to_b, 0, bytes, 8, OPTIONS(.stream = &p), &done));
    BAD("follow a stream",
        plait_tag_send(p.to_b, 0, bytes, 8, OPTIONS(.flags = PLAIT_AFTER_STREAM), &done));
    BAD("PLAIT_PACKED", plait_tag_send(p.to_b, 0, bytes, 8,
        OPTIONS(.layout = PLAIT_PACKED, .memory_type = PLAIT_MEMORY_CUDA), &done));
    BAD("PLAIT_ON_GPU",
        plait_region_allocate(p.context, 8, 0, REGION_OPTIONS(.gpu = 1), &region, &error));
    BAD("needs a type", plait_region_allocate(p.context, 8, 0,
        REGION_OPTIONS(.flags = PLAIT_ON_GPU), &region, &error));
    FAILS(PLAIT_UNSUPPORTED, "flag", plait_region_allocate(p.context, 8, 0,
          REGION_OPTIONS(.flags = PLAIT_EAGER), &region, &error));
    cuda->address = bytes;
    BAD("`address`", plait_region_allocate(p.context, 8, 0, cuda, &region, &error));
    free_pair(p);
}

/* Each kind of message, from `data` to `room`, neither of which the processor may touch. */
static void exchange(struct pair p, const unsigned char *bytes, char *data, char *room,
                     size_t length, plait_memory_type from, plait_memory_type to) {
    plait_options *send = OPTIONS(.memory_type = from, .wait_ns = PATIENCE);
    plait_options *take = OPTIONS(.memory_type = to, .wait_ns = PATIENCE);
    plait_options *start = OPTIONS(.memory_type = from);
    /* `b` sends, since it moves by itself. */
    plait_tag_send(p.to_a, 1, data, length, start, NULL);
    OK(plait_tag_recv(p.a, NULL, 1, PLAIT_EXACT, room, length, take, &done));
    CHECK(done.length == length && got(room, bytes, length));

    plait_am_send(p.to_a, 2, "head", 4, data, length, start, NULL);
    OK(plait_am_claim(p.a, NULL, NULL, &done));
    CHECK(frame_is(0, "head", 4));
    plait_message *claimed = done.message;
    OK(plait_fetch(claimed, room, length, take, &done));
    CHECK(got(room, bytes, length));
    plait_message_free(claimed);

    plait_stream_send(p.to_a, data, length, start, NULL);
    OK(plait_stream_recv(p.to_b, room, 1, take, &done));
    OK(plait_stream_recv_all(p.to_b, room + 1, length - 1, take, &done));
    CHECK(got(room, bytes, length));

    plait_part halves[] = {{data, length / 2}, {data + length / 2, length / 2}};
    plait_call(p.to_a, 3, halves, 2, start, NULL);
    OK(plait_recv_request(p.to_b, NULL, &done));
    CHECK(frame_is(0, bytes, length / 2) && frame_is(1, bytes + length / 2, length / 2));
    plait_message *request = done.message;
    OK(plait_reply(request, halves, 1, send, &done));
    plait_message_free(request);
    size_t count;
    do {
        plait_completion_clear(&done);
        OK(plait_poll(p.b, &done, 1, sizeof done, PATIENCE, &count, &error));
        CHECK(count == 1 && done.status == PLAIT_OK);
    } while (!done.message);
    CHECK(frame_is(0, bytes, length / 2));
    plait_completion_clear(&done);
}

void test_gpu_messages(void) {
    cuda_start();
    struct pair p = new_pair();
    OK(plait_worker_start_thread(p.a, &error));
    unsigned char *bytes = pattern(LARGE);
    char *data = on_gpu(0, false, bytes, LARGE), *room = on_gpu(1, false, NULL, LARGE);
    char *managed = on_gpu(0, true, NULL, LARGE);
    CHECK(type_of(data + 9) == PLAIT_MEMORY_CUDA && type_of(managed) == PLAIT_MEMORY_MANAGED);
    CHECK(type_of(bytes) == PLAIT_MEMORY_HOST);
    for (size_t i = 0; i < 3; i++) {
        exchange(p, bytes, data, room, SIZES[i], PLAIT_MEMORY_AUTO, PLAIT_MEMORY_AUTO);
        exchange(p, bytes, data, managed, SIZES[i], PLAIT_MEMORY_CUDA, PLAIT_MEMORY_MANAGED);
        exchange(p, bytes, (char *)bytes, room, SIZES[i], PLAIT_MEMORY_HOST, PLAIT_MEMORY_CUDA);
    }

    unsigned char tail[100];
    plait_part from[] = {{bytes, 10}, {data + 10, LARGE - 10}};
    plait_part into[] = {{room, LARGE - 100}, {tail, 100}};
    plait_options *parts = OPTIONS(.layout = PLAIT_PARTS);
    uint64_t receive = pending(plait_tag_recv(p.a, NULL, 0, 0, into, 2, parts, &done));
    parts->wait_ns = PATIENCE;
    OK(plait_tag_send_sync(p.to_a, 4, from, 2, parts, &done));
    OK(finish(p.a, receive));
    CHECK(got(room, bytes, LARGE - 100) && memcmp(tail, bytes + LARGE - 100, 100) == 0);
    free_pair(p);
    free_on_gpu(data);
    free_on_gpu(room);
    free_on_gpu(managed);
    free(bytes);
}

static void stays_pending(plait_worker *worker, uint64_t operation) {
    EXPECT(PLAIT_PENDING, plait_wait(worker, operation, 10 * MS, &done));
}

/* How often the simulated driver is called to start a receive into one part of ordinary memory. */
static long long calls_for_a_part(struct pair p, uint32_t flags) {
    long long (*count)(const char *) = (long long (*)(const char *))cuda_find("plait_sim_count");
    plait_options *options = OPTIONS(.layout = PLAIT_PARTS, .flags = flags);
    char room[4];
    plait_part part = {room, sizeof room};
    long long before = count("calls");
    uint64_t id = pending(plait_tag_recv(p.a, NULL, 0, 0, &part, 1, options, &done));
    long long calls = count("calls") - before;
    OK(plait_cancel(p.a, id, &error));
    FAILS(PLAIT_CANCELED, "", finish(p.a, id));
    return calls;
}

void test_gpu_streams(void) {
    cuda_start();
    struct pair p = new_pair();
    if (dlsym(cuda_library, "plait_sim_count")) {
        long long plain = calls_for_a_part(p, 0);
        CHECK(calls_for_a_part(p, PLAIT_AFTER_STREAM) == plain && plain > 0);
    }
    unsigned char *bytes = pattern(LARGE), *filled = malloc(LARGE), *room = malloc(LARGE);
    void *memory = on_gpu(1, false, NULL, LARGE);
    uintptr_t address = (uintptr_t)memory;
    for (unsigned char round = 0; round < 6; round++) {
        size_t length = SIZES[round / 2];
        bool on_default = round % 2;
        cuda_hold *hold = cuda_fill_later(1, on_default, address, round + 1, length);
        uint64_t id = pending(plait_tag_send(p.to_a, 1, memory, length, AFTER(hold), &done));
        stays_pending(p.b, id);
        cuda_release(hold);
        OK(plait_tag_recv(p.a, NULL, 0, 0, room, length, NULL, &done));
        OK(finish(p.b, id));
        CHECK(memcmp(room, memset(filled, round + 1, length), length) == 0);

        /* The message is here already, and must land after the stream's own bytes. */
        plait_am_send(p.to_a, 1, NULL, 0, bytes, length, LATER, NULL);
        OK(plait_am_claim(p.a, NULL, NULL, &done));
        plait_message *claimed = done.message;
        hold = cuda_fill_later(1, on_default, address, 0xff, length);
        id = pending(plait_fetch(claimed, memory, length, AFTER(hold), &done));
        plait_message_free(claimed);
        stays_pending(p.a, id);
        cuda_release(hold);
        OK(finish(p.a, id));
        CHECK(got(memory, bytes, length));
    }

    /* A send that is cancelled while it waits is never delivered. A list may have host parts. */
    cuda_hold *hold = cuda_fill_later(1, false, address, 'x', 2);
    plait_part lost = {memory, 1};
    uint64_t id = pending(plait_send_frames(p.to_a, &lost, 1, AFTER(hold), &done));
    OK(plait_cancel(p.b, id, &error));
    FAILS(PLAIT_CANCELED, "", finish(p.b, id));
    plait_part frames[] = {{bytes, 3}, {NULL, 0}, {memory, 2}};
    stays_pending(p.b, pending(plait_send_frames(p.to_a, frames, 3, AFTER(hold), &done)));
    cuda_release(hold);
    OK(plait_recv_frames(p.to_b, NULL, &done));
    CHECK(frame_is(0, bytes, 3) && frame_is(2, "xx", 2));
    plait_completion_clear(&done);
    free_pair(p);
    free_on_gpu(memory);
    free(bytes);
    free(filled);
    free(room);
}

static void *release_soon(void *hold) {
    usleep(20000);
    cuda_release(hold);
    return NULL;
}

void test_gpu_regions(void) {
    cuda_start();
    struct pair p = new_pair();
    plait_settings *settings;
    plait_gpu_info last = {.size = sizeof last};
    size_t count;
    OK(plait_settings_new(&settings, &error));
    OK(plait_gpu_count(&count, &error));
    OK(plait_gpu_at(settings, count - 1, &last, &error));
    CHECK(last.ordinal == count - 1 && *last.name && last.memory_bytes >= LARGE);
    BAD("no GPU", plait_gpu_at(settings, count, &last, &error));
    plait_settings_free(settings);

    unsigned char *bytes = pattern(LARGE);
    void *data = on_gpu(0, false, bytes, LARGE), *room = on_gpu(0, false, NULL, LARGE), *pointer;
    plait_region *region;
    plait_memory_info info;
    plait_region_options *options = REGION_OPTIONS(.flags = PLAIT_ON_GPU, .gpu = last.ordinal);
    for (plait_memory_type type = PLAIT_MEMORY_HOST; type <= PLAIT_MEMORY_MANAGED; type++) {
        bool is_gpu = type >= PLAIT_MEMORY_CUDA;
        options->memory_type = type;
        OK(plait_region_allocate(p.context, LARGE, ALL_RIGHTS, options, &region, &error));
        plait_key *key = key_of(region, &info);
        CHECK(info.memory_type == type && type_of(info.data) == type);
        CHECK(!(info.rights & PLAIT_ATOMIC) == is_gpu);
        CHECK(!is_gpu || cuda_gpu_of((uintptr_t)info.data) == (int)last.ordinal);
        if (is_gpu) FAILS(PLAIT_UNSUPPORTED, "", plait_key_pointer(p.to_b, key, &pointer, &error));
        OK(plait_put(p.to_b, key, 0, data, LARGE, NULL, &done));
        OK(plait_fence(p.a, &error));
        OK(plait_get(p.to_b, key, 0, room, LARGE, NULL, &done));
        CHECK(got(room, bytes, LARGE));
        plait_options *within = OPTIONS(.region = region, .wait_ns = PATIENCE);
        OK(plait_tag_send(p.to_b, 1, info.data, 8, within, &done));
        OK(plait_tag_recv(p.b, NULL, 0, 0, room, 8, NULL, &done));
        CHECK(got(room, bytes, 8));
        plait_key_free(key);
        plait_region_free(region);
    }
    options->gpu = (uint32_t)count;
    BAD("no GPU", plait_region_allocate(p.context, 8, 0, options, &region, &error));

    pthread_t thread;
    cuda_hold *hold = cuda_fill_later(0, true, (uintptr_t)data, 'x', 4);
    CHECK(pthread_create(&thread, NULL, release_soon, hold) == 0);
    options = REGION_OPTIONS(.flags = PLAIT_AFTER_STREAM);
    OK(plait_region_register(p.context, data, LARGE, PLAIT_READ, options, &region, &error));
    plait_key *key = key_of(region, &info);
    CHECK(info.memory_type == PLAIT_MEMORY_CUDA && info.data == data);
    OK(plait_get(p.to_b, key, 0, bytes, 5, NULL, &done));
    CHECK(memcmp(bytes, "xxxx\4", 5) == 0 && pthread_join(thread, NULL) == 0);
    OK(plait_key_info(key, &info, &error));
    CHECK(info.memory_type == PLAIT_MEMORY_AUTO);
    plait_key_free(key);
    plait_region_free(region);
    free_pair(p);
    free_on_gpu(data);
    free_on_gpu(room);
    free(bytes);
}

static void refuse_collectives(plait_group *group, size_t rank) {
    uint64_t word = rank + 1;
    void *memory = on_gpu(0, rank == 1, NULL, 16);
    plait_request *request;
    const char *type = rank == 1 ? "managed memory" : "cuda memory";
    FAILS(PLAIT_UNSUPPORTED, type,
          plait_group_all_reduce(group, memory, &word, 1, PLAIT_U64, PLAIT_SUM, &error));
    FAILS(PLAIT_UNSUPPORTED, type, plait_group_broadcast(group, memory, 1, PLAIT_U64, 0, &error));
    plait_collective *gather = COLLECTIVE(PLAIT_ALL_GATHER, .datatype = PLAIT_U64, .count = 1,
                                          .input = &word, .output = memory);
    FAILS(PLAIT_UNSUPPORTED, type, plait_group_prepare(group, gather, &request, &error));
    gather->kind = PLAIT_ALL_GATHER_V;
    gather->output_counts = memory;
    BAD("`output_counts`", plait_group_run(group, gather, &error));
    OK(plait_group_all_reduce(group, &word, &word, 1, PLAIT_U64, PLAIT_SUM, &error));
    CHECK(word == 3);
    free_on_gpu(memory);
}

void test_gpu_refusals(void) {
    cuda_start();
    struct pair p = new_pair();
    void *memory = on_gpu(0, false, NULL, 256);
    plait_options *cuda = OPTIONS(.memory_type = PLAIT_MEMORY_CUDA);
    plait_connection *connection;
    plait_key *key;
    BAD("`header` is cuda memory", plait_am_send(p.to_b, 1, memory, 8, NULL, 0, NULL, &done));
    BAD("`header` is cuda memory", plait_am_send(p.to_b, 1, memory, 8, memory, 8, cuda, &done));
    BAD("`frames` is cuda memory", plait_send_frames(p.to_b, memory, 1, NULL, &done));
    BAD("`packed` is cuda memory", plait_key_unpack(memory, 256, &key, &error));
    BAD("`address` is cuda memory", plait_connect_worker(p.a, memory, 256, &connection, &error));
    BAD("not cuda memory", plait_tag_send(p.to_b, 1, "host", 4, cuda, &done));
    BAD("reach past", plait_tag_recv(p.a, NULL, 0, 0, memory, 257, NULL, &done));
    free_pair(p);
    free_on_gpu(memory);
    on_ranks(2, refuse_collectives);
}
