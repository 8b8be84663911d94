//! The functions of librdmacm that resolve addresses and routes.

use crate::library::{Library, functions};
use crate::types::*;
use libc::sockaddr;
use std::ffi::{c_char, c_int, c_void};
use std::sync::OnceLock;

/// librdmacm, or why it cannot be loaded. Only the first call tries.
pub fn cm() -> Result<&'static Cm, &'static str> {
    static LOADED: OnceLock<Result<Cm, String>> = OnceLock::new();
    let load = || Cm::load(&Library::open("librdmacm.so.1", "librdmacm1")?);
    LOADED.get_or_init(load).as_ref().map_err(String::as_str)
}

functions! {
    /// The functions of librdmacm.
    pub struct Cm;
    required {
        fn rdma_create_event_channel() -> *mut rdma_event_channel;
        fn rdma_destroy_event_channel(channel: *mut rdma_event_channel);
        fn rdma_create_id(
            channel: *mut rdma_event_channel,
            id: *mut *mut rdma_cm_id,
            context: *mut c_void,
            space: rdma_port_space,
        ) -> c_int;
        fn rdma_destroy_id(id: *mut rdma_cm_id) -> c_int;
        fn rdma_resolve_addr(
            id: *mut rdma_cm_id,
            from: *mut sockaddr,
            to: *mut sockaddr,
            timeout_ms: c_int,
        ) -> c_int;
        fn rdma_resolve_route(id: *mut rdma_cm_id, timeout_ms: c_int) -> c_int;
        fn rdma_get_cm_event(
            channel: *mut rdma_event_channel,
            event: *mut *mut rdma_cm_event,
        ) -> c_int;
        fn rdma_ack_cm_event(event: *mut rdma_cm_event) -> c_int;
        fn rdma_event_str(event: rdma_cm_event_type) -> *const c_char;
    }
    optional {}
}
