//! Finding and opening RDMA devices, and reading their asynchronous events.

use plait_base::os::{Borrowed, Lineage};
use plait_base::{Error, Result, error, log};
use rdma_core_sys::*;
use std::ffi::{CStr, c_char};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::{fs, io, ptr, slice};

/// An open device and one protection domain. Drop everything that was made from them first.
pub struct Device {
    pub verbs: &'static Verbs,
    pub context: *mut ibv_context,
    pub pd: *mut ibv_pd,
    pub name: String,
    /// In this machine's byte order. No other open device has the same.
    pub guid: u64,
    pub attr: ibv_device_attr,
    pub lineage: Lineage,
    commands: Borrowed,
    events: Borrowed,
    /// Whether [`Event::Fatal`] was reported.
    dead: AtomicBool,
    extended_posting: OnceLock<bool>,
}

// SAFETY: libibverbs lets any thread use a context and a protection domain.
unsafe impl Send for Device {}
// SAFETY: it also lets several do so at once.
unsafe impl Sync for Device {}

/// What a device reports outside its completion queues.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    PortDown(u8),
    /// The port came up, or its GIDs, LID, partition keys or subnet manager changed.
    PortChanged(u8),
    /// The device failed or was removed. This comes once.
    Fatal,
    /// An error of one queue pair.
    QueuePair {
        number: u32,
        what: String,
    },
    Other(String),
}

impl Device {
    /// Every InfiniBand and RoCE device that opens, by name. If there is none, it says why.
    pub fn open_all() -> Result<Vec<Arc<Self>>> {
        check_kernel(Path::new("/"))?;
        let verbs = verbs().map_err(|reason| error!(Unsupported, "{reason}"))?;
        let mut count = 0;
        // SAFETY: `count` is writable.
        let list = unsafe { (verbs.ibv_get_device_list)(&mut count) };
        if list.is_null() {
            let cause = io::Error::last_os_error();
            return Err(error!(Unsupported, "cannot list the RDMA devices: {cause}"));
        }
        let (mut devices, mut refusal) = (Vec::new(), None);
        // SAFETY: the list has `count` devices, and those that were opened outlive it.
        unsafe {
            for &device in slice::from_raw_parts(list, count.try_into().unwrap_or(0)) {
                match Self::open(verbs, device) {
                    Ok(device) => devices.push(device),
                    Err(error) => {
                        log!(DEBUG, "skipping an RDMA device: {error}");
                        refusal.get_or_insert(error);
                    }
                }
            }
            (verbs.ibv_free_device_list)(list);
        }
        devices.sort_by(|a, b| a.name.cmp(&b.name));
        let guids: Vec<_> = devices.iter().map(|device| device.guid).collect();
        for device in &mut devices {
            // Virtual functions often have none of their own.
            if device.guid == 0 || guids.iter().filter(|&&it| it == device.guid).count() > 1 {
                device.guid = made_up_guid(&device.name);
            }
        }
        match (devices.is_empty(), refusal) {
            (false, _) => Ok(devices.into_iter().map(Arc::new).collect()),
            (true, Some(error)) => Err(error!(Unsupported, "no RDMA device is usable: {error}")),
            (true, None) => Err(error!(
                Unsupported,
                "libibverbs finds no RDMA device: its driver is missing (install \
                 ibverbs-providers or rdma-core), or it is in another network namespace"
            )),
        }
    }

    /// # Safety
    /// `device` is from a list that has not been freed.
    unsafe fn open(verbs: &'static Verbs, device: *mut ibv_device) -> Result<Self> {
        // SAFETY: the caller vouches for the device. The context is used only if it opened, and
        // then its descriptors stay open until `drop` closes it.
        unsafe {
            let name = text((verbs.ibv_get_device_name)(device));
            if (*device).transport_type != IBV_TRANSPORT_IB {
                return Err(error!(Unsupported, "{name} is neither InfiniBand nor RoCE"));
            }
            let context = (verbs.ibv_open_device)(device);
            if context.is_null() {
                let cause = io::Error::last_os_error();
                return Err(Error::os(format_args!("open {name}"), cause));
            }
            let mut this = Self {
                verbs,
                context,
                pd: ptr::null_mut(),
                name,
                guid: u64::from_be((verbs.ibv_get_device_guid)(device)),
                attr: ibv_device_attr::default(),
                lineage: Lineage::current(),
                commands: Borrowed::new((*context).cmd_fd),
                events: Borrowed::new((*context).async_fd),
                dead: AtomicBool::new(false),
                extended_posting: OnceLock::new(),
            };
            this.prepare()?;
            Ok(this)
        }
    }

    fn prepare(&mut self) -> Result<()> {
        let failed = |action, cause| Error::os(format_args!("{action} {}", self.name), cause);
        rustix::io::ioctl_fionbio(&self.events, true)
            .map_err(|cause| failed("watch the events of", cause.into()))?;
        // SAFETY: the context is open, and `attr` is writable.
        let code = unsafe { (self.verbs.ibv_query_device)(self.context, &mut self.attr) };
        if code != 0 {
            return Err(failed("query", io::Error::from_raw_os_error(code)));
        }
        // SAFETY: the context is open.
        self.pd = unsafe { (self.verbs.ibv_alloc_pd)(self.context) };
        if self.pd.is_null() {
            return Err(failed("make a protection domain on", io::Error::last_os_error()));
        }
        Ok(())
    }

    /// Readable while [`next_event`](Self::next_event) has something. A forked child has closed it.
    pub fn async_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }

    /// Takes and acknowledges one event, without waiting.
    pub fn next_event(&self) -> Option<Event> {
        if self.lineage.is_inherited() || self.dead.load(Relaxed) {
            return None;
        }
        let mut raw = ibv_async_event::default();
        // SAFETY: the context is open. Until an event is acknowledged, what it names cannot be
        // destroyed.
        let event = unsafe {
            if (self.verbs.ibv_get_async_event)(self.context, &mut raw) == 0 {
                let event = describe(&raw, text((self.verbs.ibv_event_type_str)(raw.event_type)));
                (self.verbs.ibv_ack_async_event)(&mut raw);
                event
            } else if io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock {
                return None;
            } else {
                // Every read fails once the device is removed.
                Event::Fatal
            }
        };
        (event != Event::Fatal || !self.dead.swap(true, Relaxed)).then_some(event)
    }

    /// Whether the device and this process still share registered pages after a `fork`.
    pub fn pins_survive_fork(&self) -> bool {
        // SAFETY: the call asks nothing of its caller.
        let status = self.verbs.ibv_is_fork_initialized.map(|status| unsafe { status() });
        matches!(status, Some(IBV_FORK_UNNEEDED | IBV_FORK_ENABLED))
    }

    /// Whether RC queue pairs take sends, reads and writes through the `ibv_wr_*` calls.
    pub fn offers_extended_posting(&self) -> bool {
        !self.lineage.is_inherited() && *self.extended_posting.get_or_init(|| self.try_extended())
    }

    /// No capability bit tells, so this makes such a queue pair.
    fn try_extended(&self) -> bool {
        let Self { verbs, context, pd, .. } = *self;
        let Some(extend) = verbs.ibv_qp_to_qp_ex else { return false };
        let operations = IBV_QP_EX_WITH_SEND
            | IBV_QP_EX_WITH_SEND_WITH_IMM
            | IBV_QP_EX_WITH_RDMA_READ
            | IBV_QP_EX_WITH_RDMA_WRITE;
        // SAFETY: the context is open, and both queues are used only between their making and
        // their end, which comes in reverse order.
        unsafe {
            let cq = (verbs.ibv_create_cq)(context, 2, ptr::null_mut(), ptr::null_mut(), 0);
            if cq.is_null() {
                return false;
            }
            let mut attr = ibv_qp_init_attr_ex {
                send_cq: cq,
                recv_cq: cq,
                cap: ibv_qp_cap {
                    max_send_wr: 1,
                    max_recv_wr: 1,
                    max_send_sge: 1,
                    max_recv_sge: 1,
                    max_inline_data: 0,
                },
                qp_type: IBV_QPT_RC,
                comp_mask: IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                pd,
                send_ops_flags: operations.into(),
                ..Default::default()
            };
            let qp = verbs.create_qp_ex(context, &mut attr);
            let offered = !qp.is_null() && !extend(qp).is_null();
            if !qp.is_null() {
                (verbs.ibv_destroy_qp)(qp);
            }
            (verbs.ibv_destroy_cq)(cq);
            offered
        }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // The kernel's objects are still the parent's.
        if self.lineage.is_inherited() {
            return;
        }
        self.commands.give_back();
        self.events.give_back();
        // SAFETY: both are ours, and nothing uses them after this.
        unsafe {
            if !self.pd.is_null() {
                (self.verbs.ibv_dealloc_pd)(self.pd);
            }
            (self.verbs.ibv_close_device)(self.context);
        }
    }
}

/// A number that stands for a device until the host restarts.
fn made_up_guid(name: &str) -> u64 {
    let boot = fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    BuildHasherDefault::<DefaultHasher>::default().hash_one((boot, name))
}

/// Fails unless a device can be opened, so that other machines never load libibverbs.
fn check_kernel(root: &Path) -> Result<()> {
    let has_uverbs = |directory| {
        let mut entries = fs::read_dir(root.join(directory)).into_iter().flatten().flatten();
        entries.any(|entry| entry.file_name().as_encoded_bytes().starts_with(b"uverbs"))
    };
    if has_uverbs("dev/infiniband") {
        Ok(())
    } else if has_uverbs("sys/class/infiniband_verbs") {
        Err(error!(
            Unsupported,
            "the kernel has RDMA devices, but /dev/infiniband lacks them: pass it to the container"
        ))
    } else {
        Err(error!(Unsupported, "the kernel shows no RDMA device"))
    }
}

/// # Safety
/// The event has not been acknowledged.
unsafe fn describe(event: &ibv_async_event, what: String) -> Event {
    // SAFETY: the type says which member is set, and a queue pair outlives its events.
    unsafe {
        match event.event_type {
            IBV_EVENT_PORT_ERR => Event::PortDown(event.element.port_num as u8),
            IBV_EVENT_PORT_ACTIVE
            | IBV_EVENT_GID_CHANGE
            | IBV_EVENT_LID_CHANGE
            | IBV_EVENT_PKEY_CHANGE
            | IBV_EVENT_SM_CHANGE
            | IBV_EVENT_CLIENT_REREGISTER => Event::PortChanged(event.element.port_num as u8),
            IBV_EVENT_DEVICE_FATAL => Event::Fatal,
            IBV_EVENT_QP_FATAL | IBV_EVENT_QP_REQ_ERR | IBV_EVENT_QP_ACCESS_ERR => {
                Event::QueuePair { number: (*event.element.qp).qp_num, what }
            }
            _ => Event::Other(what),
        }
    }
}

/// # Safety
/// `string` is null or a C string.
pub(super) unsafe fn text(string: *const c_char) -> String {
    if string.is_null() {
        return String::new();
    }
    // SAFETY: the caller vouches for it.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::verbs::port::sysfs::Tree;

    #[test]
    fn the_kernel_check_tells_no_device_from_a_hidden_one() {
        let tree = Tree::new();
        let reason = || check_kernel(&tree.0).unwrap_err().to_string();
        tree.put("sys/class/infiniband_verbs/abi_version", "6");
        tree.put("dev/infiniband/rdma_cm", "");
        assert_eq!(reason(), "the kernel shows no RDMA device");
        tree.put("sys/class/infiniband_verbs/uverbs0/ibdev", "mlx5_0");
        assert!(reason().contains("container"));
        tree.put("dev/infiniband/uverbs0", "");
        check_kernel(&tree.0).unwrap();
    }

    #[test]
    fn events_name_their_port_or_queue_pair() {
        let mut qp = ibv_qp { qp_num: 17, ..Default::default() };
        let mut event = ibv_async_event::default();
        let described = |event, event_type| {
            // SAFETY: the member that each type needs is set below.
            unsafe { describe(&ibv_async_event { event_type, ..event }, "what".into()) }
        };
        event.element.port_num = 2;
        assert_eq!(described(event, IBV_EVENT_PORT_ERR), Event::PortDown(2));
        assert_eq!(described(event, IBV_EVENT_PKEY_CHANGE), Event::PortChanged(2));
        assert_eq!(described(event, IBV_EVENT_DEVICE_FATAL), Event::Fatal);
        event.element.qp = &mut qp;
        let failed = Event::QueuePair { number: 17, what: "what".into() };
        assert_eq!(described(event, IBV_EVENT_QP_ACCESS_ERR), failed);
        assert_eq!(described(event, IBV_EVENT_QP_LAST_WQE_REACHED), Event::Other("what".into()));
    }
}
