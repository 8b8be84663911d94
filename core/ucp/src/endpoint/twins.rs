//! Endpoints of a worker to itself that pair with each other: `UCP_EP_PARAMS_FLAGS_NO_LOOPBACK`.
//!
//! Twins are two of the engine's loops, crossed: each sends on one and receives on the other. A loop
//! is given up when both have closed.

use super::Ep;
use crate::request::{self, Kind};
use crate::worker::{Held, State, UcpWorker};
use plait::{Address, Endpoint, Result};

/// The source of the second twin of the last call, or else that of the first of a new two.
pub unsafe fn next(state: &mut State, ours: *const UcpWorker, own: &Address) -> Result<Endpoint> {
    let State { worker, endpoints, .. } = state;
    if let Some(second) = endpoints.second_twin.take().filter(|&it| endpoints.find(it).is_some()) {
        return Ok(second);
    }
    let loops = [worker.connect_worker(own)?, worker.connect_worker(own)?];
    let [first, second] = loops.map(|source| endpoints.entry(ours, source));
    ((*first).endpoint, (*second).endpoint) = (loops[1], loops[0]);
    endpoints.second_twin = Some(loops[1]);
    Ok(loops[0])
}

/// Whether a twin receives on what an endpoint that is being closed has sent on.
pub unsafe fn is_read(state: &State, endpoint: Endpoint) -> bool {
    state.endpoints.find(endpoint).is_some()
}

/// Gives up the loop that an endpoint receives on, if it is the second of two twins to close.
pub unsafe fn leave(held: &mut Held<'_>, ep: *const Ep) {
    if (*ep).is_twin() && !is_read(held.state(), (*ep).endpoint) {
        let op = held.state().worker.close((*ep).source);
        request::detach(held, op, Kind::Detached, 0);
    }
}
