//! Listeners, and the clients that wait at them.

use crate::abi::*;
use crate::status::{self, attempt};
use crate::text;
use crate::worker::{Held, UcpWorker};
use plait::{Incoming, Listener, Result};
use plait_base::error;

pub struct UcpListener {
    worker: *const UcpWorker,
    inner: Listener,
    on_client: Option<ucp_listener_conn_handler_t>,
    /// The older handler, whose clients are accepted for it.
    on_endpoint: Option<ucp_listener_accept_handler_t>,
}

/// It lives until it is accepted or rejected.
pub struct ConnRequest(Incoming);

pub unsafe fn take_client(client: *mut ConnRequest) -> Result<Incoming> {
    if client.is_null() {
        return Err(error!(InvalidInput, "the connection request is NULL"));
    }
    Ok(Box::from_raw(client).0)
}

/// Runs the handler of the listener that a client came to.
pub unsafe fn incoming(held: &mut Held<'_>, client: Incoming) {
    let (ours, state) = (held.0, held.state());
    let Some(&listener) = state.listeners.iter().find(|it| (***it).inner == client.listener())
    else {
        return;
    };
    if let Some(ucp_listener_conn_handler_t { cb: Some(run), arg }) = (*listener).on_client {
        run(Box::into_raw(Box::new(ConnRequest(client))), arg);
    } else if let Some(ucp_listener_accept_handler_t { cb: Some(run), arg }) =
        (*listener).on_endpoint
    {
        match state.worker.accept(client) {
            Ok(endpoint) => {
                let ep = state.endpoints.entry(ours, endpoint);
                ((*ep).is_claimed, (*ep).by_socket) = (true, true);
                run(ep, arg);
            }
            Err(error) => _ = status::of(&error),
        }
    }
}

export!(
    fn ucp_listener_create(
        worker: *const UcpWorker,
        params: *const ucp_listener_params_t,
        out: *mut *mut UcpListener,
    ) -> Status {
        attempt(|| {
            let on_client = given!(params.conn_handler if UCP_LISTENER_PARAM_FIELD_CONN_HANDLER)
                .filter(|it| it.cb.is_some());
            let on_endpoint =
                given!(params.accept_handler if UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER)
                    .filter(|it| it.cb.is_some());
            let addr = given!(params.sockaddr if UCP_LISTENER_PARAM_FIELD_SOCK_ADDR);
            let Some(addr) = addr.filter(|_| on_client.is_some() != on_endpoint.is_some()) else {
                return Err(error!(
                    InvalidInput,
                    "a listener needs a socket address and one handler"
                ));
            };
            let mut held = (*worker).hold_quietly();
            let inner = held.state().worker.listen(text::socket_addr(addr)?)?;
            let listener =
                Box::into_raw(Box::new(UcpListener { worker, inner, on_client, on_endpoint }));
            held.state().listeners.push(listener);
            out.write(listener);
            Ok(())
        })
    }

    fn ucp_listener_destroy(listener: *mut UcpListener) {
        let mut held = (*(*listener).worker).hold_quietly();
        held.state().listeners.retain(|&it| it != listener);
        _ = held.state().worker.unlisten(Box::from_raw(listener).inner);
    }

    fn ucp_listener_query(listener: *const UcpListener, attr: *mut ucp_listener_attr_t) -> Status {
        answer!(attr.sockaddr if UCP_LISTENER_ATTR_FIELD_SOCKADDR
            => text::storage((*listener).inner.local_addr()));
        UCS_OK
    }

    fn ucp_listener_reject(listener: *const UcpListener, client: *mut ConnRequest) -> Status {
        attempt(|| (*(*listener).worker).hold_quietly().state().worker.reject(take_client(client)?))
    }

    fn ucp_conn_request_query(
        client: *const ConnRequest,
        attr: *mut ucp_conn_request_attr_t,
    ) -> Status {
        let Some(addr) = (*client).0.path().peer_addr else { return UCS_ERR_NOT_CONNECTED };
        answer!(attr.client_address if UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR
            => text::storage(addr));
        answer!(attr.client_id if UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID => (*client).0.client_id());
        UCS_OK
    }
);
