//! Lanes between the Soft-RoCE devices of `tests/tools/rdma-vm`, for the conformance suite.

use super::post::Poster;
use super::{Depot, End, Fabric, Kind, Rail, Role, Site};
use crate::conformance_kit::{self, Maker, own, tcp_streams};
use crate::connect::Mailbox;
use crate::{AnyLane, Attributes, Body, Direct, Frame, Head, Lane, Sent, Service, Ticket, Wakeup};
use plait_base::os::Epoll;
use plait_base::{Result, settings::Settings};
use std::rc::Rc;
use std::sync::Arc;

/// A lane with its queues polled and parked, as a worker does it.
struct Driven(AnyLane, Fabric);

impl Lane for Driven {
    fn attributes(&self) -> &Attributes {
        self.0.attributes()
    }

    unsafe fn send(&mut self, head: Head, body: &Body) -> Option<Sent> {
        // SAFETY: the caller vouches for the body.
        unsafe { self.0.send(head, *body) }.or_else(|| {
            self.poll();
            None
        })
    }

    fn flush(&mut self) -> Ticket {
        self.0.flush()
    }

    fn recv(&mut self) -> Result<Option<Frame>> {
        self.poll();
        self.0.recv()
    }

    fn release(&mut self) {
        self.0.release();
    }

    fn park(&mut self, blocked: bool) -> bool {
        self.poll();
        self.0.park(blocked) && self.1.park()
    }

    fn unpark(&mut self) {
        self.0.unpark();
    }

    fn woken(&mut self) {
        self.1.take_events(&mut |_| self.0.woken());
        self.poll();
    }

    fn shut(&mut self) -> bool {
        self.0.shut()
    }

    fn direct(&mut self) -> Option<&mut dyn Direct> {
        self.0.direct()
    }
}

impl Driven {
    fn poll(&mut self) {
        self.1.poll(&mut |_| self.0.woken());
    }
}

/// One side of a connection that is being made.
struct Party {
    service: Arc<Service>,
    mailbox: Arc<Mailbox>,
    depot: Arc<Depot>,
    site: Site,
}

impl Party {
    fn new(device: usize, posting: &str) -> Self {
        let settings = Settings::default().with("net_devices", &format!("rxe{device}")).unwrap();
        let service =
            Service::start(settings.with("rdma_posting", posting).unwrap().values()).unwrap();
        let sites =
            service.domain.sites([0; 4].into()).expect("run this test in tests/tools/rdma-vm");
        let mailbox = Mailbox::new().unwrap();
        let depot = Depot::new(service.domain.clone(), Wakeup(mailbox.clone()));
        Self { service, mailbox, depot, site: sites[0].clone() }
    }

    fn end(&self, kind: Kind, peer: &Self) -> End {
        End::new(&self.depot, kind, Role::Peer, vec![Rail::new(self.site.clone(), peer.site.place)])
            .unwrap()
    }
}

/// A connection whose first end is on this device, and whose second is at the far end of its cable.
pub fn pair(kind: Kind, posting: &str, device: usize) -> [Maker; 2] {
    let [near, far] = [device, device ^ 1].map(|device| Party::new(device, posting));
    let (mut first, mut second) = (near.end(kind, &far), far.end(kind, &near));
    first.connect(second.card()).unwrap();
    second.connect(first.card()).unwrap();
    assert_eq!(matches!(first.poster(), Poster::Extended(_)), posting == "extended");
    let [one, other] = tcp_streams();
    [(near, first, one), (far, second, other)].map(|(party, end, socket)| -> Maker {
        let parts = end.finish(own(socket));
        Box::new(move || {
            let epoll = Rc::new(Epoll::new().unwrap());
            epoll.add(&party.mailbox.bell, 0, false).unwrap();
            let mut fabric = Fabric::new(party.depot, epoll.clone(), 0);
            let lane = Driven(fabric.attach(parts, 1 << 32).unwrap(), fabric);
            conformance_kit::End::new(Box::new(lane), epoll, Some(party.service))
        })
    })
}

impl End {
    fn poster(&self) -> Poster {
        match &self.side {
            super::end::Side::Rc(connection) => connection.qp.poster,
            super::end::Side::Ud(connection) => connection.station.qp.poster,
        }
    }
}
