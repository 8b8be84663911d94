/* Lists of parts, and generic datatypes. */

#include "kit.h"

/* The generic datatype here is bytes, packed a few at a time. */
typedef struct {
    unsigned char *bytes;
    size_t size;
} use_t;

static int starts, finishes;
static ucs_status_t unpack_status;

static void *start_unpack(void *context, void *bytes, size_t size)
{
    CHECK(context == &starts);
    starts++;
    return memcpy(malloc(sizeof(use_t)), &(use_t){bytes, size}, sizeof(use_t));
}

static void *start_pack(void *context, const void *bytes, size_t size)
{
    return start_unpack(context, (void *)bytes, size);
}

static size_t packed_size(void *use) { return ((use_t *)use)->size; }

static size_t pack(void *state, size_t offset, void *out, size_t room)
{
    use_t *use = state;
    size_t left = use->size - offset, size = left <= room ? left : room - room % 12;
    memcpy(out, use->bytes + offset, size);
    return size;
}

static ucs_status_t unpack(void *state, size_t offset, const void *in, size_t size)
{
    use_t *use = state;
    CHECK(offset + size <= use->size);
    memcpy(use->bytes + offset, in, size);
    return unpack_status;
}

static void finish_use(void *use) { finishes++, free(use); }

static ucp_datatype_t new_generic(void)
{
    static ucp_generic_dt_ops_t ops = {start_pack, start_unpack, packed_size,
                                       pack,       unpack,       finish_use};
    starts = finishes = 0, unpack_status = UCS_OK;
    ucp_datatype_t type;
    OK(ucp_dt_create_generic(&ops, &starts, &type));
    return type;
}

typedef struct {
    void *buffer;
    size_t count;
} view_t;

static view_t view(ucp_datatype_t type, unsigned char *bytes, size_t size)
{
    if (type != ucp_dt_make_iov()) return (view_t){bytes, size};
    ucp_dt_iov_t parts[] = {{bytes, size / 3}, {bytes, 0}, {bytes + size / 3, size - size / 3}};
    return (view_t){memcpy(zeros(sizeof parts), parts, sizeof parts), COUNT(parts)};
}

TEST(any_datatype_is_received_as_any_other)
{
    pair();
    ucp_datatype_t types[] = {BYTES, ucp_dt_make_iov(), new_generic()};
    EACH_SIZE(size)
        for (int both = 0; both < 18; both++) {
            ucp_datatype_t from = types[both % 3], to = types[both / 3 % 3];
            unsigned char *out = pattern(size), *in = zeros(size);
            view_t source = view(from, out, size), target = view(to, in, size);
            int before = starts;
            void *send = ucp_tag_send_nbx(a.ep, source.buffer, source.count, 1, TYPED(from));
            if (both >= 9) UNTIL(ucp_tag_probe_nb(b.worker, 0, 0, 0, &(ucp_tag_recv_info_t){0}));
            DONE(ucp_tag_recv_nbx(b.worker, target.buffer, target.count, 1, EXACT, TYPED(to)));
            DONE(send);
            CHECK(!memcmp(in, out, size));
            SAME(starts - before, (from == types[2]) + (to == types[2]));
            SAME(finishes, starts);
        }
    ucp_dt_destroy(types[2]);
}

TEST(a_generic_receive_is_finished_however_it_ends)
{
    pair();
    ucp_datatype_t type = new_generic();
    unsigned char *out = pattern(LARGE), *in = zeros(LARGE);
    void *receive = ucp_tag_recv_nbx(b.worker, in, 8, 0, 0, TYPED(type));
    ucp_request_cancel(b.worker, receive);
    SAME(finish(receive), UCS_ERR_CANCELED);
    if (on_plait) CHECK(starts == 1 && finishes == 1);
    starts = finishes = 0;
    EACH_SIZE(size)
        for (int cut = 0; size && cut < 2; cut++) {
            unpack_status = cut || !on_plait ? UCS_OK : UCS_ERR_IO_ERROR;
            receive = ucp_tag_recv_nbx(b.worker, in, size - cut, 0, 0, TYPED(type));
            DONE(ucp_tag_send_nbx(a.ep, out, size, 1, TYPED(type)));
            SAME(finish(receive), cut ? UCS_ERR_MESSAGE_TRUNCATED : unpack_status);
            if (on_plait) SAME(finishes, starts);
        }
    ucp_dt_destroy(type);
}

PLAIT_TEST(generic_operations_left_at_the_end_are_finished)
{
    pair();
    ucp_datatype_t type = new_generic();
    ucp_tag_recv_nbx(a.worker, zeros(8), 8, 0, 0, TYPED(type));
    ucp_tag_send_nbx(a.ep, pattern(LARGE), LARGE, 1, TYPED(type));
    ucp_dt_destroy(type);
    settle();
    a.ep = NULL;
    close_side(&a);
    CHECK(starts == 2 && finishes == 2);
}

TEST(streams_take_every_datatype)
{
    pair();
    ucp_datatype_t types[] = {ucp_dt_make_iov(), new_generic()};
    EACH_SIZE(size)
        for (int at = 0; size && at < 2; at++) {
            unsigned char *out = pattern(size), *in = zeros(size);
            view_t source = view(types[at], out, size), target = view(types[!at], in, size);
            void *send = ucp_stream_send_nbx(a.ep, source.buffer, source.count, TYPED(types[at]));
            size_t length;
            DONE(ucp_stream_recv_nb(b.ep, target.buffer, target.count, types[!at], legacy_data,
                                    &length, UCP_STREAM_RECV_FLAG_WAITALL));
            DONE(send);
            CHECK(!memcmp(in, out, size));
            if (on_plait) SAME(finishes, starts);
        }
    ucp_dt_destroy(types[1]);
}

TEST(a_datatype_tells_its_packed_size)
{
    ucp_datatype_t types[] = {BYTES, ucp_dt_make_iov(), new_generic()};
    for (int at = 0; at < 3; at++) {
        view_t it = view(types[at], zeros(100), 100);
        ucp_datatype_attr_t attr = {.buffer = it.buffer, .count = it.count};
        attr.field_mask = UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE | UCP_DATATYPE_ATTR_FIELD_BUFFER |
                          UCP_DATATYPE_ATTR_FIELD_COUNT;
        OK(ucp_dt_query(types[at], &attr));
        SAME(attr.packed_size, 100);
        ucp_dt_destroy(types[at]);
    }
    SAME(finishes, starts);
}
