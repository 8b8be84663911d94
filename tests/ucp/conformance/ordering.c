/* What may not overtake, and what may not wait. */

#include "kit.h"

#define NOW UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL

/* Registers memory of `b`, and gives the key for `a`. */
static ucp_rkey_h offer(void *bytes, size_t size, ucp_mem_h *handle)
{
    uint64_t fields = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
    OK(ucp_mem_map(b.context, &(ucp_mem_map_params_t){fields, bytes, size}, handle));
    void *packed;
    ucp_rkey_h key;
    OK(ucp_rkey_pack(b.context, *handle, &packed, &size));
    OK(ucp_ep_rkey_unpack(a.ep, packed, &key));
    ucp_rkey_buffer_release(packed);
    return key;
}

/* Over TCP, UCX's fence waits for `b`, which this thread would have to serve. */
PLAIT_TEST(a_message_behind_a_fence_finds_the_put_complete)
{
    pair();
    exchange(a.ep, b.worker, 8);
    ucp_mem_h handle;
    unsigned char *out = pattern(2 * LARGE), *in = zeros(2 * LARGE);
    ucp_rkey_h key = offer(in, 2 * LARGE, &handle);
    void *put = ucp_put_nbx(a.ep, out, 2 * LARGE, (uintptr_t)in, key, PLAIN);
    OK(ucp_worker_fence(a.worker));
    void *send = ucp_tag_send_nbx(a.ep, out, 1, 5, PLAIN);
    DONE(ucp_tag_recv_nbx(b.worker, zeros(1), 1, 5, EXACT, PLAIN));
    CHECK(!memcmp(in, out, 2 * LARGE));
    DONE(put), DONE(send);
    ucp_rkey_destroy(key);
    OK(ucp_mem_unmap(b.context, handle));
}

PLAIT_TEST(what_must_complete_at_once_never_waits_for_the_peer)
{
    pair();
    exchange(a.ep, b.worker, 8);
    ucp_mem_h handle;
    uint64_t *word = (void *)zeros(8), one = 1, old = 7;
    ucp_rkey_h key = offer(word, 8, &handle);
    unsigned char *large = zeros(LARGE);
    REFUSED(ucp_tag_send_nbx(a.ep, large, LARGE, 5, PARAM(NOW)), UCS_ERR_NO_RESOURCE);
    REFUSED(ucp_tag_send_sync_nbx(a.ep, large, 8, 5, PARAM(NOW)), UCS_ERR_NO_RESOURCE);
    REFUSED(ucp_am_send_nbx(a.ep, 1, NULL, 0, large, LARGE, PARAM(NOW)), UCS_ERR_NO_RESOURCE);
    REFUSED(ucp_tag_recv_nbx(b.worker, large, 8, 0, 0, PARAM(NOW)), UCS_ERR_NO_RESOURCE);
    REFUSED(ucp_get_nbx(a.ep, large, 8, (uintptr_t)word, key, PARAM(NOW)), UCS_ERR_NO_RESOURCE);
    /* An atomic cannot be taken back, so it gives a request. */
    void *add = ucp_atomic_op_nbx(a.ep, UCP_ATOMIC_OP_ADD, &one, 1, (uintptr_t)word, key,
                                  PARAM(NOW | FIELD(DATATYPE) | FIELD(REPLY_BUFFER),
                                        .datatype = ucp_dt_make_contig(8), .reply_buffer = &old));
    CHECK(UCS_PTR_IS_PTR(add));
    DONE(add);
    CHECK(old == 0 && *word == 1);
    /* Nothing that was refused is left to match. */
    exchange(a.ep, b.worker, 8);
    CHECK(!ucp_tag_probe_nb(b.worker, 0, 0, 0, NULL));
    ucp_rkey_destroy(key);
    OK(ucp_mem_unmap(b.context, handle));
}

PLAIT_TEST(a_worker_that_is_destroyed_leaves_its_receives_alone)
{
    pair();
    exchange(a.ep, b.worker, 8), exchange(b.ep, a.worker, 8);
    unsigned char *in = zeros(8);
    ucp_request_free(ucp_tag_recv_nbx(a.worker, in, 8, 5, EXACT, PLAIN));
    void *close = ucp_ep_close_nbx(a.ep, PLAIN);
    while (UCS_PTR_IS_PTR(close) && ucp_request_check_status(close) == UCS_INPROGRESS)
        ucp_worker_progress(a.worker);
    if (UCS_PTR_IS_PTR(close)) ucp_request_free(close);
    a.ep = NULL;
    OK(UCS_PTR_STATUS(ucp_tag_send_nbx(b.ep, pattern(8), 8, 5, PARAM(NOW))));
    serve_b();
    close_side(&a);
    stop_serving();
    CHECK(!memcmp(in, zeros(8), 8));
}

/* ucx_perftest throws away what a piece has beyond the send that it waits for. */
TEST(a_piece_of_a_stream_never_spans_two_sends)
{
    pair();
    for (int count = 0; count < 3; count++) DONE(ucp_stream_send_nbx(a.ep, pattern(100), 100, PLAIN));
    settle();
    for (int count = 0; count < 3; count++) {
        size_t length;
        void *data;
        UNTIL((data = ucp_stream_recv_data_nb(b.ep, &length)));
        SAME(length, 100);
        ucp_stream_data_release(b.ep, data);
    }
}

PLAIT_TEST(a_refusal_that_nobody_waits_for_fails_the_flush_of_its_own_endpoint)
{
    pair();
    ucp_mem_h handle;
    unsigned char *bytes = zeros(8);
    ucp_rkey_h key = offer(bytes, 8, &handle);
    OK(ucp_mem_unmap(b.context, handle));
    ucp_ep_h other = connect_to(a.worker, b.worker);
    ucp_request_free(ucp_get_nbx(a.ep, zeros(8), 8, (uintptr_t)bytes, key, PLAIN));
    exchange(a.ep, b.worker, 8);
    settle();
    DONE(ucp_ep_flush_nbx(other, PLAIN));
    /* A flush that is taken back must leave the refusal to the next. */
    ucp_mem_h live;
    ucp_rkey_h live_key = offer(bytes, 8, &live);
    void *get = ucp_get_nbx(a.ep, zeros(8), 8, (uintptr_t)bytes, live_key, PLAIN);
    REFUSED(ucp_ep_flush_nbx(a.ep, PARAM(NOW)), UCS_ERR_NO_RESOURCE);
    DONE(get);
    ucp_rkey_destroy(live_key);
    OK(ucp_mem_unmap(b.context, live));
    SAME(finish(ucp_ep_flush_nbx(a.ep, PLAIN)), UCS_ERR_INVALID_ADDR);
    DONE(ucp_worker_flush_nbx(a.worker, PLAIN));
    DONE(ucp_ep_close_nbx(other, PLAIN));
    ucp_rkey_destroy(key);
}
