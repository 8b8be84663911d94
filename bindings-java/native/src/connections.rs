//! Listeners and endpoints.

use crate::java;
use crate::records::{Records, Type};
use crate::worker::{self, CLOSING, DETACHED};
use jni::JNIEnv;
use jni::objects::{JByteArray, JObjectArray, JString};
use jni::sys::jboolean;
use plait::{Address, ConnectOptions, Endpoint, Incoming, Listener, Result};
use plait_base::error;
use plait_protocol::Parting;
use std::collections::HashMap;
use std::net::SocketAddr;

#[inline(always)]
pub fn endpoint(bits: i64) -> Result<Endpoint> {
    Endpoint::from_bits(bits as u64).ok_or_else(|| error!(InvalidInput, "no such endpoint"))
}

fn socket_addr(env: &mut JNIEnv<'_>, text: &JString<'_>) -> Result<SocketAddr> {
    let text = java::text(env, text)?;
    text.parse().map_err(|_| error!(InvalidInput, "{text} is no socket address"))
}

fn or_empty(addr: Option<SocketAddr>) -> String {
    addr.map(|it| it.to_string()).unwrap_or_default()
}

/// Hands a client to Java, which may give it to any worker.
pub fn report(listeners: &HashMap<Listener, u64>, client: Incoming, out: &mut Records) {
    let Some(&listener) = listeners.get(&client.listener()) else { return };
    let (id, from) = (client.client_id(), or_empty(client.path().peer_addr));
    out.with_text(Type::Incoming, 0, [listener, id, java::lend(client) as u64, 0, 0], &from);
}

natives! {
    /// Returns the address that it is bound to. A backlog of 0 is the default.
    "listen" fn listen(env, worker: i64, number: i64, addr: JString<'j>, backlog: i32) -> JString<'j> {
        // SAFETY: Java holds the lock of an open worker.
        let state = unsafe { worker::held(worker) };
        let backlog = if backlog > 0 { backlog as u32 } else { Listener::DEFAULT_BACKLOG };
        let listener = state.worker.listen_with_backlog(socket_addr(env, &addr)?, backlog)?;
        state.listeners.insert(listener, number as u64);
        env.new_string(listener.local_addr().to_string()).map_err(java::failed)
    }

    "unlisten" fn unlisten(_, worker: i64, number: i64) -> () {
        // SAFETY: as above.
        let state = unsafe { worker::held(worker) };
        let mut ours = state.listeners.extract_if(|_, it| *it == number as u64);
        ours.try_for_each(|(listener, _)| state.worker.unlisten(listener))
    }

    "accept" fn accept(_, worker: i64, client: i64) -> i64 {
        // SAFETY: as above, and Java gives a client up once.
        let (state, client) = unsafe { (worker::held(worker), java::reclaim(client)) };
        Ok(state.worker.accept(client)?.to_bits() as i64)
    }

    /// With no worker, the client's connection is just closed.
    "reject" fn reject(_, worker: i64, client: i64) -> () {
        // SAFETY: Java gives a client up once.
        let client = unsafe { java::reclaim(client) };
        // SAFETY: Java holds the lock of a worker that it names.
        if worker == 0 { Ok(()) } else { unsafe { worker::held(worker) }.worker.reject(client) }
    }

    "connect" fn connect(env, worker: i64, to: JString<'j>, from: JString<'j>, id: i64) -> i64 {
        // SAFETY: Java holds the lock of an open worker.
        let state = unsafe { worker::held(worker) };
        let mut options = ConnectOptions::default().client_id(id as u64);
        if !from.is_null() {
            options = options.local_addr(socket_addr(env, &from)?);
        }
        Ok(state.worker.connect_with(socket_addr(env, &to)?, options)?.to_bits() as i64)
    }

    "connectWorker" fn connect_worker(env, worker: i64, to: JByteArray<'j>, watch: jboolean) -> i64 {
        // SAFETY: as above.
        let worker = &mut unsafe { worker::held(worker) }.worker;
        let endpoint = worker.connect_worker(&Address::from_bytes(&java::bytes(env, &to)?)?)?;
        if watch != 0 {
            // Only a connection can tell of the peer's death.
            worker.engine().engage(endpoint);
            worker.engine().watch(endpoint);
        }
        worker.engine().repeat_failure(endpoint);
        Ok(endpoint.to_bits() as i64)
    }

    /// Null until it is connected. Else the transport, devices, whether it copies directly, this
    /// side's address, whether it is authenticated and whether encrypted, and pairs of a way and the
    /// reason that it was passed over.
    "path" fn path(env, worker: i64, bits: i64) -> JObjectArray<'j> {
        // SAFETY: as above.
        let Some(path) = unsafe { worker::held(worker) }.worker.path(endpoint(bits)?) else {
            return Ok(JObjectArray::default());
        };
        let mut texts = vec![
            path.transport.into(),
            path.devices.join(" "),
            path.direct_copy.to_string(),
            or_empty(path.local_addr),
            path.authenticated.to_string(),
            path.encrypted.to_string(),
        ];
        texts.extend(path.passed_over.iter().flat_map(|(way, why)| [way.to_string(), why.clone()]));
        java::new_texts(env, &texts)
    }

    /// Closes gracefully, with nobody waiting. If it `lingers`, closing the worker waits for it.
    "closeDetached" fn close_detached(_, worker: i64, bits: i64, lingers: jboolean) -> () {
        // SAFETY: as above.
        let (state, endpoint) = (unsafe { worker::held(worker) }, endpoint(bits)?);
        state.worker.withdraw(endpoint);
        let op = state.worker.part_quietly(endpoint, Parting::Close);
        state.worker.track(op, if lingers == 0 { DETACHED } else { CLOSING })?;
        state.closing += usize::from(lingers);
        Ok(())
    }

    /// Whether an endpoint joined and is open. Its event may still wait.
    "hasJoined" fn has_joined(_, worker: i64, bits: i64) -> bool {
        // SAFETY: as above.
        let (worker, endpoint) = (&mut unsafe { worker::held(worker) }.worker, endpoint(bits)?);
        Ok(worker.joined_from(endpoint).is_some() && worker.engine().check(endpoint).is_ok())
    }

    /// Whether an endpoint that joined has stream bytes which the program may yet ask for.
    "isAwaited" fn is_awaited(_, worker: i64, bits: i64) -> bool {
        // SAFETY: as above.
        let (worker, endpoint) = (&mut unsafe { worker::held(worker) }.worker, endpoint(bits)?);
        Ok(worker.offers(endpoint) && worker.engine().unread(endpoint).is_ok_and(|len| len > 0))
    }

    /// Leaves an endpoint that joined only for replies, and asks to hear when its peer has gone.
    "keepForReplies" fn keep_for_replies(_, worker: i64, bits: i64) -> () {
        // SAFETY: as above.
        let (worker, endpoint) = (&mut unsafe { worker::held(worker) }.worker, endpoint(bits)?);
        worker.withdraw(endpoint);
        worker.engine().watch(endpoint);
        Ok(())
    }

    /// Makes an endpoint by worker address connect, though nothing is sent on it.
    "engage" fn engage(_, worker: i64, bits: i64) -> () {
        // SAFETY: as above.
        unsafe { worker::held(worker) }.worker.engine().engage(endpoint(bits)?);
        Ok(())
    }

    "blame" fn blame(env, worker: i64, bits: i64, what: JString<'j>) -> () {
        let why = error!(Protocol, "{}", java::text(env, &what)?);
        // SAFETY: as above.
        unsafe { worker::held(worker) }.worker.engine().fail(endpoint(bits)?, why);
        Ok(())
    }

    "returnCredit" fn return_credit(_, worker: i64, bits: i64, credit: i64) -> () {
        // SAFETY: as above.
        let engine = unsafe { worker::held(worker) }.worker.engine();
        engine.free_active(endpoint(bits)?, credit as usize);
        Ok(())
    }
}
