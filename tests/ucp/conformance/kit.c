/* Usage: conformance plait|ucx [PART-OF-A-NAME] */

#include "kit.h"
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

enum { PATIENCE_S = 60 };

const size_t SIZES[] = {0, 8, 1000, 20000, 300000, LARGE};
side_t a, b;
bool on_plait, over_tcp;
int inits, cleanups;
seen_t legacy;

static struct {
    const char *name;
    void (*run)(void);
    bool ours;
} tests[200];
static size_t test_count, block_count;
static void *blocks[1000];
static atomic_bool serving;
static pthread_t server;

void add_test(const char *name, void (*run)(void), bool ours)
{
    CHECK(test_count < COUNT(tests));
    tests[test_count++] = (__typeof__(*tests)){name, run, ours};
}

void same(long long got, long long want, const char *what, const char *file, int line)
{
    if (got == want) return;
    fprintf(stderr, "%s:%d: %s is %lld, not %lld\n", basename(file), line, what, got, want);
    _exit(1);
}

static void init_request(void *request)
{
    *(own_t *)request = (own_t){.mark = FRESH};
    __atomic_add_fetch(&inits, 1, __ATOMIC_RELAXED);
}

static void clean_request(void *request)
{
    CHECK(((own_t *)request)->mark >= FRESH);
    cleanups++;
}

ucp_context_h new_context(const ucp_config_t *config)
{
    /* The other fields are left uninitialised, for valgrind to see any use of them. */
    ucp_params_t params;
    params.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_REQUEST_SIZE |
                        UCP_PARAM_FIELD_REQUEST_INIT | UCP_PARAM_FIELD_REQUEST_CLEANUP |
                        UCP_PARAM_FIELD_NAME | UCP_PARAM_FIELD_MT_WORKERS_SHARED;
    params.features = UCP_FEATURE_TAG | UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64 |
                      UCP_FEATURE_WAKEUP | UCP_FEATURE_STREAM | UCP_FEATURE_AM;
    params.request_size = sizeof(own_t);
    params.request_init = init_request;
    params.request_cleanup = clean_request;
    params.name = "tested";
    params.mt_workers_shared = 1;
    ucp_context_h context;
    OK(ucp_init(&params, config, &context));
    return context;
}

void open_side(side_t *side, ucp_worker_params_t params)
{
    side->context = new_context(NULL);
    OK(ucp_worker_create(side->context, &params, &side->worker));
}

void close_side(side_t *side)
{
    if (side->ep) finish(ucp_ep_close_nbx(side->ep, PLAIN));
    if (side->worker) ucp_worker_destroy(side->worker);
    if (side->context) ucp_cleanup(side->context);
    *side = (side_t){0};
}

/* The address is unaligned, has nothing after it, and is gone when this returns. */
ucp_ep_h connect_to(ucp_worker_h from, ucp_worker_h to)
{
    ucp_address_t *address;
    size_t length;
    OK(ucp_worker_get_address(to, &address, &length));
    char *copy = malloc(length + 1);
    ucp_ep_params_t params;
    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    params.address = memcpy(copy + 1, address, length);
    ucp_worker_release_address(to, address);
    ucp_ep_h ep;
    OK(ucp_ep_create(from, &params, &ep));
    free(copy);
    return ep;
}

ucp_ep_h watched(ucp_worker_h worker, ucp_ep_params_t params, seen_t *failure)
{
    params.field_mask |= EP(ERR_HANDLING_MODE) | EP(ERR_HANDLER);
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler = (ucp_err_handler_t){on_failure, failure};
    ucp_ep_h ep;
    OK(ucp_ep_create(worker, &params, &ep));
    return ep;
}

void pair_with(ucp_worker_params_t params)
{
    open_side(&a, params);
    open_side(&b, params);
    a.ep = connect_to(a.worker, b.worker);
    b.ep = connect_to(b.worker, a.worker);
}

void pair(void) { pair_with((ucp_worker_params_t){0}); }

void step(void)
{
    unsigned events = a.worker ? ucp_worker_progress(a.worker) : 0;
    if (!serving && b.worker) events += ucp_worker_progress(b.worker);
    if (!events) sched_yield();
}

void settle(void)
{
    for (int round = 0; round < 30; round++) step(), step(), usleep(500);
}

ucs_status_t finish(ucs_status_ptr_t request)
{
    if (!UCS_PTR_IS_PTR(request)) return UCS_PTR_STATUS(request);
    ucs_status_t status;
    UNTIL((status = ucp_request_check_status(request)) != UCS_INPROGRESS);
    ucp_request_free(request);
    return status;
}

void exchange(ucp_ep_h from, ucp_worker_h to, size_t size)
{
    unsigned char *out = pattern(size), *in = zeros(size);
    void *sent = ucp_tag_send_nbx(from, out, size, 99, PLAIN);
    DONE(ucp_tag_recv_nbx(to, in, size, 99, EXACT, PLAIN));
    DONE(sent);
    CHECK(!memcmp(in, out, size));
}

static void *serve(void *unused)
{
    while (serving)
        if (!ucp_worker_progress(b.worker)) sched_yield();
    return unused;
}

void serve_b(void)
{
    serving = true;
    OK(pthread_create(&server, NULL, serve, NULL));
}

void stop_serving(void)
{
    serving = false;
    OK(pthread_join(server, NULL));
}

unsigned char *zeros(size_t size)
{
    CHECK(block_count < COUNT(blocks));
    return blocks[block_count++] = calloc(size ? size : 1, 1);
}

unsigned char *pattern(size_t size)
{
    unsigned char *bytes = zeros(size);
    for (size_t at = 0; at < size; at++) bytes[at] = (at + block_count) % 251 + 1;
    return bytes;
}

void on_sent(void *request, ucs_status_t status, void *seen)
{
    ((seen_t *)seen)->calls++;
    ((seen_t *)seen)->status = status;
}

void on_data(void *request, ucs_status_t status, size_t length, void *seen)
{
    on_sent(request, status, seen);
    ((seen_t *)seen)->length = length;
}

void on_tagged(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *seen)
{
    on_data(request, status, info->length, seen);
    ((seen_t *)seen)->tag = info->sender_tag;
}

void on_failure(void *seen, ucp_ep_h ep, ucs_status_t status) { on_sent(ep, status, seen); }

void legacy_sent(void *request, ucs_status_t status) { on_sent(request, status, &legacy); }

void legacy_tagged(void *request, ucs_status_t status, ucp_tag_recv_info_t *info)
{
    on_tagged(request, status, info, &legacy);
}

void legacy_data(void *request, ucs_status_t status, size_t length)
{
    on_data(request, status, length, &legacy);
}

static void run_test(void (*run)(void))
{
    alarm(PATIENCE_S);
    inits = cleanups = 0, legacy = (seen_t){0};
    run();
    if (a.ep) finish(ucp_ep_close_nbx(a.ep, PLAIN)), a.ep = NULL;
    if (b.ep) finish(ucp_ep_close_nbx(b.ep, PLAIN)), b.ep = NULL;
    settle();
    close_side(&a);
    close_side(&b);
    SAME(cleanups, inits);
    while (block_count) free(blocks[--block_count]);
}

int main(int count, char **words)
{
    CHECK(count > 1);
    on_plait = !strcmp(words[1], "plait");
    over_tcp = getenv("UCX_TLS") && strstr(getenv("UCX_TLS"), "tcp");
    int passed = 0;
    for (size_t at = 0; at < test_count; at++) {
        if (tests[at].ours > on_plait || (count > 2 && !strstr(tests[at].name, words[2]))) continue;
        fprintf(stderr, "test %s\n", tests[at].name);
        run_test(tests[at].run);
        passed++;
    }
    printf("%d tests passed\n", passed);
    return !passed;
}
