//! Starting and cancelling operations. `dev.plait.ucp.Op` says what each one's arguments are.

use crate::connections::endpoint;
use crate::worker::{self, State};
use crate::{hints, java, memory};
use jni::objects::{JByteArray, JLongArray};
use jni::sys::jboolean;
use plait::{Atomic, Buffer, Delivery, Endpoint, ErrorKind, Filter, Message, Op, RemoteKey};
use plait::{MAX_HEADER, MemoryType, RequestId, Result, Word, Worker};
use plait_base::error;
use plait_base::slab::{Key, Slab};
use plait_protocol::Parting;
use std::time::Duration;
use std::{mem, slice};

const TAG_SEND: i32 = 0;
const TAG_SEND_SYNC: i32 = 1;
const AM_SEND: i32 = 2;
const STREAM_SEND: i32 = 3;
const PUT: i32 = 4;
const ATOMIC: i32 = 5;
const FLUSH: i32 = 6;
const FLUSH_ALL: i32 = 7;
const FLUSH_IF_USED: i32 = 8;
const SHUTDOWN: i32 = 9;
const CLOSE: i32 = 10;
const ABORT: i32 = 11;
const NOTHING: i32 = 12;
const GET: i32 = 13;
const FETCH: i32 = 14;
const TAG_RECV: i32 = 15;
const STREAM_RECV: i32 = 16;
const FILL: i32 = 17;
/// The bits that hold one of those.
const KIND: i32 = 0xff;

/// With this bit, even an operation that is done at once ends in a later batch.
const DEFER: i32 = 1 << 8;
/// With this one, it is deferred if the completions of earlier operations wait.
const IN_TURN: i32 = 1 << 9;
/// The bits from here on hold the memory type. With any set, no short cut is taken.
const TYPE_SHIFT: i32 = 10;
/// The length that stands for the staged header and list.
const STAGED: i64 = -1;

/// What `submit` returns if a short send is done. Any request's id is larger.
const SENT: i64 = 0;
/// The operation is over, and the result record tells how.
const REPORTED: i64 = 1;

#[derive(Clone, Copy)]
struct Args {
    peer: i64,
    address: i64,
    len: i64,
    words: [i64; 4],
}

/// # Safety
/// The bytes must be readable for `'a`.
#[inline(always)]
unsafe fn header<'a>(address: i64, len: i64) -> &'a [u8] {
    // One byte past the limit is enough for the engine to refuse it.
    match (len as usize).min(MAX_HEADER + 1) {
        0 => &[],
        // SAFETY: the caller vouches for the bytes.
        len => unsafe { slice::from_raw_parts(java::pointer(address), len) },
    }
}

/// The key, and the offset of an address. One outside the region gives an offset that is refused.
fn place(keys: &Slab<RemoteKey>, key: i64, address: i64) -> Result<(&RemoteKey, usize)> {
    let key = Key::from_bits(key as u64).and_then(|it| keys.get(it));
    key.map(|key| (key, (address as usize).wrapping_sub(key.addr()))).ok_or_else(memory::stale_key)
}

/// `how` holds the ordinal of a `UcpAtomic.Operator`, then a bit for a fetch, and one for 32 bits.
fn atomic<T: Word>(
    worker: &mut Worker,
    to: Endpoint,
    (key, offset): (&RemoteKey, usize),
    how: i64,
    [value, expected]: [T; 2],
) -> Op {
    let atomic = match how & 7 {
        0 => Atomic::Add(value),
        1 => Atomic::And(value),
        2 => Atomic::Or(value),
        3 => Atomic::Xor(value),
        4 => Atomic::Swap(value),
        _ => Atomic::CompareSwap { expected, new: value },
    };
    match how & 8 {
        0 => worker.atomic(to, key, offset, atomic),
        _ => worker.fetch_atomic(to, key, offset, atomic),
    }
}

fn message(bits: i64) -> Result<Message> {
    Message::from_bits(bits as u64).ok_or_else(|| error!(InvalidInput, "no such message"))
}

#[inline(always)]
fn filter(tag: i64, mask: i64, sender: i64) -> Filter {
    let filter = Filter::masked(tag as u64, mask as u64);
    Endpoint::from_bits(sender as u64).map_or(filter, |it| filter.sent_by(it))
}

/// # Safety
/// The memory that `args` name must be fit for the operation until it completes.
#[inline(never)]
unsafe fn start(state: &mut State, what: i32, args: &Args) -> Result<Op> {
    let State { worker, keys, staged, .. } = state;
    let (&Args { peer, address, len, words: [a, b, c, d] }, mut head) = (args, Vec::new());
    let (what, memory) = (what & KIND, what >> TYPE_SHIFT);
    let data = match len {
        STAGED => {
            head = mem::take(&mut staged.0);
            mem::take(&mut staged.1)
        }
        // SAFETY: the caller vouches for the memory.
        _ => unsafe { hints::buffer(address, len, memory) }?,
    };
    let to = || endpoint(peer);
    Ok(match what {
        TAG_SEND => worker.tag_send(to()?, a as u64, data),
        TAG_SEND_SYNC => worker.tag_send_sync(to()?, a as u64, data),
        AM_SEND => {
            let delivery = match b {
                0 => Delivery::Auto,
                // Only a payload can wait at the sender, so an empty one is always there.
                2 if !data.is_empty() => Delivery::Rendezvous,
                _ => Delivery::Eager,
            };
            // A hint of host memory is believed for the header too.
            if d > 0 && hints::memory_type(memory).is_none_or(MemoryType::is_gpu) {
                hints::require_host(c, "an active message's header", "send it as the payload")?;
            }
            // SAFETY: the caller vouches for the header, which is copied before this returns.
            let header = if head.is_empty() { unsafe { header(c, d) } } else { &head };
            worker.am_send_with(to()?, a as u32, header, data, delivery)
        }
        STREAM_SEND => worker.stream_send(to()?, data),
        PUT | GET => match (what, place(keys, a, b)?) {
            (PUT, (key, offset)) => worker.put(to()?, key, offset, data),
            (_, (key, offset)) => worker.get(to()?, key, offset, data),
        },
        ATOMIC => match (place(keys, a, b)?, address) {
            (word, how @ ..16) => atomic(worker, to()?, word, how, [c as u64, d as u64]),
            (word, how) => atomic(worker, to()?, word, how, [c as u32, d as u32]),
        },
        FLUSH => worker.flush(to()?),
        FLUSH_ALL => worker.flush_all(),
        FLUSH_IF_USED => worker.flush_if_used(to()?),
        SHUTDOWN => worker.shutdown(to()?),
        CLOSE | ABORT => {
            worker.withdraw(to()?);
            worker.part_quietly(to()?, if what == CLOSE { Parting::Close } else { Parting::Abort })
        }
        NOTHING => Op::done(None, Buffer::EMPTY),
        FETCH => worker.fetch(message(a)?, data),
        FILL if b == 0 => worker.engine().fill(data, &[]),
        FILL => {
            // SAFETY: Java keeps the payload until this returns.
            let payload = unsafe { slice::from_raw_parts(java::pointer(a), b as usize) };
            worker.engine().fill(data, payload)
        }
        TAG_RECV => worker.tag_recv(filter(a, b, peer), data),
        STREAM_RECV if a != 0 => worker.stream_recv_all(to()?, data),
        STREAM_RECV => worker.stream_recv(to()?, data),
        _ => return Err(error!(InvalidInput, "the jar and its native library do not match")),
    })
}

/// Does the usual case of a short send or a posted receive, or nothing.
///
/// # Safety
/// As for [`start`].
#[inline(always)]
unsafe fn short_cut(state: &mut State, what: i32, ticket: i32, args: Args) -> Option<i64> {
    let Args { peer, address, len, words: [a, b, c, d] } = args;
    let (engine, to) = (state.worker.engine(), Endpoint::from_bits(peer as u64));
    let (addr, len) = (java::pointer(address), usize::try_from(len).ok().filter(|_| address != 0)?);
    // SAFETY: the caller vouches for the memory, and the tail is that of a new request.
    unsafe {
        match what {
            TAG_SEND => engine.try_tag_send(to?, a as u64, addr, len).then_some(SENT),
            AM_SEND if b < 2 && d as usize <= MAX_HEADER => {
                engine.try_am_send(to?, a as u32, header(c, d), addr, len).then_some(SENT)
            }
            _ if what & !(DEFER | IN_TURN) == TAG_RECV && peer == 0 => {
                let (request, tail) = engine.try_post((a as u64, b as u64), addr, len)?;
                engine.set_user_data_at(tail, ticket as u64);
                Some(request.to_bits() as i64)
            }
            _ => None,
        }
    }
}

/// # Safety
/// As for [`start`].
#[inline(never)]
unsafe fn long_way(state: &mut State, what: i32, ticket: i32, args: &Args) -> Result<i64> {
    // SAFETY: the caller vouches for the memory.
    let op = unsafe { start(state, what, args) }?;
    if let Op::Done(done) = &op {
        if let Some(why) = done.error().filter(|why| why.kind() == ErrorKind::InvalidInput) {
            return Err(why.clone());
        }
        if what & DEFER == 0 && (what & IN_TURN == 0 || !state.worker.engine().has_completions()) {
            state.result().completed(done);
            return Ok(REPORTED);
        }
    }
    Ok(state.worker.track(op, ticket as u64)?.to_bits() as i64)
}

natives! {
    /// Returns [`SENT`], [`REPORTED`], or the id of a request whose completion will bear `ticket`.
    "submit" fn submit(
        _, worker: i64, what: i32, ticket: i32, peer: i64, address: i64, len: i64,
        a: i64, b: i64, c: i64, d: i64,
    ) -> i64 {
        let is_host = what >> TYPE_SHIFT == hints::AUTO && !plait::internal::may_have_gpu_memory();
        let what = if is_host { what & (KIND | DEFER | IN_TURN) } else { what };
        let args = || Args { peer, address, len, words: [a, b, c, d] };
        // SAFETY: Java holds the lock of an open worker. It keeps a buffer until the operation has
        // completed, and the program vouches for a raw address.
        unsafe {
            let state = worker::held(worker);
            match short_cut(state, what, ticket, args()) {
                Some(outcome) => Ok(outcome),
                None => long_way(state, what, ticket, &args()),
            }
        }
    }

    /// Gives the next operation a header, and a [list](hints::list) of memory.
    "stage" fn stage(
        env, worker: i64, head: JByteArray<'j>, list: JLongArray<'j>, own: i32, memory: i32,
        stream: i64,
    ) -> () {
        let (head, list) = (java::bytes(env, &head)?, java::longs(env, &list)?);
        // SAFETY: as for `submit`, and the program vouches for its stream.
        let data = unsafe { hints::list(&list, own as usize, memory, stream) }?;
        // SAFETY: Java holds the lock of an open worker.
        unsafe { worker::held(worker) }.staged = (head, data);
        Ok(())
    }

    /// With `nanos` that are not negative, it sets a deadline instead.
    "cancel" fn cancel(_, worker: i64, request: i64, nanos: i64) -> () {
        // SAFETY: as above.
        let worker = &mut unsafe { worker::held(worker) }.worker;
        // A request that is stale has completed, and its completion is on its way to Java.
        _ = RequestId::from_bits(request as u64).map(|request| match nanos {
            ..0 => worker.cancel(request),
            _ => worker.set_timeout(request, Duration::from_nanos(nanos as u64)),
        });
        Ok(())
    }

    /// Reports the message's handle if it is claimed, and its length, tag and sender.
    "probe" fn probe(_, worker: i64, tag: i64, mask: i64, claims: jboolean) -> bool {
        // SAFETY: as above.
        let (state, filter) = (unsafe { worker::held(worker) }, filter(tag, mask, 0));
        let found = match claims {
            0 => state.worker.try_probe(filter)?.map(|envelope| (0, envelope)),
            _ => state.worker.try_claim(filter)?.map(|(it, envelope)| (it.to_bits(), envelope)),
        };
        if let Some((message, it)) = found {
            state.result().values([message, it.len as u64, it.tag, it.sender.to_bits()]);
        }
        Ok(found.is_some())
    }

    "decline" fn decline(_, worker: i64, bits: i64) -> () {
        // SAFETY: as above.
        let worker = &mut unsafe { worker::held(worker) }.worker;
        // Its sender may have withdrawn it.
        _ = worker.decline(message(bits)?);
        Ok(())
    }

    "fence" fn fence(_, worker: i64) -> () {
        // SAFETY: as above.
        unsafe { worker::held(worker) }.worker.fence();
        Ok(())
    }
}
