//! Tagged messages of socket connections whose last handle is gone.
//!
//! Only a receive on the worker can take them. In a program that makes none they would hold memory
//! and budget for ever, so they are dropped.

use super::peers::number;
use super::state::State;
use super::tags;
use crate::Endpoint;
use std::collections::HashMap;

#[derive(Default)]
pub struct Orphans {
    /// The program has asked the worker itself, not a connection, for a tagged message.
    pub are_wanted: bool,
    /// How many handles are left of each connection that has been closed.
    handles: HashMap<Endpoint, usize>,
    /// Those with none left, by number. What was on its way may still arrive from them.
    departed: HashMap<usize, Endpoint>,
}

/// Notes the close of a socket connection that has this many handles.
pub fn closed(state: &mut State, endpoint: Endpoint, handles: usize) {
    if handles > 0 {
        state.orphans.handles.insert(endpoint, handles);
    } else if !state.orphans.are_wanted {
        tags::drop_all_from(state, endpoint);
        // If the number is listed, a later endpoint has had it, so this one is long silent.
        state.orphans.departed.entry(number(endpoint)).or_insert(endpoint);
    }
}

/// Notes the end of a handle whose connection was closed before.
pub fn let_go(state: &mut State, endpoint: Endpoint) {
    if let Some(handles) = state.orphans.handles.remove(&endpoint) {
        closed(state, endpoint, handles - 1);
    }
}

/// The engine gives a number out again only when nothing more can come from its last holder.
pub fn succeed(state: &mut State, successor: Endpoint) {
    let departed = state.orphans.departed.remove(&number(successor));
    if let Some(endpoint) = departed.filter(|_| !state.orphans.are_wanted) {
        tags::drop_all_from(state, endpoint);
    }
}
