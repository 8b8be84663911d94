//! Opening sockets. All are nonblocking and closed on exec and fork.

use super::Secret;
use super::link::Route;
use super::stream::Stream;
use crate::service::sleep;
use plait_base::os::Fd;
use plait_base::{Error, Result, error};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType, sockopt};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
/// The kernel cuts this to `net.core.somaxconn`. A listener's own backlog is counted later.
const KERNEL_BACKLOG: i32 = 65535;

/// An address to dial, and from where.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub to: SocketAddr,
    pub from: Option<SocketAddr>,
    pub device: Option<String>,
}

fn open(family: AddressFamily, kind: SocketType) -> Result<Fd, Errno> {
    Fd::open(|| net::socket_with(family, kind, FLAGS, None))
}

fn family(addr: SocketAddr) -> AddressFamily {
    if addr.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 }
}

/// Only such names can be spelt, so a peer cannot steer us to another program's socket.
fn unix_addr(name: &Secret) -> Result<SocketAddrUnix, Errno> {
    let name = format!("plait-{:032x}", u128::from_be_bytes(*name));
    SocketAddrUnix::new_abstract_name(name.as_bytes())
}

/// An IPv6 socket shows IPv4 peers in a mapped form that nobody typed.
fn plain(addr: SocketAddr) -> SocketAddr {
    match addr.ip().to_canonical() {
        ip @ IpAddr::V4(_) => SocketAddr::new(ip, addr.port()),
        IpAddr::V6(_) => addr,
    }
}

fn local_addr(socket: &Fd) -> Result<SocketAddr, Errno> {
    net::getsockname(socket)?.try_into().map(plain)
}

pub fn listen_tcp(addr: SocketAddr) -> Result<(Fd, SocketAddr)> {
    let listen = || {
        let socket = open(family(addr), SocketType::STREAM)?;
        sockopt::set_socket_reuseaddr(&socket, true)?;
        if addr.is_ipv6() {
            // So that `::` takes IPv4 too, whatever net.ipv6.bindv6only says.
            sockopt::set_ipv6_v6only(&socket, false)?;
        }
        net::bind(&socket, &addr)?;
        net::listen(&socket, KERNEL_BACKLOG)?;
        local_addr(&socket).map(|bound| (socket, bound))
    };
    listen().map_err(|cause| Error::os(format_args!("listen on {addr}"), cause))
}

pub fn listen_unix(name: &Secret) -> Result<Fd> {
    let listen = || {
        let socket = open(AddressFamily::UNIX, SocketType::STREAM)?;
        net::bind(&socket, &unix_addr(name)?)?;
        net::listen(&socket, KERNEL_BACKLOG).map(|()| socket)
    };
    listen().map_err(|cause| Error::os("listen on a Unix socket", cause))
}

pub fn has_input(socket: &Fd) -> bool {
    poll(&mut [PollFd::new(socket, PollFlags::IN)], Some(&Timespec::default())) != Ok(0)
}

/// The next connection and, if it is TCP, its addresses.
pub fn accept(listener: &Fd) -> Result<(Fd, Option<Route>), Errno> {
    let mut peer = None;
    let socket = Fd::open(|| {
        net::acceptfrom_with(listener, FLAGS).map(|(socket, from)| {
            peer = from.and_then(|from| SocketAddr::try_from(from).ok());
            socket
        })
    })?;
    let route =
        peer.map(|peer| local_addr(&socket).map(|local| Route { local, peer: plain(peer) }));
    Ok((socket, route.transpose()?))
}

pub async fn connect_tcp(Candidate { to, from, device }: &Candidate) -> Result<(Stream, Route)> {
    let failed = |cause: Errno| match cause {
        Errno::AFNOSUPPORT | Errno::ADDRNOTAVAIL => {
            error!(Unreachable, "cannot connect: this host has no address to do so from ({cause})")
        }
        _ => Error::os("connect", cause),
    };
    let socket = open(family(*to), SocketType::STREAM).map_err(failed)?;
    if let Some(device) = device {
        // Before Linux 5.7 this needs a privilege; the source address is then all we can choose.
        _ = socket2::SockRef::from(&socket).bind_device(Some(device.as_bytes()));
    }
    if let Some(from) = from {
        if from.is_ipv4() != to.is_ipv4() {
            return Err(error!(Unreachable, "the local address {from} is of another IP version"));
        }
        sockopt::set_socket_reuseaddr(&socket, true)
            .and_then(|()| net::bind(&socket, from))
            .map_err(|cause| Error::os(format_args!("use the local address {from}"), cause))?;
    }
    match net::connect(&socket, to) {
        Ok(()) | Err(Errno::INPROGRESS) => {}
        Err(cause) => return Err(failed(cause)),
    }
    let route = Route { local: local_addr(&socket).map_err(failed)?, peer: plain(*to) };
    let stream = Stream::new(socket)?;
    stream.writable().await;
    match sockopt::socket_error(stream.socket()).and_then(|outcome| outcome) {
        // A dial to a free local port can be given that very port, and reach itself.
        Ok(()) if route.local == route.peer => Err(failed(Errno::CONNREFUSED)),
        // A peer that has hung up already may have left a refusal to read.
        Ok(()) | Err(Errno::CONNRESET | Errno::PIPE) => Ok((stream, route)),
        Err(cause) => Err(failed(cause)),
    }
}

/// `None` if nothing has that name here.
pub async fn connect_unix(name: &Secret) -> Result<Option<Stream>> {
    let failed = |cause| Error::os("connect to a Unix socket", cause);
    let socket = open(AddressFamily::UNIX, SocketType::STREAM).map_err(failed)?;
    loop {
        match unix_addr(name).and_then(|addr| net::connect(&socket, &addr)) {
            Ok(()) => return Stream::new(socket).map(Some),
            Err(Errno::CONNREFUSED) => return Ok(None),
            // The listener's queue is full, and nothing signals when it has room.
            Err(Errno::AGAIN) => sleep(10_000_000).await,
            Err(cause) => return Err(failed(cause)),
        }
    }
}

/// The source address that the routing table gives for `to`. No packet is sent.
pub fn source_for(to: SocketAddr) -> Option<IpAddr> {
    let socket = open(family(to), SocketType::DGRAM).ok()?;
    net::connect(&socket, &to).and_then(|()| local_addr(&socket)).ok().map(|from| from.ip())
}

/// Who is at the other end of a Unix socket. The pid is 0 if our PID namespace cannot see it, which
/// rustix's type for this cannot hold.
pub fn peer_credentials(socket: &Fd) -> Result<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut len = size_of_val(&peer) as libc::socklen_t;
    let (fd, to) = (socket.as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: `to` has room for the `len` bytes that the kernel may write.
    if unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, to, &mut len) } != 0 {
        return Err(Error::os("identify the peer", std::io::Error::last_os_error()));
    }
    Ok(peer)
}
