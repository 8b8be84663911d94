//! Completion channels, completion queues and shared receive queues.
//!
//! None is destroyed in a forked child, where that would destroy the parent's.

use super::device::Device;
use super::memory::Arena;
use plait_base::os::Borrowed;
use plait_base::{Error, Result, error};
use rdma_core_sys as sys;
use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::{io, slice};

/// How many completions are taken, or receive buffers posted, in one call.
pub const BATCH: usize = 16;

/// What a verb that makes an object gave.
pub fn made<T>(raw: *mut T, what: &str, device: &Device) -> Result<NonNull<T>> {
    NonNull::new(raw).ok_or_else(|| {
        let cause = io::Error::last_os_error();
        Error::os(format_args!("create {what} on {}", device.name), cause)
    })
}

/// What a verb that returns an error number gave.
#[inline(always)]
pub fn done(code: i32, action: &str, device: &Device) -> Result<()> {
    #[cold]
    fn failed(code: i32, action: &str, device: &Device) -> Error {
        let cause = match code {
            1.. => io::Error::from_raw_os_error(code),
            _ => io::Error::last_os_error(),
        };
        Error::os(format_args!("{action} on {}", device.name), cause)
    }
    if code == 0 { Ok(()) } else { Err(failed(code, action, device)) }
}

/// The descriptor by which a device's completion queues wake one worker.
pub struct Channel {
    raw: NonNull<sys::ibv_comp_channel>,
    fd: Borrowed,
    pub device: Arc<Device>,
}

/// What a channel needs to know of a queue. Only the worker's thread acts on it.
#[derive(Default)]
struct Signal {
    /// The lane to wake, or zero.
    token: AtomicU64,
    armed: AtomicBool,
}

pub struct Cq {
    pub raw: NonNull<sys::ibv_cq>,
    signal: Box<Signal>,
    channel: Option<Arc<Channel>>,
    pub device: Arc<Device>,
}

pub struct Srq {
    pub raw: NonNull<sys::ibv_srq>,
    device: Arc<Device>,
}

macro_rules! object {
    ($($type:ident: $destroy:ident $(after $listed:ident)?),+) => {$(
        // SAFETY: verbs objects may be used from any thread.
        unsafe impl Send for $type {}
        // SAFETY: as above.
        unsafe impl Sync for $type {}

        impl Drop for $type {
            fn drop(&mut self) {
                if !self.device.lineage.is_inherited() {
                    $(self.$listed.give_back();)?
                    // SAFETY: the object is ours, and whatever was made from it held it alive.
                    unsafe { (self.device.verbs.$destroy)(self.raw.as_ptr()) };
                }
            }
        }
    )+};
}
pub(super) use object;

object!(Channel: ibv_destroy_comp_channel after fd, Cq: ibv_destroy_cq, Srq: ibv_destroy_srq);

impl Channel {
    pub fn new(device: &Arc<Device>) -> Result<Self> {
        // SAFETY: the context is open.
        let raw = unsafe { (device.verbs.ibv_create_comp_channel)(device.context) };
        let raw = made(raw, "a completion channel", device)?;
        // SAFETY: the descriptor is open until the channel is destroyed, which a child never does.
        let fd = unsafe { Borrowed::new(raw.as_ref().fd) };
        let channel = Self { raw, fd, device: device.clone() };
        rustix::fs::fcntl_setfl(&channel, rustix::fs::OFlags::NONBLOCK)
            .map_err(|cause| Error::os("set up a completion channel", cause))?;
        Ok(channel)
    }

    /// Takes every event, and passes `woken` the lanes that they are for.
    pub fn drain(&self, woken: &mut impl FnMut(u64)) {
        let (verbs, mut cq, mut signal) = (self.device.verbs, ptr::null_mut(), ptr::null_mut());
        // SAFETY: destroying a queue waits until its events are acknowledged, so its signal lives
        // until then.
        unsafe {
            while (verbs.ibv_get_cq_event)(self.raw.as_ptr(), &mut cq, &mut signal) == 0 {
                let signal = &*signal.cast::<Signal>();
                signal.armed.store(false, Relaxed);
                let token = signal.token.load(Relaxed);
                (verbs.ibv_ack_cq_events)(cq, 1);
                if token != 0 {
                    woken(token);
                }
            }
        }
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// Room for a batch of completions.
pub type Completions = [MaybeUninit<sys::ibv_wc>; BATCH];

#[inline(always)]
pub const fn completions() -> Completions {
    [const { MaybeUninit::uninit() }; BATCH]
}

impl Cq {
    /// An overrun is fatal, so `depth` must cover every request that can complete here. In the error
    /// state that includes unsignalled ones.
    pub fn new(device: &Arc<Device>, channel: Option<Arc<Channel>>, depth: usize) -> Result<Self> {
        let signal = Box::<Signal>::default();
        let context = ptr::from_ref(&*signal).cast_mut().cast();
        let wakes = channel.as_ref().map_or(ptr::null_mut(), |it| it.raw.as_ptr());
        // SAFETY: the context is open, and the queue keeps its channel and its signal alive.
        let raw =
            unsafe { (device.verbs.ibv_create_cq)(device.context, depth as _, context, wakes, 0) };
        let raw = made(raw, "a completion queue", device)?;
        Ok(Self { raw, signal, channel, device: device.clone() })
    }

    /// Makes its events wake the lane with this token.
    pub fn wakes(&self, token: u64) {
        self.signal.token.store(token, Relaxed);
    }

    /// Asks for an event at the next completion. One that is there already gives none, so poll next.
    pub fn arm(&self) {
        if self.channel.is_some() && !self.signal.armed.swap(true, Relaxed) {
            // SAFETY: the queue is alive. This fails only with the device, which is reported apart.
            unsafe { sys::ibv_req_notify_cq(self.raw.as_ptr(), 0) };
        }
    }

    /// A batch of completions. In one that failed, only the id, the status and the queue pair's
    /// number are valid.
    #[inline(always)]
    pub fn poll<'a>(&self, room: &'a mut Completions) -> Result<&'a [sys::ibv_wc]> {
        let first = room.as_mut_ptr().cast();
        // SAFETY: the queue is alive, and there is room for that many.
        match unsafe { sys::ibv_poll_cq(self.raw.as_ptr(), BATCH as _, first) } {
            // SAFETY: the provider wrote these.
            count @ 0.. => Ok(unsafe { slice::from_raw_parts(first, count as usize) }),
            _ => Err(self.broken()),
        }
    }

    #[cold]
    fn broken(&self) -> Error {
        error!(System, "a completion queue of {} cannot be read", self.device.name)
    }

    /// Describes a request that failed.
    #[cold]
    pub fn failure(&self, status: u32) -> Error {
        // SAFETY: it gives a static string for any number.
        let text = unsafe { CStr::from_ptr((self.device.verbs.ibv_wc_status_str)(status)) };
        let (text, device) = (text.to_string_lossy(), &self.device.name);
        let hint = match status {
            sys::IBV_WC_RETRY_EXC_ERR => " (the peer's device did not answer; see rdma_timeout)",
            _ => "",
        };
        error!(PeerLost, "the RDMA connection through {device} broke: {text}{hint}")
    }
}

impl Srq {
    pub fn new(device: &Arc<Device>, depth: usize) -> Result<Self> {
        let mut wish = sys::ibv_srq_init_attr::default();
        (wish.attr.max_wr, wish.attr.max_sge) = (depth as u32, 1);
        // SAFETY: the protection domain is alive.
        let raw = unsafe { (device.verbs.ibv_create_srq)(device.pd, &mut wish) };
        Ok(Self { raw: made(raw, "a shared receive queue", device)?, device: device.clone() })
    }
}

/// Where receive buffers are posted.
#[derive(Clone, Copy)]
pub enum Receiver {
    Shared(NonNull<sys::ibv_srq>),
    Own(NonNull<sys::ibv_qp>),
}

impl Receiver {
    /// Posts `len` bytes of each of these slots, in batches. A completion's id is the slot.
    ///
    /// # Safety
    /// The queue must be alive, and nothing may use the slots until they complete.
    pub unsafe fn post(self, arena: &Arena, slots: &[u32], len: usize) -> i32 {
        for batch in slots.chunks(BATCH) {
            let mut chain = [const { MaybeUninit::<(sys::ibv_recv_wr, _)>::uninit() }; BATCH];
            let (mut next, mut bad) = (ptr::null_mut(), ptr::null_mut());
            for (link, &slot) in chain.iter_mut().zip(batch).rev() {
                let request = sys::ibv_recv_wr {
                    wr_id: slot.into(),
                    next,
                    sg_list: ptr::null_mut(),
                    num_sge: 1,
                };
                let (request, piece) = link.write((request, arena.piece(slot as usize, len)));
                request.sg_list = piece;
                next = request;
            }
            // SAFETY: the chain outlives the call, and the caller vouches for the rest.
            let code = unsafe {
                match self {
                    Self::Shared(srq) => sys::ibv_post_srq_recv(srq.as_ptr(), next, &mut bad),
                    Self::Own(qp) => sys::ibv_post_recv(qp.as_ptr(), next, &mut bad),
                }
            };
            if code != 0 {
                return code;
            }
        }
        0
    }
}
