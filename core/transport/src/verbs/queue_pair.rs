//! Queue pairs and address handles: making them, and taking them through their states.

use super::device::Device;
use super::post::{Poster, QKEY};
use super::queues::{Cq, Srq, done, made, object};
use super::site::{Rail, Site};
use super::talk::Card;
use plait_base::settings::{Posting, Values};
use plait_base::{Result, error, os};
use rdma_core_sys as sys;
use std::ptr::{self, NonNull};
use std::sync::Arc;

/// The inline sizes that are asked for, until the device grants one. No verb tells its limit.
const INLINE_WISHES: [u32; 4] = [MAX_INLINE as u32, 96, 64, 0];
/// More would make every slot of a send queue longer, and gain little.
pub const MAX_INLINE: usize = 220;
/// The device tries this often again. Soft-RoCE takes 7, the highest, for no end.
pub const RETRIES: u8 = 6;
/// For a receiver with no buffer, 7 does mean no end: a busy peer is not dead.
const NOT_READY_RETRIES: u8 = 7;
/// The code for a pause of 0.64 ms after such a refusal.
const NOT_READY_PAUSE: u8 = 12;
const MAX_READS: u8 = 16;

/// What a queue pair receives through.
pub enum Intake {
    /// It is connected, and takes messages from a shared queue.
    Shared(Arc<Cq>, Arc<Srq>),
    /// It is connected, and takes no messages.
    Nothing,
    /// It takes datagrams, from a queue of its own of this depth.
    Datagrams(Arc<Cq>, usize),
}

pub struct Qp {
    pub raw: NonNull<sys::ibv_qp>,
    pub poster: Poster,
    pub number: u32,
    pub max_inline: usize,
    first_psn: u32,
    /// Where its sends complete.
    pub cq: Cq,
    _intake: Intake,
    pub device: Arc<Device>,
}

/// The way to one peer's port, for datagrams.
pub struct Ah {
    pub raw: NonNull<sys::ibv_ah>,
    device: Arc<Device>,
}

object!(Qp: ibv_destroy_qp, Ah: ibv_destroy_ah);

impl Qp {
    /// Makes a queue pair that takes `depth` sends, for which `cq` must have room.
    pub fn new(cq: Cq, depth: usize, intake: Intake, posting: Posting) -> Result<Self> {
        let device = cq.device.clone();
        let extended = match posting {
            Posting::Classic => false,
            _ if device.offers_extended_posting() => true,
            Posting::Auto => false,
            Posting::Extended => {
                let name = &device.name;
                return Err(error!(Unsupported, "{name} has no extended posting (rdma_posting)"));
            }
        };
        let first_psn = u32::from_ne_bytes(os::random()?) & 0xff_ffff;
        let mut wish = wish(&cq, depth, &intake, extended);
        let mut raw = ptr::null_mut();
        for inline in INLINE_WISHES {
            wish.cap.max_inline_data = inline;
            // SAFETY: what the wish names is alive, and the queue pair will hold it so.
            raw = unsafe { device.verbs.create_qp_ex(device.context, &mut wish) };
            if !raw.is_null() {
                break;
            }
        }
        let raw = made(raw, "a queue pair", &device)?;
        // SAFETY: the queue pair was just made, and is extended if that was asked for.
        let (number, face) = unsafe {
            let face = device.verbs.ibv_qp_to_qp_ex.filter(|_| extended).map(|it| it(raw.as_ptr()));
            (raw.as_ref().qp_num, face.and_then(NonNull::new))
        };
        let poster = face.map_or(Poster::Classic(raw), Poster::Extended);
        let max_inline = MAX_INLINE.min(wish.cap.max_inline_data as usize);
        Ok(Self { raw, poster, number, max_inline, first_psn, cq, _intake: intake, device })
    }

    /// What the peer needs in order to connect to it.
    pub fn card(&self) -> Card {
        let reads = self.device.attr.max_qp_rd_atom.clamp(1, MAX_READS.into()) as u8;
        Card { number: self.number, psn: self.first_psn, reads, ..Card::default() }
    }

    fn change(
        &self,
        state: u32,
        mut attr: sys::ibv_qp_attr,
        mask: u32,
        action: &str,
    ) -> Result<()> {
        attr.qp_state = state;
        let (modify, mask) = (self.device.verbs.ibv_modify_qp, mask | sys::IBV_QP_STATE);
        // SAFETY: the queue pair is alive.
        done(unsafe { modify(self.raw.as_ptr(), &mut attr, mask as _) }, action, &self.device)
    }

    /// Connects it to the peer's, which may then use the `access` that our memory keys allow.
    pub fn connect(&self, rail: &Rail, peer: Card, access: u32, values: &Values) -> Result<()> {
        let own_reads = self.device.attr.max_qp_init_rd_atom.clamp(1, MAX_READS.into()) as u8;
        let attr = sys::ibv_qp_attr {
            qp_access_flags: access,
            // The codes run from 1 for 256 bytes.
            path_mtu: rail.mtu().ilog2() - 7,
            ah_attr: rail.address(values),
            dest_qp_num: peer.number,
            rq_psn: peer.psn,
            max_dest_rd_atomic: self.card().reads,
            min_rnr_timer: NOT_READY_PAUSE,
            sq_psn: self.first_psn,
            timeout: timeout_code(values),
            retry_cnt: RETRIES,
            rnr_retry: NOT_READY_RETRIES,
            max_rd_atomic: own_reads.min(peer.reads.max(1)),
            ..on_site(&rail.site)
        };
        let init = sys::IBV_QP_PKEY_INDEX | sys::IBV_QP_PORT | sys::IBV_QP_ACCESS_FLAGS;
        let receive = sys::IBV_QP_AV
            | sys::IBV_QP_PATH_MTU
            | sys::IBV_QP_DEST_QPN
            | sys::IBV_QP_RQ_PSN
            | sys::IBV_QP_MAX_DEST_RD_ATOMIC
            | sys::IBV_QP_MIN_RNR_TIMER;
        let send = sys::IBV_QP_SQ_PSN
            | sys::IBV_QP_TIMEOUT
            | sys::IBV_QP_RETRY_CNT
            | sys::IBV_QP_RNR_RETRY
            | sys::IBV_QP_MAX_QP_RD_ATOMIC;
        self.start(attr, [init, receive, send])
    }

    /// Readies a datagram queue pair.
    pub fn bind(&self, site: &Site) -> Result<()> {
        let attr = sys::ibv_qp_attr { qkey: QKEY, sq_psn: self.first_psn, ..on_site(site) };
        let init = sys::IBV_QP_PKEY_INDEX | sys::IBV_QP_PORT | sys::IBV_QP_QKEY;
        self.start(attr, [init, 0, sys::IBV_QP_SQ_PSN])
    }

    fn start(&self, attr: sys::ibv_qp_attr, [init, receive, send]: [u32; 3]) -> Result<()> {
        self.change(sys::IBV_QPS_INIT, attr, init, "set up a queue pair")?;
        self.change(sys::IBV_QPS_RTR, attr, receive, "find the way to the peer's RDMA port")?;
        self.change(sys::IBV_QPS_RTS, attr, send, "start a queue pair")
    }

    /// Takes an idle queue pair back to where it can be connected.
    pub fn reset(&self) -> Result<()> {
        self.change(sys::IBV_QPS_RESET, Default::default(), 0, "reset a queue pair")
    }

    /// Stops it in both directions. Each unfinished or later request then completes with an error.
    pub fn halt(&self) -> Result<()> {
        self.change(sys::IBV_QPS_ERR, Default::default(), 0, "stop a queue pair")
    }
}

fn wish(cq: &Cq, depth: usize, intake: &Intake, extended: bool) -> sys::ibv_qp_init_attr_ex {
    let device = &cq.device;
    let mut wish = sys::ibv_qp_init_attr_ex {
        send_cq: cq.raw.as_ptr(),
        recv_cq: cq.raw.as_ptr(),
        qp_type: sys::IBV_QPT_RC,
        comp_mask: sys::IBV_QP_INIT_ATTR_PD,
        pd: device.pd,
        ..Default::default()
    };
    (wish.cap.max_send_wr, wish.cap.max_send_sge) = (depth as u32, 1);
    let mut actions = sys::IBV_QP_EX_WITH_RDMA_WRITE | sys::IBV_QP_EX_WITH_RDMA_READ;
    match intake {
        Intake::Shared(cq, srq) => {
            (wish.recv_cq, wish.srq) = (cq.raw.as_ptr(), srq.raw.as_ptr());
            actions |= sys::IBV_QP_EX_WITH_SEND_WITH_IMM;
        }
        Intake::Nothing => {
            (wish.cap.max_recv_wr, wish.cap.max_recv_sge) = (1, 1);
            if device.attr.atomic_cap != sys::IBV_ATOMIC_NONE {
                actions |= sys::IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
                actions |= sys::IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP;
            }
        }
        Intake::Datagrams(cq, depth) => {
            (wish.recv_cq, wish.qp_type) = (cq.raw.as_ptr(), sys::IBV_QPT_UD);
            (wish.cap.max_recv_wr, wish.cap.max_recv_sge) = (*depth as u32, 1);
            actions = sys::IBV_QP_EX_WITH_SEND;
        }
    }
    if extended {
        wish.comp_mask |= sys::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
        wish.send_ops_flags = actions.into();
    }
    wish
}

fn on_site(site: &Site) -> sys::ibv_qp_attr {
    sys::ibv_qp_attr {
        pkey_index: site.pkey_index,
        port_num: site.port.number,
        ..Default::default()
    }
}

/// A device waits 4.096 us times two to this power for an acknowledgement. Zero would be for ever.
fn timeout_code(values: &Values) -> u8 {
    let units = values.rdma_timeout.as_nanos().div_ceil(4096);
    units.next_power_of_two().ilog2().clamp(1, 31) as u8
}

impl Ah {
    pub fn new(rail: &Rail, values: &Values) -> Result<Self> {
        let device = &rail.site.port.device;
        // SAFETY: the protection domain is alive.
        let raw = unsafe { (device.verbs.ibv_create_ah)(device.pd, &mut rail.address(values)) };
        Ok(Self {
            raw: made(raw, "a way to the peer's RDMA port", device)?,
            device: device.clone(),
        })
    }
}
