/* One worker offers a region. Another takes a ticket there, and puts and gets some text.
 * They would usually be in two processes, which pass the address and the key by any means. */
#include <plait.h>
#include <stdio.h>
#include <stdlib.h>

static void must(plait_status status, plait_error *const *error) {
    if (status < 0) {
        fprintf(stderr, "%s: %s\n", plait_status_name(status), plait_error_message(*error));
        exit(1);
    }
}

int main(void) {
    plait_error *error;
    plait_settings *settings;
    plait_context *context;
    must(plait_settings_from_env(&settings, &error), &error);
    must(plait_settings_set(settings, "net_devices", "lo", &error), &error);
    must(plait_context_new(settings, &context, &error), &error);

    /* The owner makes no further call: its thread serves peers that cannot map the region. */
    plait_worker *owner;
    plait_region *region;
    plait_memory_info memory = {.size = sizeof memory};
    const void *address;
    size_t address_length;
    uint32_t rights = PLAIT_READ | PLAIT_WRITE | PLAIT_ATOMIC;
    must(plait_worker_new(context, NULL, &owner, &error), &error);
    must(plait_worker_start_thread(owner, &error), &error);
    must(plait_worker_address(owner, &address, &address_length, &error), &error);
    must(plait_region_allocate(context, 4096, rights, NULL, &region, &error), &error);
    must(plait_region_info(region, &memory, &error), &error);

    plait_worker *worker;
    plait_connection *peer;
    plait_key *key;
    must(plait_worker_new(context, NULL, &worker, &error), &error);
    must(plait_connect_worker(worker, address, address_length, &peer, &error), &error);
    must(plait_key_unpack(memory.key, memory.key_length, &key, &error), &error);

    plait_completion done = {.size = sizeof done};
    must(plait_fetch_atomic(peer, key, 0, 8, PLAIT_ADD, 1, 0, NULL, &done), &done.error);
    size_t ticket = done.value, offset = 64 + 16 * ticket;
    char text[16] = "hello", seen[16];
    must(plait_put(peer, key, offset, text, sizeof text, NULL, &done), &done.error);
    must(plait_fence(worker, &error), &error);
    must(plait_get(peer, key, offset, seen, sizeof seen, NULL, &done), &done.error);
    must(plait_close(peer, NULL, &done), &done.error);
    printf("ticket %zu: got \"%s\", and the owner sees \"%s\"\n", ticket, seen,
           (char *)memory.data + offset);

    plait_key_free(key);
    plait_connection_free(peer);
    plait_worker_free(worker);
    plait_region_free(region);
    plait_worker_free(owner);
    plait_context_free(context);
    plait_settings_free(settings);
    return 0;
}
