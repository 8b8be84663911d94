//! The two ways to post to a send queue: `ibv_post_send`, and the `ibv_wr_*` calls.

use rdma_core_sys as sys;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};

/// The most requests in one batch.
pub const MAX_CHAIN: usize = 16;
/// The queue key of every datagram queue pair of plait.
pub const QKEY: u32 = 0x706c_6174;

/// A word or bytes in a peer's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Far {
    pub addr: u64,
    pub key: u32,
}

#[derive(Clone, Copy)]
pub enum Action {
    /// With a number, which the receiver finds in its completion.
    Send(u32),
    Datagram(NonNull<sys::ibv_ah>, u32),
    Write(Far),
    Read(Far),
    Add(Far, u64),
    CompareSwap {
        at: Far,
        expected: u64,
        new: u64,
    },
}

/// A work request.
#[derive(Clone, Copy)]
pub struct Work {
    pub id: u64,
    pub action: Action,
    /// Our memory, which is never empty unless it is `inline`.
    pub piece: sys::ibv_sge,
    /// The call copies the piece, which then needs no key.
    pub inline: bool,
    pub signalled: bool,
}

impl Work {
    /// An unsignalled request on pinned memory.
    #[inline(always)]
    pub fn pinned(action: Action, piece: sys::ibv_sge) -> Self {
        Self { id: 0, action, piece, inline: false, signalled: false }
    }

    /// An unsignalled request whose bytes are copied when it is posted.
    #[inline(always)]
    pub fn inline(action: Action, addr: *const u8, len: usize) -> Self {
        let piece =
            sys::ibv_sge { addr: addr.expose_provenance() as u64, length: len as u32, lkey: 0 };
        Self { inline: true, ..Self::pinned(action, piece) }
    }

    /// A signalled write of nothing, which needs no key and no buffer at the peer.
    pub fn marker() -> Self {
        Self { signalled: true, ..Self::inline(Action::Write(Far::default()), ptr::dangling(), 0) }
    }

    /// The `ibv_wr_*` calls should need no flag for inline data, but Soft-RoCE's do.
    #[inline(always)]
    fn flags(&self) -> u32 {
        let flag = |is_set, flag| if is_set { flag } else { 0 };
        flag(self.signalled, sys::IBV_SEND_SIGNALED) | flag(self.inline, sys::IBV_SEND_INLINE)
    }
}

/// A send queue, by one of its two faces.
#[derive(Clone, Copy)]
pub enum Poster {
    Classic(NonNull<sys::ibv_qp>),
    Extended(NonNull<sys::ibv_qp_ex>),
}

impl Poster {
    /// Posts one request, and returns the provider's error number.
    ///
    /// # Safety
    /// The queue pair must be alive and have room, and the request's memory and address handle must
    /// stay valid until it is complete.
    #[inline(always)]
    pub unsafe fn post(self, work: Work) -> i32 {
        // SAFETY: the caller vouches for the request.
        unsafe {
            match self {
                Self::Classic(qp) => {
                    let mut piece = work.piece;
                    let mut request = describe(&work, &mut piece, ptr::null_mut());
                    sys::ibv_post_send(qp.as_ptr(), &mut request, &mut ptr::null_mut())
                }
                Self::Extended(qp) => {
                    sys::ibv_wr_start(qp.as_ptr());
                    build(qp.as_ptr(), &work);
                    sys::ibv_wr_complete(qp.as_ptr())
                }
            }
        }
    }

    /// Posts up to [`MAX_CHAIN`] requests with one ring of the doorbell.
    ///
    /// # Safety
    /// As for [`post`](Self::post).
    pub unsafe fn post_all(self, works: &[Work]) -> i32 {
        assert!((1..=MAX_CHAIN).contains(&works.len()));
        // SAFETY: the caller vouches for the requests, and the chain outlives the call.
        unsafe {
            match self {
                Self::Classic(qp) => {
                    let mut pieces = [MaybeUninit::uninit(); MAX_CHAIN];
                    let mut chain = [MaybeUninit::uninit(); MAX_CHAIN];
                    let mut next = ptr::null_mut();
                    for ((link, piece), work) in chain.iter_mut().zip(&mut pieces).zip(works).rev()
                    {
                        next = link.write(describe(work, piece.write(work.piece), next));
                    }
                    sys::ibv_post_send(qp.as_ptr(), next, &mut ptr::null_mut())
                }
                Self::Extended(qp) => {
                    sys::ibv_wr_start(qp.as_ptr());
                    works.iter().for_each(|work| build(qp.as_ptr(), work));
                    sys::ibv_wr_complete(qp.as_ptr())
                }
            }
        }
    }
}

#[inline(always)]
fn describe(
    work: &Work,
    piece: *mut sys::ibv_sge,
    next: *mut sys::ibv_send_wr,
) -> sys::ibv_send_wr {
    let mut it = sys::ibv_send_wr {
        wr_id: work.id,
        next,
        sg_list: piece,
        // Some devices take a length of zero for 2 GiB.
        num_sge: (work.piece.length != 0).into(),
        send_flags: work.flags(),
        ..Default::default()
    };
    let mut atomic = |far: Far, compare_add, swap| {
        (it.wr.atomic.remote_addr, it.wr.atomic.rkey) = (far.addr, far.key);
        (it.wr.atomic.compare_add, it.wr.atomic.swap) = (compare_add, swap);
    };
    it.opcode = match work.action {
        Action::Add(far, value) => {
            atomic(far, value, 0);
            sys::IBV_WR_ATOMIC_FETCH_AND_ADD
        }
        Action::CompareSwap { at, expected, new } => {
            atomic(at, expected, new);
            sys::IBV_WR_ATOMIC_CMP_AND_SWP
        }
        Action::Send(number) => {
            it.__bindgen_anon_1.imm_data = number.to_be();
            sys::IBV_WR_SEND_WITH_IMM
        }
        Action::Datagram(ah, number) => {
            (it.wr.ud.ah, it.wr.ud.remote_qpn, it.wr.ud.remote_qkey) = (ah.as_ptr(), number, QKEY);
            sys::IBV_WR_SEND
        }
        Action::Write(far) | Action::Read(far) => {
            (it.wr.rdma.remote_addr, it.wr.rdma.rkey) = (far.addr, far.key);
            let writes = matches!(work.action, Action::Write(_));
            if writes { sys::IBV_WR_RDMA_WRITE } else { sys::IBV_WR_RDMA_READ }
        }
    };
    it
}

/// # Safety
/// As for [`Poster::post`], between a start and a complete.
#[inline(always)]
unsafe fn build(qp: *mut sys::ibv_qp_ex, work: &Work) {
    // SAFETY: the caller vouches for the queue pair and the request.
    unsafe {
        ((*qp).wr_id, (*qp).wr_flags) = (work.id, work.flags());
        match work.action {
            Action::Send(number) => sys::ibv_wr_send_imm(qp, number.to_be()),
            Action::Datagram(ah, number) => {
                sys::ibv_wr_send(qp);
                sys::ibv_wr_set_ud_addr(qp, ah.as_ptr(), number, QKEY);
            }
            Action::Write(far) => sys::ibv_wr_rdma_write(qp, far.key, far.addr),
            Action::Read(far) => sys::ibv_wr_rdma_read(qp, far.key, far.addr),
            Action::Add(far, value) => sys::ibv_wr_atomic_fetch_add(qp, far.key, far.addr, value),
            Action::CompareSwap { at, expected, new } => {
                sys::ibv_wr_atomic_cmp_swp(qp, at.key, at.addr, expected, new);
            }
        }
        let sys::ibv_sge { addr, length, lkey } = work.piece;
        if work.inline {
            let addr = ptr::with_exposed_provenance_mut(addr as usize);
            sys::ibv_wr_set_inline_data(qp, addr, length as usize);
        } else {
            sys::ibv_wr_set_sge(qp, lkey, addr, length);
        }
    }
}
