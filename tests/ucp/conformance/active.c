/* Active messages and streams. */

#include "kit.h"

enum { ID = 7 };
typedef enum { TAKE, KEEP, DROP } plan_t;

typedef struct {
    plan_t plan;
    int calls;
    uint64_t attr;
    ucp_ep_h reply_ep;
    void *data, *request;
    unsigned char *in;
    size_t length;
} inbox_t;

static const char HEADER[] = "a header";

static ucs_status_t on_message(void *arg, const void *header, size_t header_length, void *data,
                               size_t length, const ucp_am_recv_param_t *param)
{
    inbox_t *box = arg;
    CHECK(header_length == sizeof HEADER && !memcmp(header, HEADER, sizeof HEADER));
    box->calls++, box->attr = param->recv_attr, box->length = length;
    if (box->attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP) box->reply_ep = param->reply_ep;
    bool waits = box->attr & UCP_AM_RECV_ATTR_FLAG_RNDV;
    if (box->plan == DROP) return UCS_OK;
    if (box->plan == KEEP && (waits || box->attr & UCP_AM_RECV_ATTR_FLAG_DATA)) {
        box->data = data;
        return UCS_INPROGRESS;
    }
    if (waits) box->request = ucp_am_recv_data_nbx(b.worker, data, box->in, length, PLAIN);
    else memcpy(box->in, data, length);
    return UCS_OK;
}

static ucs_status_t handle(unsigned id, ucp_am_recv_callback_t callback, void *arg)
{
    ucp_am_handler_param_t param = {.id = id, .cb = callback, .arg = arg};
    param.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                       UCP_AM_HANDLER_PARAM_FIELD_ARG | UCP_AM_HANDLER_PARAM_FIELD_FLAGS;
    param.flags = UCP_AM_FLAG_WHOLE_MSG | UCP_AM_FLAG_PERSISTENT_DATA;
    return ucp_worker_set_am_recv_handler(b.worker, &param);
}

static void *send_message(const void *out, size_t size, uint32_t flags)
{
    return ucp_am_send_nbx(a.ep, ID, HEADER, sizeof HEADER, out, size, FLAGS(flags));
}

TEST(a_handler_takes_keeps_or_drops_a_message_of_any_protocol)
{
    pair();
    inbox_t box;
    OK(handle(ID, on_message, &box));
    uint32_t ways[] = {0, UCP_AM_SEND_FLAG_EAGER, UCP_AM_SEND_FLAG_RNDV, UCP_AM_SEND_FLAG_REPLY};
    EACH_SIZE(size)
        for (plan_t plan = TAKE; plan <= DROP; plan++)
            for (int way = 0; way < 4; way++) {
                unsigned char *out = pattern(size);
                box = (inbox_t){plan, .in = zeros(size)};
                void *send = send_message(out, size, ways[way]);
                UNTIL(box.calls);
                bool waits = box.attr & UCP_AM_RECV_ATTR_FLAG_RNDV;
                if (way == 1 || (way == 2 && size)) SAME(waits, way == 2);
                CHECK(box.reply_ep == (way == 3 ? b.ep : NULL) && box.length == size);
                if (box.data) {
                    seen_t got = {0};
                    ucp_request_param_t *param = CALLING(FIELD(RECV_INFO), recv_am, on_data, &got,
                                                         .recv_info.length = &got.length);
                    step();
                    void *receive = ucp_am_recv_data_nbx(b.worker, box.data, box.in, size, param);
                    SAME(got.calls, 0);
                    DONE(receive);
                    CHECK(got.calls == (receive != NULL) && got.length == size);
                }
                DONE(box.request), DONE(send);
                CHECK(box.calls == 1 && (plan == DROP || !memcmp(box.in, out, size)));
            }
}

TEST(kept_data_stays_until_it_is_released)
{
    pair();
    inbox_t box = {KEEP};
    OK(handle(ID, on_message, &box));
    unsigned char *out[20], *kept[20];
    for (int at = 0; at < 20; at++) {
        DONE(send_message(out[at] = pattern(500), 500, UCP_AM_SEND_FLAG_EAGER));
        UNTIL(box.calls > at);
        kept[at] = box.data;
    }
    for (int at = 0; at < 20; at++) {
        CHECK(!memcmp(kept[at], out[at], 500));
        ucp_am_data_release(b.worker, kept[at]);
    }
    void *send = send_message(pattern(LARGE), LARGE, UCP_AM_SEND_FLAG_RNDV);
    UNTIL(box.calls > 20);
    ucp_am_data_release(b.worker, box.data);
    DONE(send);
}

static ucs_status_t on_legacy(void *arg, void *data, size_t length, ucp_ep_h reply, unsigned flags)
{
    inbox_t *box = arg;
    box->calls++, box->length = length, box->reply_ep = reply;
    memcpy(box->in, data, length);
    DONE(ucp_tag_send_nbx(reply, NULL, 0, 5, PLAIN));
    return UCS_OK;
}

TEST(a_legacy_handler_gets_whole_messages_and_replies)
{
    pair();
    exchange(b.ep, a.worker, 8);
    inbox_t box, other = {DROP};
    OK(handle(ID, on_message, &other));
    OK(ucp_worker_set_am_handler(b.worker, 1, on_legacy, &box, UCP_AM_FLAG_WHOLE_MSG));
    EACH_SIZE(size) {
        unsigned char *out = pattern(size);
        box = (inbox_t){.in = zeros(size)};
        DONE(ucp_am_send_nb(a.ep, 1, out, size, BYTES, legacy_sent, UCP_AM_SEND_REPLY));
        DONE(ucp_tag_recv_nbx(a.worker, NULL, 0, 5, EXACT, PLAIN));
        CHECK(box.calls == 1 && box.length == size && !memcmp(box.in, out, size));
    }
    SAME(other.calls, 0);
}

static ucs_status_t in_order(void *next, const void *header, size_t header_length, void *data,
                             size_t length, const ucp_am_recv_param_t *param)
{
    CHECK(!memcmp(header, next, sizeof(int)));
    if (length && on_plait) SAME((uintptr_t)data % 256, 0);
    ++*(int *)next;
    return UCS_OK;
}

TEST(eager_messages_of_any_size_are_handled_in_order_and_aligned)
{
    pair_with((ucp_worker_params_t){UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT, .am_alignment = 256});
    enum { MANY = 14, HUGE = 20 << 20 };
    int next = 0, numbers[MANY];
    void *sends[MANY], *out = zeros(HUGE);
    OK(handle(ID, in_order, &next));
    for (int at = 0; at < MANY; at++) {
        numbers[at] = at;
        sends[at] =
            ucp_am_send_nbx(a.ep, ID, numbers + at, sizeof at, out,
                            at % 7 == 6 ? HUGE : SIZES[at % 7], FLAGS(UCP_AM_SEND_FLAG_EAGER));
    }
    for (int at = 0; at < MANY; at++) DONE(sends[at]);
    UNTIL(next == MANY);
}

PLAIT_TEST(bad_and_unhandled_active_messages_harm_nothing)
{
    pair();
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER};
    OK(ucp_worker_query(a.worker, &attr));
    size_t most = attr.max_am_header;
    DONE(ucp_am_send_nbx(a.ep, ID, zeros(most), most, zeros(LARGE), LARGE, PLAIN));
    CHECK(finish(ucp_am_send_nbx(a.ep, ID, zeros(most + 1), most + 1, NULL, 0, PLAIN)) < 0);
    REFUSED(ucp_am_send_nbx(a.ep, 1 << 16, NULL, 0, NULL, 0, PLAIN), UCS_ERR_INVALID_PARAM);
    REFUSED(ucp_am_send_nbx(a.ep, ID, NULL, 4, NULL, 0, PLAIN), UCS_ERR_INVALID_PARAM);
    SAME(handle(1 << 16, on_message, NULL), UCS_ERR_INVALID_PARAM);
    inbox_t box = {KEEP};
    OK(handle(ID, on_message, &box));
    void *send = send_message(pattern(LARGE), LARGE, 0);
    UNTIL(box.calls);
    SAME(finish(ucp_am_recv_data_nbx(b.worker, box.data, zeros(8), 8, PLAIN)),
         UCS_ERR_MESSAGE_TRUNCATED);
    DONE(send);
}

TEST(a_stream_is_cut_anywhere_and_waits_for_all_if_asked)
{
    pair();
    unsigned char *out = pattern(LARGE), *in = zeros(LARGE);
    size_t length;
    seen_t got = {0};
    ucp_request_param_t *all =
        CALLING(FIELD(FLAGS), recv_stream, on_data, &got, .flags = UCP_STREAM_RECV_FLAG_WAITALL);
    void *receive = ucp_stream_recv_nbx(b.ep, in, 100, &length, all);
    DONE(ucp_stream_send_nb(a.ep, out, 60, BYTES, legacy_sent, 0));
    settle();
    SAME(ucp_stream_recv_request_test(receive, &length), UCS_INPROGRESS);
    void *send = ucp_stream_send_nbx(a.ep, out + 60, LARGE - 60, PLAIN);
    DONE(receive);
    CHECK(got.calls == 1 && got.length == 100);
    for (size_t at = 100; at < LARGE; at += length) {
        ucp_request_param_t *words = TYPED(ucp_dt_make_contig(4));
        if ((receive = ucp_stream_recv_nbx(b.ep, in + at, (LARGE - at) / 4, &length, words))) {
            UNTIL(ucp_stream_recv_request_test(receive, &length) != UCS_INPROGRESS);
            DONE(receive);
        }
        CHECK(length && length % 4 == 0);
    }
    DONE(send);
    CHECK(!memcmp(in, out, LARGE));
}

static struct {
    char parts[3][5], order[13];
    void *third;
} reads;

static void on_part(void *request, ucs_status_t status, size_t length, void *part);

static void *read_part(int at, uint32_t mask)
{
    return ucp_stream_recv_nbx(b.ep, reads.parts[at], 4, &(size_t){0},
                               CALLING(mask | FIELD(FLAGS), recv_stream, on_part, reads.parts[at],
                                       .flags = UCP_STREAM_RECV_FLAG_WAITALL));
}

static uint32_t third_mask;

static void on_part(void *request, ucs_status_t status, size_t length, void *part)
{
    strncat(reads.order, part, 4);
    if (part != reads.parts[0]) return;
    CHECK(!ucp_stream_recv_data_nb(b.ep, &length));
    reads.third = read_part(2, third_mask);
    CHECK(UCS_PTR_IS_PTR(reads.third));
}

TEST(a_stream_receive_from_a_callback_overtakes_no_earlier_one)
{
    pair();
    for (int later = 0; later < 2; later++) {
        memset(&reads, 0, sizeof reads), third_mask = later ? LATER : 0;
        void *first = read_part(0, 0), *second = read_part(1, 0);
        DONE(ucp_stream_send_nbx(a.ep, "111122223333", 12, PLAIN));
        DONE(first), DONE(second), DONE(reads.third);
        CHECK(!strcmp(reads.order, "111122223333"));
    }
}

TEST(a_poll_finds_the_stream_that_has_data)
{
    pair();
    ucp_stream_poll_ep_t ready[2];
    size_t length;
    DONE(ucp_ep_modify_nb(b.ep, &(ucp_ep_params_t){UCP_EP_PARAM_FIELD_USER_DATA, .user_data = &b}));
    SAME(ucp_stream_worker_poll(b.worker, ready, 2, 0), 0);
    CHECK(!ucp_stream_recv_data_nb(b.ep, &length));
    unsigned char *out = pattern(LARGE), *data;
    void *send = ucp_stream_send_nbx(a.ep, out, LARGE, PLAIN);
    UNTIL(ucp_stream_worker_poll(b.worker, ready, 2, 0) == 1);
    CHECK(ready->ep == b.ep && ready->user_data == &b);
    for (size_t at = 0; at < LARGE; at += length) {
        UNTIL((data = ucp_stream_recv_data_nb(b.ep, &length)));
        CHECK(UCS_PTR_IS_PTR(data) && !memcmp(data, out + at, length));
        ucp_stream_data_release(b.ep, data);
    }
    DONE(send);
}
