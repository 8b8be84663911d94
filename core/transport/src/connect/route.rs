//! Which of a worker's TCP addresses to dial, in what order, and from where.

use super::devices::Attachment;
use super::socket::Candidate;
use plait_base::settings::DeviceSet;
use plait_base::{Result, error};
use std::net::{IpAddr, SocketAddr};

/// This host's view of the network.
pub struct Network<'a> {
    pub attachments: &'a [Attachment],
    pub allowed: &'a DeviceSet,
    /// The source address that the routing table picks for a destination.
    pub source_for: fn(SocketAddr) -> Option<IpAddr>,
}

impl Network<'_> {
    /// The addresses worth dialling, the likeliest first. `elsewhere` says that their owner is
    /// surely on another host.
    pub fn candidates(&self, offered: &[SocketAddr], elsewhere: bool) -> Result<Vec<Candidate>> {
        let (mut candidates, mut skipped) = (Vec::new(), Vec::new());
        for &to in offered {
            match self.candidate(to, elsewhere) {
                Ok(candidate) => candidates.push(candidate),
                Err(why) => skipped.push(format!("{to} {why}")),
            }
        }
        if candidates.is_empty() {
            return Err(error!(Unreachable, "no address is usable: {}", skipped.join(", ")));
        }
        candidates.sort_by_key(|Candidate { to, .. }| {
            let near = self.attachments.iter().any(|ours| ours.neighbours(to.ip()));
            (!to.ip().is_loopback(), !near)
        });
        Ok(candidates)
    }

    fn candidate(&self, to: SocketAddr, elsewhere: bool) -> Result<Candidate, &'static str> {
        let ip = to.ip().to_canonical();
        // Two hosts often have the same private address on a bridge such as docker0.
        let ours = ip.is_loopback() || self.attachments.iter().any(|ours| ours.ip == ip);
        if elsewhere && (ours || ip.is_unspecified()) {
            return Err("would lead to this host instead of the worker's");
        }
        let mut allowed =
            self.attachments.iter().filter(|ours| self.allowed.contains(&ours.device));
        let routed = |source| allowed.clone().any(|ours| ours.ip == source);
        if self.allowed.is_all() || (self.source_for)(to).is_some_and(routed) {
            return Ok(Candidate { to, from: None, device: None });
        }
        let way = allowed.find(|way| !ours && way.neighbours(ip));
        let way = way.ok_or("is not reached by an interface in net_devices")?;
        Ok(Candidate { to, from: Some((way.ip, 0).into()), device: Some(way.device.clone()) })
    }
}
