/* The stream as tagged messages of UCP. */

#include "count.h"
#include <ucp/api/ucp.h>
#include <unistd.h>

enum { TAG = 7 };

static struct end {
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_ep_h ep;
} sender, receiver;

static bool has_arrived;

static void on_arrival(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *_)
{
    has_arrived = status == UCS_OK;
    ucp_request_free(request);
}

static const ucp_request_param_t PLAIN;
static const ucp_request_param_t CALLING = {UCP_OP_ATTR_FIELD_CALLBACK, .cb.recv = on_arrival};

static __attribute__((noinline)) void finish(ucs_status_ptr_t request)
{
    CHECK(!UCS_PTR_IS_ERR(request));
    if (!request) return;
    while (ucp_request_check_status(request) == UCS_INPROGRESS) {
        ucp_worker_progress(sender.worker);
        ucp_worker_progress(receiver.worker);
        /* Valgrind runs one thread at a time, and another may be connecting. */
        usleep(1000);
    }
    CHECK(ucp_request_check_status(request) == UCS_OK);
    ucp_request_free(request);
}

static void open_end(struct end *end, const char *port)
{
    ucp_config_t *config;
    const ucp_params_t params = {UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    const ucp_worker_params_t single = {UCP_WORKER_PARAM_FIELD_THREAD_MODE, UCS_THREAD_MODE_SINGLE};
    CHECK(ucp_config_read(NULL, NULL, &config) == UCS_OK);
    CHECK(ucp_config_modify(config, "NET_DEVICES", port) == UCS_OK);
    CHECK(ucp_init(&params, config, &end->context) == UCS_OK);
    CHECK(ucp_worker_create(end->context, &single, &end->worker) == UCS_OK);
    ucp_config_release(config);
}

static void join(struct end *end, const struct end *peer)
{
    ucp_worker_attr_t attr = {UCP_WORKER_ATTR_FIELD_ADDRESS};
    CHECK(ucp_worker_query(peer->worker, &attr) == UCS_OK);
    const ucp_ep_params_t params = {UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = attr.address};
    CHECK(ucp_ep_create(end->worker, &params, &end->ep) == UCS_OK);
    ucp_worker_release_address(peer->worker, attr.address);
}

void open_ends(void)
{
    static uint64_t word;
    open_end(&sender, "rxe0:1"), open_end(&receiver, "rxe1:1");
    join(&sender, &receiver), join(&receiver, &sender);
    post_receive(&word);
    finish(ucp_tag_send_sync_nbx(sender.ep, &word, sizeof word, TAG, &PLAIN));
    finish(ucp_ep_flush_nbx(sender.ep, &PLAIN));
    finish(ucp_ep_flush_nbx(receiver.ep, &PLAIN));
    CHECK(has_arrived);
}

void close_ends(void)
{
    ucp_transport_entry_t first;
    ucp_ep_attr_t attr = {UCP_EP_ATTR_FIELD_TRANSPORTS, .transports = {&first, 1, sizeof first}};
    CHECK(ucp_ep_query(sender.ep, &attr) == UCS_OK && attr.transports.num_entries == 1);
    printf("UCP %s by %s/%s\n", ucp_get_version_string(), first.transport_name, first.device_name);
    finish(ucp_ep_close_nbx(sender.ep, &PLAIN));
    finish(ucp_ep_close_nbx(receiver.ep, &PLAIN));
    ucp_worker_destroy(sender.worker), ucp_worker_destroy(receiver.worker);
    ucp_cleanup(sender.context), ucp_cleanup(receiver.context);
}

void send_word(const uint64_t *word)
{
    ucs_status_ptr_t request = ucp_tag_send_nbx(sender.ep, word, sizeof *word, TAG, &PLAIN);
    if (request) finish(request);
}

void tend_sender(void)
{
    ucp_worker_progress(sender.worker);
}

void post_receive(uint64_t *word)
{
    has_arrived = false;
    CHECK(UCS_PTR_IS_PTR(ucp_tag_recv_nbx(receiver.worker, word, sizeof *word, TAG, -1, &CALLING)));
}

bool deliver(void)
{
    ucp_worker_progress(receiver.worker);
    return has_arrived;
}
