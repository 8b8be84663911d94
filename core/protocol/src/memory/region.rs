//! Regions as their owner sees them.

use super::{Extent, GpuRegion, Registry, RemoteKey, Rights, key};
use crate::Buffer;
use crate::wire::MAX_MESSAGE;
use plait_base::{Result, error, os};
use plait_transport::gpu::{self, Allotment, Place};
use plait_transport::{Allocation, Bytes, Export, Known, Label, MemoryType};
use std::fmt;
use std::ops::{Bound, RangeBounds};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

/// Memory that peers with its [key](Self::key) may reach, through any worker of its context.
///
/// A peer may write it at any time, so it gives no slice: [`read`](Self::read) and
/// [`write`](Self::write) copy, and aligned words are shared through
/// [`atomic_u64`](Self::atomic_u64).
///
/// Dropping it deregisters it. From then on no peer changes memory that the program can reach, and
/// operations with its key fail as [`AccessDenied`](plait_base::ErrorKind::AccessDenied).
pub struct Region {
    registration: Registration,
}

/// Ends the peers' access when it is dropped.
struct Registration {
    /// First, so that devices let go before the memory does.
    _export: Option<Export>,
    backing: Arc<Backing>,
    key: RemoteKey,
    registry: Arc<Registry>,
}

/// The memory, which a region shares with the buffers that were cut from it.
pub struct Backing {
    addr: *mut u8,
    pub writable: bool,
    /// Unless it is ordinary host memory.
    place: Option<Place>,
    /// Lets pins of the memory be kept. It is dropped before the keeper.
    _known: Option<Known>,
    keeper: Keeper,
}

enum Keeper {
    Buffer(Buffer),
    Allocation(Allocation),
    Driver { _owner: Box<dyn Send + Sync> },
}

// SAFETY: the keeper is only held, and the memory is reached by copies and atomics alone.
unsafe impl Send for Backing {}
// SAFETY: as above.
unsafe impl Sync for Backing {}

fn new_token() -> Result<u64> {
    os::random().map(|bytes| u64::from_ne_bytes(bytes).max(1))
}

impl Registry {
    /// Makes a region of a contiguous buffer.
    pub fn register(self: &Arc<Self>, mut buffer: Buffer, rights: Rights) -> Result<Region> {
        self.lineage.check()?;
        let place = match buffer.staging() {
            Some(staging) => {
                staging.is_released(true);
                Some(staging.place().clone())
            }
            None => None,
        };
        buffer.finish()?;
        let span = (buffer.exposable())
            .ok_or_else(|| error!(InvalidInput, "only a contiguous buffer can be registered"))?;
        if span.len > MAX_MESSAGE {
            return Err(error!(Limit, "a region may have at most {MAX_MESSAGE} bytes"));
        }
        let writable = buffer.begin_receive().is_ok();
        if rights.change_memory() && !writable {
            return Err(error!(
                InvalidInput,
                "a read-only buffer cannot be registered with the rights {rights:?}"
            ));
        }
        let pinned = || gpu::locate(span.addr.addr(), 1).ok()?.filter(|it| !it.memory.is_gpu());
        let (place, keeper) = (place.or_else(pinned), Keeper::Buffer(buffer));
        let backing = Backing { addr: span.addr, writable, place, _known: None, keeper };
        Ok(self.open(new_token()?, backing, span.len, rights))
    }

    /// Makes a region of new memory of any type, on the GPU with this number if one is given.
    pub fn allocate_in(
        self: &Arc<Self>,
        memory: MemoryType,
        device: Option<u32>,
        len: usize,
        rights: Rights,
    ) -> Result<Region> {
        if memory == MemoryType::Host {
            return self.allocate(len, None, rights);
        }
        self.lineage.check()?;
        let Allotment { addr, place, owner } =
            gpu::domain_of(memory)?.allocate(memory, device, len)?;
        let (addr, keeper) =
            (ptr::with_exposed_provenance_mut(addr), Keeper::Driver { _owner: owner });
        let backing = Backing { addr, writable: true, place: Some(place), _known: None, keeper };
        Ok(self.open(new_token()?, backing, len, rights))
    }

    /// Makes a region of new memory, `at` an address if that is given.
    pub fn allocate(
        self: &Arc<Self>,
        len: usize,
        at: Option<usize>,
        rights: Rights,
    ) -> Result<Region> {
        self.allocate_by(len, rights, |label| Allocation::new(len, at, label))
    }

    /// Makes a region of new memory, in place of whatever lies `at` an address.
    ///
    /// # Safety
    ///
    /// Nothing may use or unmap what lay there.
    pub unsafe fn allocate_over(
        self: &Arc<Self>,
        len: usize,
        at: usize,
        rights: Rights,
    ) -> Result<Region> {
        // SAFETY: the caller gives the range up.
        self.allocate_by(len, rights, |label| unsafe { Allocation::over(len, at, label) })
    }

    fn allocate_by(
        self: &Arc<Self>,
        len: usize,
        rights: Rights,
        allocate: impl FnOnce(Label) -> Result<Allocation>,
    ) -> Result<Region> {
        self.lineage.check()?;
        let token = new_token()?;
        let allocation = allocate(key::label(token, len, rights))?;
        let (addr, keeper) = (allocation.base().as_ptr(), Keeper::Allocation(allocation));
        let backing = Backing { addr, writable: true, place: None, _known: None, keeper };
        Ok(self.open(token, backing, len, rights))
    }

    fn open(
        self: &Arc<Self>,
        token: u64,
        mut backing: Backing,
        len: usize,
        rights: Rights,
    ) -> Region {
        let on_gpu = backing.on_gpu().cloned();
        let is_on_gpu = on_gpu.is_some();
        let rights = if is_on_gpu { rights.without(Rights::ATOMIC) } else { rights };
        let extent = Extent { addr: backing.addr.expose_provenance(), len, rights };
        let locator = backing.allocation().and_then(Allocation::locator);
        // SAFETY: the registration keeps the memory until it has expelled the region.
        self.admit(token, extent, on_gpu.map(|it| unsafe { GpuRegion::new(it, extent.addr, len) }));
        let export = self.domain.as_ref().map(|domain| {
            let range = extent.addr..extent.addr.saturating_add(len);
            backing._known = (!is_on_gpu).then(|| domain.know(range.clone())).flatten();
            domain.export(
                range,
                backing.on_gpu(),
                token,
                [Rights::READ, Rights::WRITE, Rights::ATOMIC].map(|it| rights.contains(it)),
            )
        });
        let devices = export.as_ref().map_or(&[][..], |export| &export.keys);
        let key = RemoteKey::new(self.owner, token, extent, locator, devices, is_on_gpu);
        let (backing, registry) = (Arc::new(backing), self.clone());
        Region { registration: Registration { _export: export, backing, key, registry } }
    }
}

impl Backing {
    /// Whether the memory lives as long as this does.
    pub fn is_owned(&self) -> bool {
        !matches!(&self.keeper, Keeper::Buffer(buffer) if !buffer.is_owned())
    }

    fn allocation(&self) -> Option<&Allocation> {
        match &self.keeper {
            Keeper::Allocation(allocation) => Some(allocation),
            _ => None,
        }
    }

    /// Where it lies, if the processor must not touch it.
    #[inline]
    fn on_gpu(&self) -> Option<&Place> {
        self.place.as_ref().filter(|it| it.memory.is_gpu())
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // In a forked child, the region is still the parent's.
        if !self.registry.lineage.is_inherited() {
            self.backing.allocation().into_iter().for_each(Allocation::revoke);
            self.registry.expel(self.key.token());
        }
    }
}

/// Has a GPU copy between a region and a slice, both of which the caller has checked.
#[inline(never)]
fn copy_by(place: &Place, to: *mut u8, from: Bytes) -> Result<()> {
    if from.len == 0 {
        return Ok(());
    }
    let (to, addr) = (to.expose_provenance(), from.addr.expose_provenance());
    // SAFETY: both sides are borrowed until the copy has ended.
    unsafe { place.gpu.copy(to, addr, from.len) }?.wait()
}

impl Region {
    /// The key by which peers reach the region.
    pub fn key(&self) -> &RemoteKey {
        &self.registration.key
    }

    /// The length in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.registration.key.len()
    }

    /// Whether the length is zero.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Where its memory lives.
    pub fn memory_type(&self) -> MemoryType {
        self.registration.backing.place.as_ref().map_or(MemoryType::Host, |it| it.memory)
    }

    /// The first byte, which may be a GPU's.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.registration.backing.addr
    }

    /// Copies the bytes at `offset` into `out`. For GPU memory this waits for the copy, but for no
    /// other work.
    #[inline]
    pub fn read(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        let bytes = Bytes { addr: self.reach(offset, out.len(), false)?, len: out.len() };
        if let Some(place) = self.registration.backing.on_gpu() {
            return copy_by(place, out.as_mut_ptr(), bytes);
        }
        // SAFETY: the bytes lie within the region, of which safe code can have no slice.
        unsafe { bytes.copy_once(out.as_mut_ptr()) };
        fence(Acquire);
        Ok(())
    }

    /// Copies `data` to `offset`.
    #[inline]
    pub fn write(&self, offset: usize, data: &[u8]) -> Result<()> {
        let to = self.reach(offset, data.len(), true)?;
        if let Some(place) = self.registration.backing.on_gpu() {
            return copy_by(place, to, Bytes::of(data));
        }
        fence(Release);
        // SAFETY: as for `read`, and the region is writable.
        unsafe { Bytes::of(data).copy_once(to) };
        Ok(())
    }

    /// The aligned word at `offset`. Its operations are atomic together with those of peers.
    #[inline]
    pub fn atomic_u64(&self, offset: usize) -> Result<&AtomicU64> {
        // SAFETY: the word is aligned and writable, and lives as long as the region.
        self.word(offset).map(|word| unsafe { AtomicU64::from_ptr(word) })
    }

    /// As [`atomic_u64`](Self::atomic_u64).
    #[inline]
    pub fn atomic_u32(&self, offset: usize) -> Result<&AtomicU32> {
        // SAFETY: as above.
        self.word(offset).map(|word| unsafe { AtomicU32::from_ptr(word) })
    }

    /// Some of the region as the memory of any operation, which then has nothing to register.
    ///
    /// It gives no slice, and keeps the memory alive even past the region's end. An allocation is
    /// then still shared: a local peer's direct pointer, or a put that it had begun, can reach it.
    pub fn buffer(&self, range: impl RangeBounds<usize>) -> Result<Buffer> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len().max(start),
        };
        let len = (end.checked_sub(start))
            .ok_or_else(|| error!(InvalidInput, "the range {start}..{end} runs backwards"))?;
        let addr = self.reach(start, len, false)?;
        let backing = &self.registration.backing;
        let plain = Buffer::in_region(addr, len, backing.clone());
        Ok(match backing.on_gpu() {
            // SAFETY: the bytes lie in the region.
            Some(place) => unsafe { plain.at_place(place.clone()) },
            None => plain,
        })
    }

    /// Deregisters the region, as dropping it does, and returns the buffer that it was made from.
    /// `None` if it was allocated, or if a [`buffer`](Self::buffer) of it still exists.
    pub fn deregister(self) -> Option<Buffer> {
        let backing = self.registration.backing.clone();
        drop(self);
        match Arc::into_inner(backing)?.keeper {
            Keeper::Buffer(buffer) => Some(buffer),
            _ => None,
        }
    }

    #[inline]
    fn word<T>(&self, offset: usize) -> Result<*mut T> {
        let (word, size) = (self.reach(offset, size_of::<T>(), true)?, size_of::<T>());
        if self.registration.backing.on_gpu().is_some() {
            return Err(error!(Unsupported, "a region in GPU memory has no atomic words"));
        }
        if !word.addr().is_multiple_of(size) {
            return Err(error!(InvalidInput, "offset {offset} is not aligned to {size} bytes"));
        }
        Ok(word.cast())
    }

    #[inline]
    fn reach(&self, offset: usize, len: usize, writing: bool) -> Result<*mut u8> {
        let all = self.len();
        if offset > all || len > all - offset {
            Err(error!(InvalidInput, "{len} bytes at offset {offset} do not fit a region of {all}"))
        } else if writing && !self.registration.backing.writable {
            Err(error!(InvalidInput, "the region was made from a read-only buffer"))
        } else {
            Ok(self.as_ptr().wrapping_add(offset))
        }
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Region")
            .field("len", &self.len())
            .field("rights", &self.key().rights())
            .finish_non_exhaustive()
    }
}
