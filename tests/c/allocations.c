/* A small send that ends at once allocates nothing, nor does a small all-reduce. This stands in
 * front of glibc's allocator. */
#include <assert.h>
#include <plait.h>

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
static __thread long allocations;

void *malloc(size_t size) {
    allocations++;
    return __libc_malloc(size);
}

void *calloc(size_t count, size_t size) {
    allocations++;
    return __libc_calloc(count, size);
}

void *realloc(void *old, size_t size) {
    allocations++;
    return __libc_realloc(old, size);
}

int main(void) {
    plait_context *context;
    plait_worker *a, *b;
    plait_listener *listener;
    plait_options later = {.size = sizeof later};
    plait_completion done = {.size = sizeof done};
    assert(!plait_context_new(NULL, &context, NULL));
    assert(!plait_worker_new(context, NULL, &a, NULL));
    assert(!plait_worker_new(context, NULL, &b, NULL));
    assert(!plait_listen(b, "127.0.0.1:0", NULL, &listener, NULL));
    assert(plait_connect(a, plait_listener_address(listener), &later, &done) == PLAIT_PENDING);
    uint64_t connect = done.operation, word = 0;
    assert(!plait_accept(listener, NULL, &done));
    assert(!plait_wait(a, connect, PLAIT_FOREVER, &done));
    plait_connection *to_b = done.connection;
    assert(allocations > 0);

    for (int round = 0; round < 1000; round++) {
        long before = allocations;
        assert(!plait_tag_send(to_b, 1, &word, 8, &later, &done));
        assert(round < 100 || allocations == before);
        assert(!plait_tag_recv(b, NULL, 1, PLAIT_EXACT, &word, 8, NULL, &done));
        /* The sender gets its credit back only while it is driven. */
        size_t count;
        assert(!plait_poll(a, &done, 1, sizeof done, 0, &count, NULL) && count == 0);
    }

    plait_group *group;
    assert(!plait_group_join(context, 0, 1, "", &group, NULL));
    for (uint64_t round = 0; round < 10; round++) {
        long before = allocations;
        assert(!plait_group_all_reduce(group, &round, &word, 1, PLAIT_U64, PLAIT_SUM, NULL));
        assert(word == round && (round == 0 || allocations == before));
    }
    return 0;
}
