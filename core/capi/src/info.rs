//! What this build and this machine offer.

use crate::args::given;
use crate::settings::{nth, plait_settings};
use crate::sized::{Growing, Place};
use crate::status::{guard, plait_error, plait_status};
use plait::Settings;
use std::ffi::c_char;

/// A transport of this build.
#[repr(C)]
pub struct plait_transport_info {
    /// The sizeof this struct.
    pub size: usize,
    /// Such as "shm".
    pub name: *const c_char,
    /// 1 if the settings allow it.
    pub enabled: u32,
    /// 1 if it reaches other hosts.
    pub crosses_hosts: u32,
    /// The estimated one-way time of a small message.
    pub latency_ns: u64,
    /// The estimated speed of large messages.
    pub bytes_per_second: u64,
    /// A line of "least size: name" for each protocol of messages, by rising size.
    pub protocols: *const c_char,
}

// SAFETY: its two narrow fields share a word.
unsafe impl Growing for plait_transport_info {}

/// A network interface of this machine.
#[repr(C)]
pub struct plait_device_info {
    /// The sizeof this struct.
    pub size: usize,
    /// Such as "eth0".
    pub name: *const c_char,
    /// A line for each of its IP addresses.
    pub addresses: *const c_char,
    /// 1 if it reaches this host alone.
    pub loopback: u32,
    /// Its largest packet in bytes, or zero if that is not known.
    pub mtu: u32,
    /// Its link's speed in megabits a second, or zero if that is not known.
    pub speed_mbps: u64,
}

// SAFETY: its two narrow fields share a word.
unsafe impl Growing for plait_device_info {}

/// The version of the library, such as "0.1.0". The text is static.
#[unsafe(no_mangle)]
pub extern "C" fn plait_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// The latest version of the wire protocol that the library speaks.
#[unsafe(no_mangle)]
pub extern "C" fn plait_wire_version() -> u32 {
    plait::info::WIRE_VERSION.into()
}

/// How many transports there are.
#[unsafe(no_mangle)]
pub extern "C" fn plait_transport_count() -> usize {
    plait::info::transports(&Settings::default()).len()
}

/// Describes the transport at an index below plait_transport_count. The fastest is first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_transport_at(
    settings: Option<&plait_settings>,
    index: usize,
    info: *mut plait_transport_info,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || {
        // SAFETY: the header's contract.
        let (settings, info) = (given(settings, "settings")?, unsafe { Place::of(info, "info") }?);
        let it = nth(plait::info::transports(&settings.values()), index, "transport")?;
        let lines = it.protocols.iter().map(|it| format!("{}: {}\n", it.from, it.name));
        info.write(plait_transport_info {
            size: 0,
            name: settings.texts.keep(it.name),
            enabled: it.enabled.into(),
            crosses_hosts: it.crosses_hosts.into(),
            latency_ns: it.latency_ns,
            bytes_per_second: it.bytes_per_second,
            protocols: settings.texts.keep(lines.collect::<String>()),
        });
        Ok(())
    })
}

/// Gives the number of network interfaces, which may change at any time.
#[unsafe(no_mangle)]
pub extern "C" fn plait_device_count(
    count: Option<&mut usize>,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || {
        *given(count, "count")? = plait::info::devices()?.len();
        Ok(())
    })
}

/// Describes the interface at an index below plait_device_count. `settings` keeps the text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_device_at(
    settings: Option<&plait_settings>,
    index: usize,
    info: *mut plait_device_info,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || {
        // SAFETY: the header's contract.
        let (settings, info) = (given(settings, "settings")?, unsafe { Place::of(info, "info") }?);
        let it = nth(plait::info::devices()?, index, "device")?;
        let lines = it.addresses.iter().map(|it| format!("{it}\n"));
        info.write(plait_device_info {
            size: 0,
            name: settings.texts.keep(&it.name),
            addresses: settings.texts.keep(lines.collect::<String>()),
            loopback: it.loopback.into(),
            mtu: it.mtu.unwrap_or(0),
            speed_mbps: it.speed_mbps.unwrap_or(0),
        });
        Ok(())
    })
}
