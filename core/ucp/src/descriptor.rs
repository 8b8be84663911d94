//! Data that is handed to the program, and that it may keep: of active messages and of streams.
//!
//! The program gets a pointer to the bytes, and a [`Descriptor`] lies just before them. They are a
//! copy, since programs write to them and ask for their alignment.

use plait::{ActiveMessage, Endpoint, Lent, Message, Result};
use plait_base::error;
use std::alloc::{self, Layout};
use std::ptr::{self, NonNull};

/// The least room of a block, so that one block serves all small messages.
const SMALL_ROOM: usize = 512;
/// A longer block is not kept for reuse.
const MOST_SPARE_ROOM: usize = 1 << 20;

pub struct Descriptor {
    room: usize,
    /// The length of the payload, which comes first if it is here. An active message's header
    /// follows.
    pub len: usize,
    pub header_at: usize,
    pub header_len: usize,
    /// The active message's id and sender.
    pub origin: Option<(u32, Endpoint)>,
    /// The payload, while it waits at the sender.
    pub waiting: Option<Message>,
    /// The handler is running, and whether the data was given back meanwhile.
    pub in_handler: bool,
    pub given_back: bool,
}

/// The bytes of a block.
#[derive(Clone, Copy)]
pub struct Data(pub NonNull<u8>);

impl Data {
    #[inline(always)]
    pub fn descriptor(self) -> *mut Descriptor {
        self.0.as_ptr().cast::<Descriptor>().wrapping_sub(1)
    }

    #[inline(always)]
    pub unsafe fn header(self) -> *mut u8 {
        self.0.as_ptr().add((*self.descriptor()).header_at)
    }

    #[inline(always)]
    unsafe fn begin(self, room: usize, len: usize, header_at: usize, header_len: usize) -> Self {
        let (origin, waiting, in_handler, given_back) = Default::default();
        let descriptor = Descriptor {
            room,
            len,
            header_at,
            header_len,
            origin,
            waiting,
            in_handler,
            given_back,
        };
        self.descriptor().write(descriptor);
        self
    }
}

#[inline(always)]
unsafe fn copy(bytes: Lent<'_>, to: *mut u8) {
    bytes.copy_to(&mut *ptr::slice_from_raw_parts_mut(to, bytes.len()));
}

/// A worker's source of blocks.
pub struct Descriptors {
    alignment: usize,
    /// Blocks for reuse: of the least room, and of more.
    small: Option<Data>,
    large: Option<Data>,
}

impl Descriptors {
    pub fn new(alignment: usize) -> Result<Self> {
        match alignment.max(1) {
            alignment if alignment.is_power_of_two() && alignment <= 1 << 30 => {
                Ok(Self { alignment: alignment.max(16), small: None, large: None })
            }
            _ => Err(error!(InvalidInput, "am_alignment must be a power of two, not {alignment}")),
        }
    }

    /// The layout of a block, and where its bytes begin.
    fn layout(&self, room: usize) -> Option<(Layout, usize)> {
        let start = size_of::<Descriptor>().next_multiple_of(self.alignment);
        Some((Layout::from_size_align(start.checked_add(room)?, self.alignment).ok()?, start))
    }

    /// A block for `len` bytes and a header, unless there is no memory.
    pub unsafe fn take(&mut self, len: usize, header_len: usize) -> Option<Data> {
        let header_at = len.checked_next_multiple_of(16)?;
        let need = header_at.checked_add(header_len)?.max(SMALL_ROOM);
        // A block that the program keeps must not be far longer than its data.
        let suits =
            |it: &mut Data| (need..=need.saturating_mul(2)).contains(&(*it.descriptor()).room);
        let kept = if need == SMALL_ROOM { &mut self.small } else { &mut self.large };
        let data = kept.take_if(suits).or_else(|| self.allocate(need))?;
        Some(data.begin((*data.descriptor()).room, len, header_at, header_len))
    }

    /// Copies an active message and its payload to the small block, if that is free and they fit.
    #[inline(always)]
    pub unsafe fn copy_small(&mut self, message: &ActiveMessage<'_>) -> Option<Data> {
        const HALF: usize = SMALL_ROOM / 2;
        let (header, payload) = (message.header(), message.payload()?);
        let data = self.small.take_if(|_| header.len() | payload.len() < HALF)?;
        data.begin(SMALL_ROOM, payload.len(), HALF, header.len());
        copy(payload, data.0.as_ptr());
        if !header.is_empty() {
            copy(header, data.0.as_ptr().add(HALF));
        }
        Some(data)
    }

    unsafe fn allocate(&mut self, room: usize) -> Option<Data> {
        let (layout, start) = self.layout(room)?;
        let data = Data(NonNull::new(alloc::alloc(layout))?.add(start));
        (&raw mut (*data.descriptor()).room).write(room);
        Some(data)
    }

    #[inline(always)]
    pub unsafe fn give(&mut self, data: Data) {
        if (*data.descriptor()).room == SMALL_ROOM && self.small.is_none() {
            self.small = Some(data);
        } else {
            self.give_other(data);
        }
    }

    #[inline(never)]
    unsafe fn give_other(&mut self, data: Data) {
        let is_kept = (SMALL_ROOM + 1..=MOST_SPARE_ROOM).contains(&(*data.descriptor()).room);
        if let Some(unwanted) = if is_kept { self.large.replace(data) } else { Some(data) } {
            self.free(unwanted);
        }
    }

    unsafe fn free(&self, data: Data) {
        if let Some((layout, start)) = self.layout((*data.descriptor()).room) {
            alloc::dealloc(data.0.as_ptr().sub(start), layout);
        }
    }

    /// Copies an active message out of the engine. A payload that waits at the sender is set aside.
    #[inline(never)]
    pub unsafe fn describe(&mut self, message: ActiveMessage<'_>) -> Option<Data> {
        let (header, payload) = (message.header(), message.payload());
        let Some(data) = self.take(payload.map_or(0, |it| it.len()), header.len()) else {
            plait_base::log!(ERROR, "there is no memory for {message:?}, which is lost");
            return None;
        };
        copy(header, data.header());
        let descriptor = &mut *data.descriptor();
        descriptor.origin = Some((message.id(), message.sender()));
        match payload {
            Some(bytes) => copy(bytes, data.0.as_ptr()),
            None => {
                (descriptor.len, descriptor.waiting) = (message.payload_len(), Some(message.keep()))
            }
        }
        Some(data)
    }
}

impl Drop for Descriptors {
    fn drop(&mut self) {
        // SAFETY: the spare blocks are ours alone.
        self.small.into_iter().chain(self.large).for_each(|data| unsafe { self.free(data) });
    }
}
