//! Endpoints: making them, telling of their failure, and closing them.

use crate::abi::*;
use crate::request::{self, Kind, Param, param};
use crate::status::{StatusPtr, attempt};
use crate::worker::{self, Held, State, Tally, UcpWorker};
use crate::{listener, text};
use libc::{FILE, c_void};
use plait::{ConnectOptions, Endpoint, Result, Worker, info};
use plait_base::error;
use std::net::SocketAddr;
use std::ptr;

pub struct Ep {
    pub worker: *const UcpWorker,
    pub endpoint: Endpoint,
    pub user_data: *mut c_void,
    /// The program made it. Any other is a peer's, which connected to our address.
    pub is_claimed: bool,
    /// A handler was given it to reply on, and may have kept it.
    is_shown: bool,
    /// It came from a socket address, so the peer's close ends it.
    pub by_socket: bool,
    /// It leads to this same worker.
    pub is_own: bool,
    /// The program asked to hear of a peer's failure.
    minds_failure: bool,
    on_error: Option<ucp_err_handler_t>,
    dialled: Option<SocketAddr>,
    name: Name,
}

/// A worker's endpoints, by the slot of the engine's.
#[derive(Default)]
pub struct Endpoints {
    slots: Vec<*mut Ep>,
    /// What a handler gets to reply on if we have closed the real one. Its operations fail.
    closed: Option<Box<Ep>>,
    turn: usize,
}

fn slot(endpoint: Endpoint) -> usize {
    endpoint.to_bits() as u32 as usize
}

impl Ep {
    fn new(worker: *const UcpWorker, endpoint: Endpoint) -> Box<Self> {
        let (is_claimed, is_shown, by_socket, minds_failure, on_error, dialled, name) =
            Default::default();
        let user_data = ptr::null_mut();
        Box::new(Self {
            worker,
            endpoint,
            user_data,
            is_claimed,
            is_shown,
            by_socket,
            is_own: false,
            minds_failure,
            on_error,
            dialled,
            name,
        })
    }

    /// Takes on the parameters that can be changed later.
    unsafe fn modify(&mut self, params: *const ucp_ep_params_t) {
        self.on_error =
            given!(params.err_handler if UCP_EP_PARAM_FIELD_ERR_HANDLER).or(self.on_error);
        self.user_data =
            given!(params.user_data if UCP_EP_PARAM_FIELD_USER_DATA).unwrap_or(self.user_data);
    }
}

impl Endpoints {
    #[inline(always)]
    unsafe fn find(&self, endpoint: Endpoint) -> Option<*mut Ep> {
        self.slots
            .get(slot(endpoint))
            .copied()
            .filter(|ep| !ep.is_null() && (**ep).endpoint == endpoint)
    }

    pub unsafe fn is_claimed(&self, endpoint: Endpoint) -> bool {
        self.find(endpoint).is_some_and(|ep| (*ep).is_claimed)
    }

    /// The handle of an endpoint that the engine holds, which is made if there is none.
    pub unsafe fn entry(&mut self, worker: *const UcpWorker, endpoint: Endpoint) -> *mut Ep {
        self.find(endpoint).unwrap_or_else(|| {
            let ep = Box::into_raw(Ep::new(worker, endpoint));
            (*ep).name = text::name(None, ep);
            self.slots.resize(self.slots.len().max(slot(endpoint) + 1), ptr::null_mut());
            self.slots[slot(endpoint)] = ep;
            ep
        })
    }

    #[inline(always)]
    pub unsafe fn for_reply(&mut self, worker: *const UcpWorker, sender: Endpoint) -> *mut Ep {
        let ep = self.find(sender);
        let ep = ep.unwrap_or_else(|| {
            &raw mut **self.closed.get_or_insert_with(|| Ep::new(worker, sender))
        });
        (*ep).is_shown = true;
        ep
    }

    pub fn iter(&self) -> impl Iterator<Item = *mut Ep> {
        self.slots.iter().copied().filter(|ep| !ep.is_null())
    }

    /// All of them, beginning after the one that had the last turn.
    pub fn in_turn(&self) -> impl Iterator<Item = *mut Ep> {
        let (before, after) = self.slots.split_at(self.turn);
        after.iter().chain(before).copied().filter(|ep| !ep.is_null())
    }

    pub fn pass_turn(&mut self, last: Endpoint) {
        self.turn = slot(last) + 1;
    }

    /// Frees a handle. False if it is none of these.
    unsafe fn free(&mut self, ep: *mut Ep, worker: &Worker, tally: &mut Tally) -> bool {
        let endpoint = (*ep).endpoint;
        let is_ours = self.find(endpoint) == Some(ep);
        if is_ours {
            if let Some(path) = worker.path(endpoint) {
                *tally.peers.entry(path.transport).or_default() += 1;
            }
            self.slots[slot(endpoint)] = ptr::null_mut();
            drop(Box::from_raw(ep));
        }
        is_ours
    }

    pub unsafe fn free_all(&mut self, worker: &Worker, tally: &mut Tally) {
        self.iter().collect::<Vec<_>>().into_iter().for_each(|ep| _ = self.free(ep, worker, tally));
    }
}

/// Handles the peer's close, or with a status, a failure.
pub unsafe fn ended(held: &mut Held<'_>, endpoint: Endpoint, failure: Option<Status>) {
    let State { worker, endpoints, tally, .. } = held.state();
    let Some(ep) = endpoints.find(endpoint) else { return };
    if !(*ep).is_claimed {
        // The program may yet make its own endpoint to that peer, and read the stream there.
        if !(*ep).is_shown && !worker.engine().unread(endpoint).is_ok_and(|len| len > 0) {
            endpoints.free(ep, worker, tally);
            let op = worker.close(endpoint);
            request::detach(held, op, Kind::Detached, 0);
        }
    } else if let Some(status) = failure.or((*ep).by_socket.then_some(UCS_ERR_CONNECTION_RESET))
        && let Some(ucp_err_handler_t { cb: Some(run), arg }) = (*ep).on_error.take()
    {
        run(arg, ep, status);
    }
}

/// Lets a close go on in the background, once its flush has completed. It may have to wait there
/// for messages to be matched, which UCX's close does not.
pub unsafe fn finish_close(held: &mut Held<'_>, endpoint: u64) {
    if let Some(endpoint) = Endpoint::from_bits(endpoint) {
        let op = held.state().worker.close(endpoint);
        held.state().closing += 1;
        request::detach(held, op, Kind::Closing, 0);
    }
}

unsafe fn create(held: &mut Held<'_>, params: *const ucp_ep_params_t) -> Result<*mut Ep> {
    let (ours, state) = (held.0, held.state());
    let client = given!(params.conn_request if UCP_EP_PARAM_FIELD_CONN_REQUEST);
    let to = given!(params.sockaddr if UCP_EP_PARAM_FIELD_SOCK_ADDR).filter(|_| client.is_none());
    let to = to.map(|to| text::socket_addr(to)).transpose()?;
    let endpoint = if let Some(client) = client {
        state.worker.accept(listener::take_client(client)?)?
    } else if let Some(to) = to {
        let flags = given!(params.flags if UCP_EP_PARAM_FIELD_FLAGS).unwrap_or(0);
        let id = if flags & UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID != 0 { ours.client_id } else { 0 };
        let mut options = ConnectOptions::default().client_id(id);
        if let Some(from) = given!(params.local_sockaddr if UCP_EP_PARAM_FIELD_LOCAL_SOCK_ADDR) {
            options = options.local_addr(text::socket_addr(from)?);
        }
        state.worker.connect_with(to, options)?
    } else if let Some(address) = given!(params.address if UCP_EP_PARAM_FIELD_REMOTE_ADDRESS) {
        state.worker.connect_worker(&worker::unpack_address(address)?)?
    } else {
        return Err(error!(InvalidInput, "an endpoint needs an address or a connection request"));
    };
    let ep = state.endpoints.entry(ours, endpoint);
    let mode = given!(params.err_mode if UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE);
    (*ep).minds_failure = mode.is_some_and(|mode| mode != UCP_ERR_HANDLING_MODE_NONE);
    ((*ep).is_claimed, (*ep).by_socket, (*ep).dialled) =
        (true, client.is_some() || to.is_some(), to);
    (*ep).name = text::name(given!(params.name if UCP_EP_PARAM_FIELD_NAME), ep);
    (*ep).is_own = state.worker.path(endpoint).is_some_and(|it| it.transport == "self");
    (*ep).modify(params);
    // A peer that joined may have failed already, and the program must hear of that too.
    state.worker.engine().repeat_failure(endpoint);
    Ok(ep)
}

unsafe fn list_transports(transport: Option<&str>, out: *mut ucp_transports_t) {
    let names = transport.map(|transport| match transport {
        "self" => [c"self", c"memory"],
        "shm" => [c"posix", c"memory"],
        _ => [c"tcp", c"net"],
    });
    let names = names.filter(|_| (*out).num_entries > 0);
    (*out).num_entries = names.is_some().into();
    // The caller's entries may be shorter than ours.
    let fields = names.into_iter().flatten().take((*out).entry_size / size_of::<usize>());
    for (at, name) in fields.enumerate() {
        (*out).entries.cast::<*const libc::c_char>().add(at).write(name.as_ptr());
    }
}

export!(
    fn ucp_ep_create(
        worker: *const UcpWorker,
        params: *const ucp_ep_params_t,
        out: *mut *mut Ep,
    ) -> Status {
        attempt(|| create(&mut (*worker).hold(), params).map(|ep| out.write(ep)))
    }

    fn ucp_ep_modify_nb(ep: *mut Ep, params: *const ucp_ep_params_t) -> StatusPtr {
        let fixed = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS
            | UCP_EP_PARAM_FIELD_SOCK_ADDR
            | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
        if (*params).field_mask & fixed != 0 {
            return StatusPtr::of(UCS_ERR_INVALID_PARAM);
        }
        let _held = (*(*ep).worker).hold_quietly();
        (*ep).modify(params);
        StatusPtr::of(UCS_OK)
    }

    fn ucp_ep_close_nbx(ep: *mut Ep, param: Param) -> StatusPtr {
        let (mut held, endpoint) = ((*(*ep).worker).hold(), (*ep).endpoint);
        let kind = if (*ep).minds_failure { Kind::Close } else { Kind::LenientClose };
        let State { worker, endpoints, tally, .. } = held.state();
        if !endpoints.free(ep, worker, tally) {
            return StatusPtr::of(UCS_OK);
        }
        // A close cannot be taken back.
        let param = &request::without(param, UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL);
        let param: Param = param;
        if param!(param.flags if UCP_OP_ATTR_FIELD_FLAGS).unwrap_or(0) & UCP_EP_CLOSE_FLAG_FORCE
            != 0
        {
            let op = worker.abort(endpoint);
            return request::of_flush(&mut held, op, param, Kind::Send, 0);
        }
        let op = worker.flush_if_used(endpoint);
        request::of_flush(&mut held, op, param, kind, endpoint.to_bits())
    }

    fn ucp_ep_flush_nbx(ep: *const Ep, param: Param) -> StatusPtr {
        let mut held = (*(*ep).worker).hold();
        let op = held.state().worker.flush((*ep).endpoint);
        request::of_flush(&mut held, op, param, Kind::Flush, 0)
    }

    fn ucp_ep_query(ep: *const Ep, attr: *mut ucp_ep_attr_t) -> Status {
        let mut held = (*(*ep).worker).hold_quietly();
        let path = held.state().worker.path((*ep).endpoint);
        answer!(attr.name if UCP_EP_ATTR_FIELD_NAME => (*ep).name);
        answer!(attr.user_data if UCP_EP_ATTR_FIELD_USER_DATA => (*ep).user_data);
        if (*attr).field_mask & UCP_EP_ATTR_FIELD_TRANSPORTS != 0 {
            list_transports(path.map(|it| it.transport), &raw mut (*attr).transports);
        }
        let (local, remote) = (path.and_then(|it| it.local_addr), path.and_then(|it| it.peer_addr));
        for (bit, addr, out) in [
            (UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR, local, &raw mut (*attr).local_sockaddr),
            (
                UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR,
                remote.or((*ep).dialled),
                &raw mut (*attr).remote_sockaddr,
            ),
        ] {
            match addr {
                _ if (*attr).field_mask & bit == 0 => {}
                Some(addr) => out.write(text::storage(addr)),
                None => return UCS_ERR_NOT_CONNECTED,
            }
        }
        UCS_OK
    }

    /// Until the endpoint is connected, the estimate is that of the slowest transport.
    fn ucp_ep_evaluate_perf(
        ep: *const Ep,
        param: *const ucp_ep_evaluate_perf_param_t,
        attr: *mut ucp_ep_evaluate_perf_attr_t,
    ) -> Status {
        let Some(len) = given!(param.message_size if UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE) else {
            return UCS_ERR_INVALID_PARAM;
        };
        let name = (*(*ep).worker)
            .hold_quietly()
            .state()
            .worker
            .path((*ep).endpoint)
            .map(|it| it.transport);
        let all = info::transports(&Default::default());
        let transport = all.iter().rfind(|it| name.is_none_or(|name| name == it.attributes.name));
        let Some(costs) = transport.map(|it| it.attributes) else { return UCS_ERR_NOT_CONNECTED };
        let seconds =
            (costs.latency_ns + costs.overhead_ns) as f64 * 1e-9 + len as f64 / costs.bandwidth;
        answer!(attr.estimated_time if UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME => seconds);
        UCS_OK
    }

    fn ucp_ep_print_info(ep: *const Ep, stream: *mut FILE) {
        let path = (*(*ep).worker).hold_quietly().state().worker.path((*ep).endpoint).cloned();
        let mut lines = format!(
            "#\n# UCP endpoint '{}'\n#\n",
            text::string((*ep).name.as_ptr()).unwrap_or_default()
        );
        lines += &format!(
            "#   transport: {}\n",
            path.as_ref().map_or("not connected", |it| it.transport)
        );
        for (way, why) in path.into_iter().flat_map(|it| it.passed_over) {
            lines += &format!("#   no {way}: {why}\n");
        }
        text::print(stream, &(lines + "#\n"));
    }
);
