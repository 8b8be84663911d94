//! The RoCE packets that arrive at a device of the guest.

use rustix::net::{self, AddressFamily, RecvFlags, SocketFlags, SocketType, sockopt};
use std::ffi::CString;
use std::os::fd::{AsRawFd, OwnedFd};

const ROCE_PORT: u16 = 4791;
/// The IPv4 and UDP headers come before InfiniBand's.
const TRANSPORT_HEADER: usize = 28;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Send,
    Write,
    ReadAnswer,
    Atomic,
    Datagram,
    Other,
}

pub struct Packet {
    pub verb: Verb,
    /// With its headers.
    pub len: usize,
    pub type_of_service: u8,
    /// In a datagram of `ud`, the number of its frame.
    pub frame: u32,
}

pub struct Tap(OwnedFd);

impl Tap {
    pub fn on(device: usize) -> Self {
        let (family, flags) = (AddressFamily::PACKET, SocketFlags::CLOEXEC);
        let socket = net::socket_with(family, SocketType::DGRAM, flags, None).unwrap();
        sockopt::set_socket_recv_buffer_size_force(&socket, 128 << 20).unwrap();
        let name = CString::new(format!("veth{device}")).unwrap();
        // SAFETY: zeros make an address, and each call gets what its length says.
        unsafe {
            let mut addr: libc::sockaddr_ll = std::mem::zeroed();
            addr.sll_family = libc::AF_PACKET as u16;
            addr.sll_protocol = (libc::ETH_P_IP as u16).to_be();
            addr.sll_ifindex = libc::if_nametoindex(name.as_ptr()) as i32;
            assert_ne!(addr.sll_ifindex, 0, "there is no {name:?}");
            let len = size_of_val(&addr) as u32;
            assert_eq!(libc::bind(socket.as_raw_fd(), (&raw const addr).cast(), len), 0);
        }
        Self(socket)
    }

    /// Those since the last call.
    pub fn take(&self) -> Vec<Packet> {
        let (mut packets, mut head) = (Vec::new(), [0; 68]);
        while let Ok((_, len)) =
            net::recv(&self.0, &mut head, RecvFlags::DONTWAIT | RecvFlags::TRUNC)
        {
            if head[9] != libc::IPPROTO_UDP as u8 || head[22..24] != ROCE_PORT.to_be_bytes() {
                continue;
            }
            let verb = match head[TRANSPORT_HEADER] {
                0..=5 => Verb::Send,
                6..=11 => Verb::Write,
                13..=16 => Verb::ReadAnswer,
                19 | 20 => Verb::Atomic,
                100 => Verb::Datagram,
                _ => Verb::Other,
            };
            let frame = u32::from_le_bytes(head[64..].try_into().unwrap());
            packets.push(Packet { verb, len, type_of_service: head[1], frame });
        }
        packets
    }

    /// How many bytes have come by `verb` since the last call.
    pub fn bytes(&self, verb: Verb) -> usize {
        self.take().iter().filter(|it| it.verb == verb).map(|it| it.len).sum()
    }
}
