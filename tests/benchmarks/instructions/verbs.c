/* The stream on bare verbs: inline sends into a shared receive queue, with no tags or credits. */

#include "count.h"
#include <infiniband/verbs.h>
#include <string.h>

enum { DEPTH = 128, SIGNAL_PERIOD = 32, BATCH = 16, GID_INDEX = 1 };

static struct end {
    struct ibv_pd *pd;
    struct ibv_cq *cq;
    struct ibv_srq *srq;
    struct ibv_qp *qp;
    union ibv_gid gid;
} sender, receiver;

static uint64_t slots[DEPTH], sent, received, *wanted;
static struct ibv_mr *pinned;

static void open_end(struct end *end, const char *name)
{
    struct ibv_device **all = ibv_get_device_list(NULL), **device = all;
    while (all && *device && strcmp(ibv_get_device_name(*device), name)) device++;
    CHECK(all && *device);
    struct ibv_context *context = ibv_open_device(*device);
    ibv_free_device_list(all);
    CHECK(context && !ibv_query_gid(context, 1, GID_INDEX, &end->gid));
    CHECK(end->pd = ibv_alloc_pd(context));
    CHECK(end->cq = ibv_create_cq(context, 2 * DEPTH, NULL, NULL, 0));
    CHECK(end->srq = ibv_create_srq(end->pd, &(struct ibv_srq_init_attr){.attr = {DEPTH, 1}}));
    struct ibv_qp_init_attr attr = {
        .send_cq = end->cq, .recv_cq = end->cq, .srq = end->srq, .qp_type = IBV_QPT_RC,
        .cap = {.max_send_wr = DEPTH, .max_send_sge = 1, .max_inline_data = 64},
    };
    CHECK(end->qp = ibv_create_qp(end->pd, &attr));
}

static void join(const struct end *end, const struct end *peer)
{
    struct ibv_qp_attr attr = {
        .port_num = 1, .path_mtu = IBV_MTU_1024, .dest_qp_num = peer->qp->qp_num,
        .min_rnr_timer = 12, .timeout = 18, .retry_cnt = 6, .rnr_retry = 6,
        .ah_attr = {.is_global = 1, .port_num = 1,
                    .grh = {.dgid = peer->gid, .sgid_index = GID_INDEX, .hop_limit = 1}},
    };
    const enum ibv_qp_state states[] = {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS};
    const int masks[] = {
        IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
        IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
            IBV_QP_MIN_RNR_TIMER,
        IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
            IBV_QP_MAX_QP_RD_ATOMIC,
    };
    for (int step = 0; step < 3; step++) {
        attr.qp_state = states[step];
        CHECK(!ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | masks[step]));
    }
}

/* Posts a batch of slots in one call. */
static void restock(uint64_t *first)
{
    struct ibv_sge pieces[BATCH];
    struct ibv_recv_wr chain[BATCH], *bad;
    for (int at = 0; at < BATCH; at++) {
        pieces[at] = (struct ibv_sge){(uintptr_t)(first + at), sizeof *first, pinned->lkey};
        chain[at] = (struct ibv_recv_wr){pieces[at].addr, chain + at + 1, pieces + at, 1};
    }
    chain[BATCH - 1].next = NULL;
    CHECK(!ibv_post_srq_recv(receiver.srq, chain, &bad));
}

void open_ends(void)
{
    open_end(&sender, "rxe0"), open_end(&receiver, "rxe1");
    CHECK(pinned = ibv_reg_mr(receiver.pd, slots, sizeof slots, IBV_ACCESS_LOCAL_WRITE));
    for (int at = 0; at < DEPTH; at += BATCH) restock(slots + at);
    join(&sender, &receiver), join(&receiver, &sender);
}

void close_ends(void)
{
    CHECK(!ibv_destroy_qp(sender.qp) && !ibv_destroy_qp(receiver.qp));
}

void send_word(const uint64_t *word)
{
    static struct ibv_sge piece = {.length = sizeof *word};
    static struct ibv_send_wr request = {.sg_list = &piece, .num_sge = 1, .opcode = IBV_WR_SEND};
    struct ibv_send_wr *bad;
    piece.addr = (uintptr_t)word;
    request.send_flags = IBV_SEND_INLINE | (++sent % SIGNAL_PERIOD ? 0 : IBV_SEND_SIGNALED);
    CHECK(!ibv_post_send(sender.qp, &request, &bad));
}

void tend_sender(void)
{
    struct ibv_wc done[BATCH];
    const int count = ibv_poll_cq(sender.cq, BATCH, done);
    CHECK(count == 0 || (count > 0 && done[count - 1].status == IBV_WC_SUCCESS));
}

void post_receive(uint64_t *word)
{
    wanted = word;
}

bool deliver(void)
{
    struct ibv_wc done[BATCH];
    const int count = ibv_poll_cq(receiver.cq, BATCH, done);
    if (count == 0) return false;
    CHECK(count == 1 && done->status == IBV_WC_SUCCESS);
    *wanted = *(uint64_t *)done->wr_id;
    if (++received % BATCH == 0) restock(slots + (received - BATCH) % DEPTH);
    return true;
}
