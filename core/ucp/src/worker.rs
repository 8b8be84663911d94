//! Workers: their state, how a call gets at it, and their beginning and end.

use crate::abi::*;
use crate::active::Handler;
use crate::context::{RequestShape, UcpContext};
use crate::descriptor::Descriptors;
use crate::endpoint::Endpoints;
use crate::listener::UcpListener;
use crate::lock::Lock;
use crate::status::attempt;
use crate::wakeup::Wakeup;
use crate::{progress, request, text};
use libc::{FILE, c_void};
use plait::{Address, Endpoint, Result, Worker};
use plait_base::error;
use plait_base::os::Lineage;
use std::cell::{Cell, UnsafeCell};
use std::collections::{BTreeMap, BTreeSet, HashSet};

pub struct UcpWorker {
    pub lineage: Lineage,
    /// Threads share it, so calls take the lock.
    multi: bool,
    /// The program may be asleep on the event descriptor. It is used only while the worker is held.
    pub armed: Cell<bool>,
    lock: Lock,
    state: UnsafeCell<State>,
    pub requests: RequestShape,
    pub wakeup: Wakeup,
    pub client_id: u64,
    thread_mode: u32,
    name: Name,
}

pub struct State {
    pub worker: Worker,
    pub endpoints: Endpoints,
    pub listeners: Vec<*mut UcpListener>,
    /// By active message id.
    pub handlers: Vec<Handler>,
    pub descriptors: Descriptors,
    /// The requests that `request_init` has seen.
    pub initialised: Vec<*mut c_void>,
    /// Graceful closes that go on after their requests have completed.
    pub closing: usize,
    /// The endpoints whose next flush is to report a refusal that nobody else could be told of.
    pub refused: HashSet<Endpoint>,
    /// It has sent itself a message that had to wait for its receive.
    pub awaits_itself: bool,
    /// How many more calls of progress may find nothing before one yields the core.
    pub polls_to_yield: u32,
    pub tally: Tally,
}

/// What the worker carried, for the log.
#[derive(Default)]
pub struct Tally {
    pub sends: u64,
    pub one_sided: u64,
    pub bytes: u64,
    /// Endpoints by transport.
    pub peers: BTreeMap<&'static str, u64>,
    /// The RDMA ports that they used.
    pub ports: BTreeSet<String>,
}

/// A call's hold on a worker. Calls nest, so the state must not be borrowed across a callback.
pub struct Held<'a>(pub &'a UcpWorker);

impl UcpWorker {
    /// Holds the worker for a call that may move operations.
    #[inline(always)]
    pub fn hold(&self) -> Held<'_> {
        let held = self.hold_quietly();
        if self.armed.get() {
            self.disarm();
        }
        held
    }

    /// Holds the worker for a short cut, if it needs nothing done first.
    #[inline(always)]
    pub fn hold_if_awake(&self) -> Option<Held<'_>> {
        if self.lineage.is_inherited() || self.multi && !self.lock.try_take() {
            return None;
        }
        Some(Held(self)).filter(|_| !self.armed.get())
    }

    /// Holds the worker for a call that leaves its lanes alone.
    #[inline(always)]
    pub fn hold_quietly(&self) -> Held<'_> {
        // A forked child may find the lock taken for ever. Its calls only fail.
        if self.multi && !self.lineage.is_inherited() {
            self.lock.take();
        }
        Held(self)
    }
}

impl Held<'_> {
    #[inline(always)]
    pub fn state(&mut self) -> &mut State {
        // SAFETY: one thread holds the worker, and an outer call has no borrow while a callback
        // runs.
        unsafe { &mut *self.0.state.get() }
    }
}

impl Drop for Held<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.0.multi {
            self.0.lock.leave();
        }
    }
}

impl Tally {
    #[inline(always)]
    pub fn send(&mut self, len: usize) {
        (self.sends, self.bytes) = (self.sends + 1, self.bytes.wrapping_add(len as u64));
    }

    #[inline(always)]
    pub fn access(&mut self, len: usize) {
        (self.one_sided, self.bytes) = (self.one_sided + 1, self.bytes.wrapping_add(len as u64));
    }

    fn log(&self) {
        let Self { sends, one_sided, bytes, peers, ports } = self;
        let peers: Vec<_> =
            peers.iter().map(|(name, count)| format!("{count} by {name}")).collect();
        let peers = if peers.is_empty() { "none".into() } else { peers.join(", ") };
        let ports = Vec::from_iter(ports.iter().map(String::as_str)).join(", ");
        let ports = if ports.is_empty() { ports } else { format!("; ports: {ports}") };
        plait_base::log!(
            INFO,
            "plait carried {sends} sends and {one_sided} one-sided operations, {bytes} bytes in \
             all; connections: {peers}{ports}"
        );
    }
}

unsafe fn create(
    context: &UcpContext,
    params: *const ucp_worker_params_t,
) -> Result<*mut UcpWorker> {
    let thread_mode = given!(params.thread_mode if UCP_WORKER_PARAM_FIELD_THREAD_MODE);
    let thread_mode = thread_mode.unwrap_or(UCS_THREAD_MODE_SINGLE);
    let alignment = given!(params.am_alignment if UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT).unwrap_or(1);
    if thread_mode > UCS_THREAD_MODE_MULTI {
        return Err(error!(InvalidInput, "{thread_mode} is no thread mode"));
    }
    let mut worker = context.inner.worker_with_tail(context.requests.tail_bytes)?;
    // UCX's callers free their buffers as soon as a close has completed.
    worker.engine().end_after_copies();
    // That settles which short cuts are taken, even if every buffer comes with a hint.
    plait::internal::may_have_gpu_memory();
    let wakeup = Wakeup::new(&worker, params)?;
    let state = State {
        worker,
        endpoints: Endpoints::default(),
        listeners: Vec::new(),
        handlers: Vec::new(),
        descriptors: Descriptors::new(alignment)?,
        initialised: Vec::new(),
        closing: 0,
        refused: HashSet::new(),
        awaits_itself: false,
        polls_to_yield: 0,
        tally: Tally::default(),
    };
    let worker = Box::into_raw(Box::new(UcpWorker {
        lineage: Lineage::current(),
        multi: thread_mode == UCS_THREAD_MODE_MULTI,
        armed: false.into(),
        lock: Lock::default(),
        state: state.into(),
        requests: context.requests,
        wakeup,
        client_id: given!(params.client_id if UCP_WORKER_PARAM_FIELD_CLIENT_ID).unwrap_or(0),
        thread_mode,
        name: Name::default(),
    }));
    (*worker).name = text::name(given!(params.name if UCP_WORKER_PARAM_FIELD_NAME), worker);
    Ok(worker)
}

pub unsafe fn unpack_address(packed: *const u8) -> Result<Address> {
    Address::from_bytes(text::delimited(
        packed,
        Address::PREFIX_BYTES,
        Address::length_from_prefix,
    )?)
}

export!(
    fn ucp_worker_create(
        context: *const UcpContext,
        params: *const ucp_worker_params_t,
        out: *mut *mut UcpWorker,
    ) -> Status {
        attempt(|| create(&*context, params).map(|worker| out.write(worker)))
    }

    fn ucp_worker_destroy(worker: *mut UcpWorker) {
        // In a forked child, all of it is the parent's.
        if worker.is_null() || (*worker).lineage.is_inherited() {
            return;
        }
        let mut held = (*worker).hold_quietly();
        progress::linger(held.state());
        let State { worker: inner, endpoints, listeners, initialised, tally, .. } = held.state();
        endpoints.free_all(inner, tally);
        listeners.drain(..).for_each(|listener| drop(Box::from_raw(listener)));
        tally.log();
        let initialised = std::mem::take(initialised);
        if let Some(cleanup) = (*worker).requests.cleanup {
            initialised.into_iter().for_each(|request| cleanup(request));
        }
        drop(held);
        drop(Box::from_raw(worker));
    }

    fn ucp_worker_query(worker: *const UcpWorker, attr: *mut ucp_worker_attr_t) -> Status {
        answer!(attr.thread_mode if UCP_WORKER_ATTR_FIELD_THREAD_MODE => (*worker).thread_mode);
        answer!(attr.max_am_header if UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER => plait::MAX_HEADER);
        answer!(attr.name if UCP_WORKER_ATTR_FIELD_NAME => (*worker).name);
        answer!(attr.max_debug_string if UCP_WORKER_ATTR_FIELD_MAX_INFO_STRING
            => request::DEBUG_BYTES);
        if (*attr).field_mask & UCP_WORKER_ATTR_FIELD_ADDRESS == 0 {
            return UCS_OK;
        }
        ucp_worker_get_address(worker, &raw mut (*attr).address, &raw mut (*attr).address_length)
    }

    fn ucp_worker_get_address(
        worker: *const UcpWorker,
        out: *mut *mut u8,
        len: *mut usize,
    ) -> Status {
        attempt(|| {
            let address = (*worker).hold_quietly().state().worker.address()?;
            out.write(text::hand_out(address.as_bytes())?);
            len.write(address.as_bytes().len());
            Ok(())
        })
    }

    fn ucp_worker_release_address(_worker: *const UcpWorker, address: *mut c_void) {
        libc::free(address);
    }

    fn ucp_worker_address_query(
        address: *const u8,
        attr: *mut ucp_worker_address_attr_t,
    ) -> Status {
        attempt(|| {
            let id = unpack_address(address)?.worker_id();
            answer!(attr.worker_uid if UCP_WORKER_ADDRESS_ATTR_FIELD_UID => id);
            Ok(())
        })
    }

    fn ucp_worker_print_info(worker: *const UcpWorker, stream: *mut FILE) {
        let name = text::string((*worker).name.as_ptr()).unwrap_or_default();
        let endpoints = (*worker).hold_quietly().state().endpoints.iter().count();
        text::print(stream, &format!("#\n# UCP worker '{name}', with {endpoints} endpoints\n#\n"));
    }
);
