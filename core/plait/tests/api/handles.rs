//! Stale and foreign handles are errors, and completions come once.

use crate::kit::*;
use plait::ErrorKind::{Canceled, InvalidInput};
use plait::{Endpoint, Event, Filter, Message, Op, RequestId, Worker};

#[track_caller]
fn refused(op: Op) {
    let Op::Done(done) = op else { panic!("it should have been refused at once") };
    assert_eq!(kind(done.ok()), InvalidInput);
}

fn refuses_endpoint(worker: &mut Worker, endpoint: Endpoint) {
    let filter = Filter::ANY.sent_by(endpoint);
    refused(worker.tag_send(endpoint, 1, "x"));
    refused(worker.tag_send_sync(endpoint, 1, "x"));
    refused(worker.tag_recv(filter, vec![0]));
    refused(worker.am_send(endpoint, 1, &[], "x"));
    refused(worker.stream_send(endpoint, "x"));
    refused(worker.stream_recv(endpoint, vec![0]));
    refused(worker.stream_recv_all(endpoint, vec![0]));
    refused(worker.flush(endpoint));
    refused(worker.shutdown(endpoint));
    refused(worker.close(endpoint));
    refused(worker.abort(endpoint));
    assert_eq!(kind(worker.try_probe(filter)), InvalidInput);
    assert_eq!(kind(worker.try_claim(filter)), InvalidInput);
    assert!(worker.path(endpoint).is_none());
}

fn refuses_request(worker: &mut Worker, request: RequestId) {
    assert_eq!(kind(worker.cancel(request)), InvalidInput);
    assert_eq!(kind(worker.set_timeout(request, SOON)), InvalidInput);
    assert_eq!(kind(worker.set_user_data(request, 1)), InvalidInput);
    assert_eq!(kind(worker.test(request)), InvalidInput);
    assert_eq!(kind(worker.wait(request).ok()), InvalidInput);
    assert_eq!(kind(worker.wait_timeout(request, SOON).ok()), InvalidInput);
}

fn refuses_message(worker: &mut Worker, message: Message) {
    refused(worker.fetch(message, vec![0]));
    assert_eq!(kind(worker.decline(message)), InvalidInput);
}

#[test]
fn a_closed_endpoint_is_stale_even_when_its_slot_is_reused() {
    everywhere(|p, ab, ba| {
        let close = p.a().close(ab);
        refuses_endpoint(p.a(), ab);
        p.succeeds(close);
        let way = p.way;
        if way.is_remote() {
            let close = p.b().close(ba);
            p.succeeds(close);
        }
        p.settle();
        let (new_ab, new_ba) = way.join(p, A, B);
        refuses_endpoint(p.a(), ab);
        p.carries((A, new_ab), (B, new_ba));
    });
}

#[test]
fn requests_and_messages_are_stale_once_used() {
    everywhere(|p, _, _| {
        let (old, send) = (pending(p.recv(1, 1)), p.send(1, "x"));
        assert_eq!([old.into(), send].map(|op| p.succeeds(op)), [1, 1]);
        let new = pending(p.recv(1, 1));
        refuses_request(p.b(), old);
        p.stays_pending(new);

        let send = p.send(2, noise(LARGE, 0));
        let (message, _) = p.until(|net| net.b().try_claim(2).unwrap());
        let fetch = p.b().fetch(message, vec![0; LARGE]);
        refuses_message(p.b(), message);
        p.gives(fetch, noise(LARGE, 0));
        p.succeeds(send);
        refuses_message(p.b(), message);
    });
}

#[test]
fn handles_of_another_worker_are_refused() {
    between_two(|p, ab, ba| {
        let sends = [p.send(1, "there"), p.b().tag_send(ba, 1, "back")];
        assert_eq!(sends.map(|op| p.succeeds(op)), [5, 4]);
        let [message, _] = [A, B].map(|at| p.until(|net| net.at(at).try_claim(1).unwrap()).0);
        let [request, _] = [A, B].map(|at| pending(p.at(at).tag_recv(2, vec![0])));
        let [listener, _] = [A, B].map(|at| p.at(at).listen("127.0.0.1:0").unwrap());
        refuses_endpoint(p.b(), ab);
        refuses_request(p.b(), request);
        refuses_message(p.b(), message);
        assert_eq!(kind(p.b().unlisten(listener)), InvalidInput);
        p.a().unlisten(listener).unwrap();
        assert_eq!(kind(p.a().unlisten(listener)), InvalidInput);
        p.works();
    });
}

#[test]
fn made_up_handles_are_refused() {
    everywhere(|p, ab, _| {
        assert_eq!(Endpoint::from_bits(ab.to_bits()), Some(ab));
        assert_eq!(Endpoint::from_bits(0), None);
        p.works();
        for bits in [1 << 32, u64::MAX, ab.to_bits() + 1000] {
            refuses_endpoint(p.a(), Endpoint::from_bits(bits).unwrap());
            refuses_request(p.a(), RequestId::from_bits(bits).unwrap());
            refuses_message(p.a(), Message::from_bits(bits).unwrap());
        }
        p.works();
    });
}

#[test]
fn a_completion_comes_once_with_its_user_data() {
    let mut worker = worker(&[]);
    let [first, taken, last] = [1, 2, 3].map(|data| {
        let request = pending(worker.tag_recv(0, vec![0]));
        worker.set_user_data(request, data).unwrap();
        worker.cancel(request).unwrap();
        request
    });
    assert_eq!(worker.test(taken).unwrap().unwrap().user_data(), 2);
    for wanted in [(first, 1), (last, 3)] {
        let Some(Event::Completed(request, done)) = worker.next_event() else { panic!("no event") };
        assert_eq!((request, done.user_data()), wanted);
        assert_eq!(kind(done.ok()), Canceled);
        refuses_request(&mut worker, request);
    }
    assert!(worker.next_event().is_none());
    let fresh = pending(worker.tag_recv(0, vec![0]));
    worker.cancel(fresh).unwrap();
    assert_eq!(worker.test(fresh).unwrap().unwrap().user_data(), 0);
}
