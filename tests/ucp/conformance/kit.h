/* What the tests share. Each runs between two new contexts: `a` and `b`. */

#define _GNU_SOURCE
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

#define CHECK(holds) same(!!(holds), 1, #holds, __FILE__, __LINE__)
#define SAME(got, want) same((long long)(got), (long long)(want), #got, __FILE__, __LINE__)
#define OK(status) SAME(status, UCS_OK)
#define DONE(request) OK(finish(request))
#define REFUSED(request, status) SAME(UCS_PTR_STATUS(request), status)
#define UNTIL(holds)                                                                               \
    while (!(holds)) step()
#define COUNT(array) (sizeof(array) / sizeof *(array))

/* PLAIT_TEST is for what UCX leaves unspecified, or answers by aborting. */
#define TEST(name) DEFINE_TEST(name, false)
#define PLAIT_TEST(name) DEFINE_TEST(name, true)
#define DEFINE_TEST(name, ours)                                                                    \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void add_##name(void) { add_test(#name, name, ours); }     \
    static void name(void)

/* Parameters: PARAM(FIELD(FLAGS), .flags = 1). */
#define FIELD(name) UCP_OP_ATTR_FIELD_##name
#define LATER UCP_OP_ATTR_FLAG_NO_IMM_CMPL
#define PARAM(mask, ...) (&(ucp_request_param_t){.op_attr_mask = (mask), __VA_ARGS__})
#define PLAIN PARAM(0)
#define FLAGS(bits) PARAM(FIELD(FLAGS), .flags = (bits))
#define TYPED(type) PARAM(FIELD(DATATYPE), .datatype = (type))
#define CALLING(mask, kind, callback, data, ...)                                                   \
    PARAM((mask) | FIELD(CALLBACK) | FIELD(USER_DATA), .cb.kind = (callback), .user_data = (data), \
          __VA_ARGS__)
#define FORCE FLAGS(UCP_EP_CLOSE_FLAG_FORCE)
#define EP(name) UCP_EP_PARAM_FIELD_##name
#define BYTES ucp_dt_make_contig(1)
#define EXACT (~(ucp_tag_t)0)

/* Runs `call` with `stream` open, and gives what it wrote. It lasts as long as the test. */
#define PRINTED(call)                                                                              \
    ({                                                                                             \
        char *text = (char *)zeros(LARGE);                                                         \
        FILE *stream = fmemopen(text, LARGE, "w");                                                 \
        call;                                                                                      \
        fclose(stream);                                                                            \
        text;                                                                                      \
    })

enum { LARGE = 1500000, FRESH = 0x5eed };

/* Every protocol has one of these. */
extern const size_t SIZES[6];
#define EACH_SIZE(size)                                                                            \
    for (size_t at_ = 0, size; at_ < COUNT(SIZES) && (size = SIZES[at_], 1); at_++)

/* The program's part of a request. */
typedef struct {
    long mark;
    char more[200];
} own_t;

typedef struct {
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_ep_h ep;
} side_t;

/* What a callback saw. */
typedef struct {
    int calls;
    ucs_status_t status;
    ucp_tag_t tag;
    size_t length;
} seen_t;

extern side_t a, b;
extern bool on_plait, over_tcp;
extern int inits, cleanups;
/* What the legacy callbacks saw. */
extern seen_t legacy;

void add_test(const char *name, void (*run)(void), bool ours);
void same(long long got, long long want, const char *what, const char *file, int line);

ucp_context_h new_context(const ucp_config_t *config);
void open_side(side_t *side, ucp_worker_params_t params);
void close_side(side_t *side);
ucp_ep_h connect_to(ucp_worker_h from, ucp_worker_h to);
/* Makes an endpoint with UCP_ERR_HANDLING_MODE_PEER, whose handler fills `failure`. */
ucp_ep_h watched(ucp_worker_h worker, ucp_ep_params_t params, seen_t *failure);
/* Opens and connects both sides. They are closed after the test. */
void pair_with(ucp_worker_params_t params);
void pair(void);
void step(void);
/* Makes progress for long enough that whatever could happen has. */
void settle(void);
ucs_status_t finish(ucs_status_ptr_t request);
/* Sends a tagged message and checks that it arrives. */
void exchange(ucp_ep_h from, ucp_worker_h to, size_t size);
/* Has a thread make progress on `b`, for calls on `a` that block. */
void serve_b(void);
void stop_serving(void);

/* These last as long as the test. */
unsigned char *zeros(size_t size);
unsigned char *pattern(size_t size);

void on_sent(void *request, ucs_status_t status, void *seen);
void on_tagged(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *seen);
void on_data(void *request, ucs_status_t status, size_t length, void *seen);
void on_failure(void *seen, ucp_ep_h ep, ucs_status_t status);
void legacy_sent(void *request, ucs_status_t status);
void legacy_tagged(void *request, ucs_status_t status, ucp_tag_recv_info_t *info);
void legacy_data(void *request, ucs_status_t status, size_t length);
