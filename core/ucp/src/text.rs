//! Strings, byte blocks and socket addresses, to and from C.

use crate::abi::{Name, ucs_sock_addr_t};
use libc::{FILE, c_char, sockaddr_in, sockaddr_in6, sockaddr_storage};
use plait::Result;
use plait_base::error;
use std::ffi::CStr;
use std::net::{SocketAddr, SocketAddrV6};
use std::{mem, slice};

pub unsafe fn string(text: *const c_char) -> Option<String> {
    (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
}

/// Writes as much of `text` as fits, and a terminator.
pub unsafe fn copy(text: &str, to: *mut c_char, room: usize) {
    if let Some(most) = room.checked_sub(1) {
        let len = text.len().min(most);
        to.copy_from(text.as_ptr().cast(), len);
        to.add(len).write(0);
    }
}

/// The caller's name for an object, or else its address.
pub unsafe fn name<T>(given: Option<*const c_char>, object: *const T) -> Name {
    let text = given.and_then(|text| string(text)).unwrap_or_else(|| format!("{object:p}"));
    let mut name = Name::default();
    copy(&text, name.as_mut_ptr(), name.len());
    name
}

pub unsafe fn print(stream: *mut FILE, text: &str) {
    libc::fwrite(text.as_ptr().cast(), 1, text.len(), stream);
}

/// A copy that `free` releases.
pub unsafe fn hand_out(bytes: &[u8]) -> Result<*mut u8> {
    let copy = libc::malloc(bytes.len()).cast::<u8>();
    if copy.is_null() {
        return Err(error!(Limit, "cannot allocate {} bytes", bytes.len()));
    }
    copy.copy_from(bytes.as_ptr(), bytes.len());
    Ok(copy)
}

/// The bytes of an address or a key, which come with no length but begin with it.
pub unsafe fn delimited<'a>(
    start: *const u8,
    prefix: usize,
    length: fn(&[u8]) -> Result<usize>,
) -> Result<&'a [u8]> {
    if start.is_null() {
        return Err(error!(InvalidInput, "a packed address or key is NULL"));
    }
    length(slice::from_raw_parts(start, prefix)).map(|len| slice::from_raw_parts(start, len))
}

/// Programs often give a length that is not their address's, so the family alone decides.
pub unsafe fn socket_addr(given: ucs_sock_addr_t) -> Result<SocketAddr> {
    match (!given.addr.is_null()).then(|| (*given.addr).sa_family.into()) {
        Some(libc::AF_INET) => {
            let addr = given.addr.cast::<sockaddr_in>().read_unaligned();
            Ok((addr.sin_addr.s_addr.to_ne_bytes(), u16::from_be(addr.sin_port)).into())
        }
        Some(libc::AF_INET6) => {
            let addr = given.addr.cast::<sockaddr_in6>().read_unaligned();
            let (ip, port) = (addr.sin6_addr.s6_addr.into(), u16::from_be(addr.sin6_port));
            Ok(SocketAddrV6::new(ip, port, addr.sin6_flowinfo, addr.sin6_scope_id).into())
        }
        _ => Err(error!(InvalidInput, "a socket address must be of AF_INET or AF_INET6")),
    }
}

pub unsafe fn storage(addr: SocketAddr) -> sockaddr_storage {
    let mut storage: sockaddr_storage = mem::zeroed();
    match addr {
        SocketAddr::V4(addr) => {
            let out = &mut *(&raw mut storage).cast::<sockaddr_in>();
            (out.sin_family, out.sin_port) = (libc::AF_INET as _, addr.port().to_be());
            out.sin_addr.s_addr = u32::from_ne_bytes(addr.ip().octets());
        }
        SocketAddr::V6(addr) => {
            let out = &mut *(&raw mut storage).cast::<sockaddr_in6>();
            (out.sin6_family, out.sin6_port) = (libc::AF_INET6 as _, addr.port().to_be());
            (out.sin6_addr.s6_addr, out.sin6_scope_id) = (addr.ip().octets(), addr.scope_id());
        }
    }
    storage
}
