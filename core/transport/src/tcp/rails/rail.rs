//! One connection's part in striping: what it has to send, and the pieces that it brings.

use super::super::lane::TcpLane;
use super::wire::{Ask, Note, PIECE, violation};
use crate::stripes::Stripes;
use crate::{Body, Bytes, Frame, Head, Lane, Sent, Span};
use plait_base::Result;
use std::collections::{BTreeMap, VecDeque};

/// The most asks that a peer may have unanswered on one rail, and the most notes that it may cause
/// without reading them.
pub const MAX_WAITING: usize = 64;

/// The spans that the peer may ask for, by key.
pub type Sources = BTreeMap<u64, Span>;

pub struct Rail {
    pub number: usize,
    pub lane: TcpLane,
    /// These go before anything else.
    notes: VecDeque<Note>,
    /// The peer's asks. They are looked up only as they are answered, so none outlives its span.
    owed: VecDeque<Ask>,
    /// The lane refused the last frame, and so will wake us when it has room.
    jammed: bool,
}

impl Rail {
    pub fn new(number: usize, lane: TcpLane) -> Self {
        Self { number, lane, notes: VecDeque::new(), owed: VecDeque::new(), jammed: false }
    }

    #[inline]
    pub fn has_output(&self) -> bool {
        !self.notes.is_empty() || !self.owed.is_empty()
    }

    pub fn tell(&mut self, note: Note) {
        self.notes.push_back(note);
    }

    /// # Safety
    /// The body must be readable.
    #[inline]
    pub unsafe fn send(&mut self, head: Head, body: &Body) -> Option<Sent> {
        // SAFETY: the caller vouches for the body, and the lane does not borrow.
        let sent = unsafe { self.lane.send(head, body) };
        self.jammed = sent.is_none();
        sent
    }

    /// Returns whether all have gone.
    pub fn send_notes(&mut self) -> bool {
        while let Some((head, body)) = self.notes.front().map(Note::encode) {
            let body = Body { prefix: Bytes::of(&body), data: Span::EMPTY };
            // SAFETY: the encoded note outlives the call.
            if unsafe { self.send(head, &body) }.is_none() {
                return false;
            }
            self.notes.pop_front();
        }
        true
    }

    /// Answers the oldest ask, if there is one and there is room. Returns how many bytes went.
    pub fn send_piece(&mut self, sources: &Sources) -> Result<usize> {
        let Some(&Ask { key, offset, len }) = self.owed.front() else { return Ok(0) };
        let end = offset.checked_add(len.into());
        let span = sources.get(&key).filter(|span| end.is_some_and(|end| end <= span.len as u64));
        let span = span.ok_or_else(|| violation("it asked for memory that is not exposed"))?;
        let body = Body { prefix: Bytes::EMPTY, data: span.part(offset as usize, len as usize) };
        // SAFETY: the bytes lie in a span that is exposed now.
        let sent = unsafe { self.send(Head(PIECE, offset), &body) };
        Ok(sent.and_then(|_| self.owed.pop_front()).map_or(0, |ask| ask.len as usize))
    }

    /// Deals with an ask or a piece that the lane has just given. Any other note is the caller's.
    pub fn take(&mut self, frame: Frame, stripes: &mut Stripes) -> Result<Option<Note>> {
        if frame.head.0 == PIECE {
            return self.take_piece(frame, stripes).map(|()| None);
        }
        if !frame.is_whole() {
            return Err(violation("it sent an overlong frame"));
        }
        if self.notes.len().max(self.owed.len()) >= MAX_WAITING {
            return Err(violation("it keeps asking, and reads no answers"));
        }
        // SAFETY: the body lies in the lane's own buffer, which has not been released.
        let body = unsafe { std::slice::from_raw_parts(frame.body.addr, frame.body.len) };
        match Note::decode(frame.head, body)? {
            Note::Ask(ask) => self.owed.push_back(ask),
            other => return Ok(Some(other)),
        }
        Ok(None)
    }

    fn take_piece(&mut self, frame: Frame, stripes: &mut Stripes) -> Result<()> {
        let piece = (stripes.oldest(self.number))
            .filter(|piece| piece.remote.addr == frame.head.1 && piece.local.len == frame.body.len)
            .ok_or_else(|| violation("it sent a piece that was not asked for"))?;
        // SAFETY: the piece has the body's length. Its memory is valid until its ticket finishes,
        // which takes this frame, or the end of this lane.
        unsafe {
            if frame.is_offer() {
                self.lane.place(piece.local);
                return Ok(());
            } else if frame.is_whole() {
                frame.body.copy_to(piece.local.addr);
            }
        }
        stripes.done(self.number);
        Ok(())
    }

    /// As [`Lane::park`], and false if there is something to send that has not been tried.
    pub fn park(&mut self, blocked: bool) -> bool {
        let parked = (self.jammed || !self.has_output()) && self.lane.park(blocked);
        // A lane that declines may have found room, and then forgets that it refused.
        self.jammed &= parked;
        parked
    }
}
