//! Asks librdmacm which port and GID lead to an IP address. The peer is not contacted, except by
//! the kernel's neighbour discovery.

use super::device::text;
use super::port::mtu_bytes;
use crate::service::{Watched, timeout};
use plait_base::os::Borrowed;
use plait_base::{Error, Result, clock, error};
use rdma_core_sys::*;
use socket2::SockAddr;
use std::ffi::c_int;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;
use std::{io, ptr};

/// The kernel can miss a neighbour's answer that comes at once, and then looks again only when the
/// time that it was given is over. So it is given little, and asked again with more.
const FIRST_PATIENCE_MS: c_int = 20;

/// Our end of the route to an address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resolved {
    pub device: String,
    pub port: u8,
    /// The GID to send from.
    pub gid: [u8; 16],
    pub hop_limit: u8,
    /// The path's, in bytes.
    pub mtu: Option<u32>,
}

/// Finds the route to `to`, from the local address `from` if one is given. It runs on the service
/// thread, and may be dropped at any time.
///
/// Fails as `Unsupported` without librdmacm or its kernel module, and otherwise as `Unreachable`.
pub async fn resolve(from: Option<IpAddr>, to: IpAddr, limit: Duration) -> Result<Resolved> {
    let (from, to) = (from.map(|ip| ip.to_canonical()), to.to_canonical());
    let unreachable = |cause: &dyn std::fmt::Display| {
        let from = from.map(|ip| format!(" from {ip}")).unwrap_or_default();
        error!(Unreachable, "no RDMA route to {to}{from}: {cause}")
    };
    let asking = async {
        let mut patience_ms = FIRST_PATIENCE_MS;
        loop {
            match Query::new()?.run(from, to, patience_ms).await {
                Err(cause) if cause.kind() == io::ErrorKind::TimedOut => {}
                outcome => return outcome.map_err(|cause| unreachable(&cause)),
            }
            patience_ms = patience_ms.saturating_mul(2);
        }
    };
    match timeout(clock::nanos(limit), asking).await {
        Some(outcome) => outcome,
        None => Err(unreachable(&format_args!("no answer within {limit:?}"))),
    }
}

/// An event channel and its one id, which is null at first.
struct Query {
    cm: &'static Cm,
    channel: *mut rdma_event_channel,
    events: Borrowed,
    id: *mut rdma_cm_id,
}

impl Query {
    fn new() -> Result<Self> {
        // Asked first, so that machines without it never load the library.
        if !Path::new("/dev/infiniband/rdma_cm").exists() {
            return Err(error!(
                Unsupported,
                "/dev/infiniband/rdma_cm is missing (modprobe rdma_ucm)"
            ));
        }
        let cm = cm().map_err(|reason| error!(Unsupported, "{reason}"))?;
        // SAFETY: the call asks nothing of its caller.
        let channel = unsafe { (cm.rdma_create_event_channel)() };
        if channel.is_null() {
            let cause = Error::os("open /dev/infiniband/rdma_cm", io::Error::last_os_error());
            return Err(error!(Unsupported, "{cause}"));
        }
        // SAFETY: the channel and its descriptor stay open until `drop`.
        let events = unsafe { Borrowed::new((*channel).fd) };
        Ok(Self { cm, channel, events, id: ptr::null_mut() })
    }

    async fn run(&mut self, from: Option<IpAddr>, to: IpAddr, ms: c_int) -> io::Result<Resolved> {
        if from.is_some_and(|from| from.is_ipv4() != to.is_ipv4()) {
            return Err(io::Error::other("one address is IPv4 and the other IPv6"));
        }
        rustix::io::ioctl_fionbio(&self.events, true)?;
        let watched = Watched::new(self.events.as_fd())?;
        let socket_address = |ip| SockAddr::from(SocketAddr::new(ip, 0));
        let (from, to) = (from.map(socket_address), socket_address(to));
        let raw = |address: &SockAddr| address.as_ptr().cast_mut().cast();
        let cm = self.cm;
        // SAFETY: the channel is open, and the addresses are only read.
        unsafe {
            check((cm.rdma_create_id)(self.channel, &mut self.id, ptr::null_mut(), RDMA_PS_TCP))?;
            let from = from.as_ref().map_or(ptr::null_mut(), raw);
            check((cm.rdma_resolve_addr)(self.id, from, raw(&to), ms))?;
        }
        self.expect(RDMA_CM_EVENT_ADDR_RESOLVED, &watched).await?;
        // SAFETY: the id is alive.
        check(unsafe { (cm.rdma_resolve_route)(self.id, ms) })?;
        self.expect(RDMA_CM_EVENT_ROUTE_RESOLVED, &watched).await?;
        self.outcome().ok_or_else(|| io::Error::other("the kernel gave no path"))
    }

    async fn expect(&self, wanted: rdma_cm_event_type, watched: &Watched) -> io::Result<()> {
        let (kind, status) = loop {
            match self.take_event() {
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => watched.readable().await,
                taken => break taken?,
            }
        };
        match status {
            0 if kind == wanted => Ok(()),
            ..0 => Err(io::Error::from_raw_os_error(status.saturating_neg())),
            // SAFETY: every value has a name, which is a constant.
            _ => Err(io::Error::other(unsafe { text((self.cm.rdma_event_str)(kind)) })),
        }
    }

    /// Acknowledges at once, because destroying an id waits for that.
    fn take_event(&self) -> io::Result<(rdma_cm_event_type, c_int)> {
        let mut event = ptr::null_mut();
        // SAFETY: the channel is open, and the event is read before it is acknowledged.
        unsafe {
            check((self.cm.rdma_get_cm_event)(self.channel, &mut event))?;
            let taken = ((*event).event, (*event).status);
            (self.cm.rdma_ack_cm_event)(event);
            Ok(taken)
        }
    }

    fn outcome(&self) -> Option<Resolved> {
        // SAFETY: the id is alive and keeps its context and path, and any bytes are a GID.
        unsafe {
            let id = &*self.id;
            let path = id.route.path_rec.as_ref().filter(|_| id.route.num_paths > 0)?;
            Some(Resolved {
                device: text((*id.verbs.as_ref()?.device).name.as_ptr()),
                port: id.port_num,
                gid: path.sgid.raw,
                hop_limit: path.hop_limit,
                mtu: mtu_bytes(path.mtu.into()),
            })
        }
    }
}

impl Drop for Query {
    fn drop(&mut self) {
        // SAFETY: both are ours, and no event is unacknowledged. Destroying the id cancels its
        // work. A forked child never gets here, since it has no service thread.
        unsafe {
            if !self.id.is_null() {
                (self.cm.rdma_destroy_id)(self.id);
            }
            self.events.give_back();
            (self.cm.rdma_destroy_event_channel)(self.channel);
        }
    }
}

fn check(code: c_int) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
