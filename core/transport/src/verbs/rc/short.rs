//! The short cut of a frame that goes inline at once.

use super::{HEAD_BYTES, RcLane};
use crate::shm::copy_short;
use crate::verbs::post::Work;
use crate::{Bytes, Head, WHOLE_FRAME};
use std::mem::MaybeUninit;

/// Room for a frame of up to [`WHOLE_FRAME`] bytes, which every queue pair
/// takes inline.
pub struct InlineRoom<'a>(&'a mut RcLane);

impl RcLane {
    #[inline(always)]
    pub fn inline_room(&mut self) -> Option<InlineRoom<'_>> {
        (self.inline_below != 0 && self.has_room()).then_some(InlineRoom(self))
    }
}

impl InlineRoom<'_> {
    /// Sends a frame that has no prefix. It is out of line with its arguments in registers, so that
    /// the caller's way through shared memory needs no larger stack frame.
    ///
    /// # Safety
    /// The data must be readable, and that short.
    #[inline(never)]
    pub unsafe fn send(self, head: Head, data: Bytes) {
        let mut room = MaybeUninit::<[u64; (HEAD_BYTES + WHOLE_FRAME) / 8]>::uninit();
        let to = room.as_mut_ptr().cast::<u8>();
        // SAFETY: the caller vouches for the data, and there is room.
        unsafe {
            to.cast::<[u64; 2]>().write([head.0.to_le(), head.1.to_le()]);
            copy_short(data, to.add(HEAD_BYTES));
            let action = self.0.spend_credit();
            self.0.queue.post(Work::inline(action, to, HEAD_BYTES + data.len));
        }
    }
}
