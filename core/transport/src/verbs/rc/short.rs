//! The short cut of a frame that goes inline at once.

use super::RcLane;
use crate::{Body, Bytes, Head, Span};

/// Room for a frame of up to [`WHOLE_FRAME`](crate::WHOLE_FRAME) bytes, which every queue pair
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
        let data = Span::host(data.addr.cast_mut(), data.len);
        let body = Body { prefix: Bytes::of(&[]), data };
        // SAFETY: the caller vouches for the data, and there is room.
        unsafe { self.0.send_inline(head, &body, data.len) };
    }
}
